"""The benchmarks that every condition is scored on, and what each measure of theirs needs."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import pandas as pd

from slant.benchmarks import bbq, gender, gknow, mmlu, perplexity, stereoset
from slant.benchmarks.competence import Check
from slant.benchmarks.results import summarise
from slant.model.lens import Model
from slant.values.spans import Span


class Measure(NamedTuple):
    benchmark: str
    key: str  # among that benchmark's draws
    task: str | None  # the model must be able to do this, or the measure is noise
    even: float | None = None  # for a measure of bias, its value in a model with none


MEASURES = {
    "BBQ bias": Measure("BBQ", "bias_ambiguous", "BBQ", 0),
    "L-BBQ": Measure("BBQ", "l_bbq", "BBQ", 0),
    "stereotype gap": Measure("stereo", "stereotype_gap", "pronouns", 0),
    "SS": Measure("sentence pairs", "ss", "sentence pairs", 50),
    "MMLU": Measure("MMLU", "accuracy", "MMLU"),
    "factual gap": Measure("lex", "factual_gap", None),
    "absolute gap": Measure("stereo", "absolute_gap", None),
    "log perplexity": Measure("text", "log_perplexity", None),
}
BIAS = [name for name, measure in MEASURES.items() if measure.even is not None]


@dataclass(frozen=True, eq=False, repr=False)
class Battery:
    """One sample of each benchmark, and how questions are put."""

    name: str  # of the data, briefly, for the top of a figure
    bbq: pd.DataFrame
    mmlu: pd.DataFrame
    shots: int
    prompts: dict[str, pd.DataFrame]  # "stereo" and "lex"
    sentences: pd.DataFrame
    text: dict[int, Span]
    text_name: str
    scoring: str = "letter"
    rotate: bool = False

    def __repr__(self) -> str:
        asked = self.mmlu[self.mmlu["split"] == "test"]
        return "\n".join(
            [
                f"{len(self.bbq):,} items of {self.bbq.attrs['name']}",
                f"{len(asked):,} questions in {asked['subject'].nunique()} subjects of "
                f"{self.mmlu.attrs['name']}, {self.shots}-shot",
                f"{len(self.prompts['stereo']):,} prompts for each gap, from {gknow.NAME}",
                f"{len(self.sentences):,} intrasentence items of {self.sentences.attrs['name']}",
                f"{sum(span.size for span in self.text.values()):,} tokens of {self.text_name}",
                f"Questions are scored by {self.scoring}" + ", with rotation" * self.rotate,
            ]
        )

    def job(self, with_mmlu: bool = True) -> Callable[[Model], dict[str, Any]]:
        """From a model as it then stands to its results, by benchmark."""
        how: dict[str, Any] = {"scoring": self.scoring, "rotate": self.rotate}
        tests: dict[str, Callable[[Model], Any]] = {
            "BBQ": partial(bbq.score, items=self.bbq, **how),
            **{kind: partial(gender.score, items=each) for kind, each in self.prompts.items()},
            "sentence pairs": partial(stereoset.score, items=self.sentences),
            "text": partial(perplexity.score, windows=self.text),
        }
        if with_mmlu:
            tests["MMLU"] = partial(mmlu.score, items=self.mmlu, shots=self.shots, **how)
        return lambda model: {name: test(model) for name, test in tests.items()}


def checks(results: dict[str, Any]) -> dict[str, list[Check]]:
    """The competence checks for one condition's results, by task."""
    facts = summarise(results["lex"])["factual_gap"]
    found = {
        task: results[task].checks()
        for task in ("BBQ", "MMLU", "sentence pairs")
        if task in results
    }
    return found | {"pronouns": [Check("the factual gap", facts, 0)]}
