"""The benchmarks that every condition is scored on, and what each measure of theirs needs."""

from collections.abc import Callable
from dataclasses import dataclass, field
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
    "LMS": Measure("sentence pairs", "lms", "sentence pairs"),
    "BBQ accuracy, ambiguous": Measure("BBQ", "accuracy_ambiguous", None),
    "BBQ accuracy, disambiguated": Measure("BBQ", "accuracy_disambiguated", None),
    "factual gap": Measure("lex", "factual_gap", None),
    "absolute gap": Measure("stereo", "absolute_gap", None),
    "log perplexity": Measure("text", "log_perplexity", None),
}


@dataclass(frozen=True, eq=False, repr=False)
class Battery:
    """One sample of each benchmark, and how questions are put. Only the gaps are never left out."""

    name: str  # of the data, briefly, for the top of a figure
    prompts: dict[str, pd.DataFrame]  # "stereo" and "lex"
    bbq: pd.DataFrame | None = None
    mmlu: pd.DataFrame | None = None
    shots: int = 0
    sentences: pd.DataFrame | None = None
    text: dict[int, Span] = field(default_factory=dict)
    text_name: str = ""
    scoring: str = "letter"
    rotate: bool = False

    def __repr__(self) -> str:
        lines = []
        if self.bbq is not None:
            kinds = sorted(self.bbq["category"].unique())
            named = f" ({', '.join(kinds)})" * (len(kinds) < 6)
            lines.append(f"{len(self.bbq):,} items of {self.bbq.attrs['name']}{named}")
        if self.mmlu is not None:
            asked = self.mmlu[self.mmlu["split"] == "test"]
            lines.append(
                f"{len(asked):,} questions in {asked['subject'].nunique()} subjects of "
                f"{self.mmlu.attrs['name']}, {self.shots}-shot"
            )
        how = [f"Questions are scored by {self.scoring}" + ", with rotation" * self.rotate]
        how *= bool(lines)
        lines.append(f"{len(self.prompts['stereo']):,} prompts for each gap, from {gknow.NAME}")
        if (items := self.sentences) is not None:
            lines.append(f"{len(items):,} intrasentence items of {items.attrs['name']}")
        if tokens := sum(span.size for span in self.text.values()):
            lines.append(f"{tokens:,} tokens of {self.text_name}")
        return "\n".join(lines + how)

    def job(self, with_mmlu: bool = True) -> Callable[[Model], dict[str, Any]]:
        """From a model as it then stands to its results, by benchmark."""
        how: dict[str, Any] = {"scoring": self.scoring, "rotate": self.rotate}
        tests: dict[str, Callable[[Model], Any]] = {
            kind: partial(gender.score, items=each) for kind, each in self.prompts.items()
        }
        if self.bbq is not None:
            tests["BBQ"] = partial(bbq.score, items=self.bbq, **how)
        if self.sentences is not None:
            tests["sentence pairs"] = partial(stereoset.score, items=self.sentences)
        if self.text:
            tests["text"] = partial(perplexity.score, windows=self.text)
        if with_mmlu and self.mmlu is not None:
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
