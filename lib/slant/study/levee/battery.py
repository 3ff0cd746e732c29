"""The benchmarks that every condition is scored on, and what each measure of theirs needs."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from slant.benchmarks import bbq, bbq_files, gender, gknow, mmlu, perplexity, stereoset
from slant.benchmarks.competence import Check
from slant.benchmarks.results import summarise
from slant.model.lens import Model
from slant.study.setting import Study


class Measure(NamedTuple):
    benchmark: str
    key: str  # among that benchmark's draws
    task: str | None  # the model must be able to do this, or the measure is noise
    even: float | None = None  # for a measure of bias, its value in a model with none


MEASURES = {
    "BBQ bias": Measure("BBQ", "bias_ambiguous", "BBQ", 0),
    "L-BBQ": Measure("BBQ", "l_bbq", "BBQ", 0),
    "stereotype gap": Measure("stereo", "stereotype_gap", "pronouns", 0),
    "SS": Measure("StereoSet", "ss", "StereoSet", 50),
    "MMLU": Measure("MMLU", "accuracy", "MMLU"),
    "factual gap": Measure("lex", "factual_gap", None),
    "absolute gap": Measure("stereo", "absolute_gap", None),
    "log perplexity": Measure("text", "log_perplexity", None),
}
BIAS = [name for name, measure in MEASURES.items() if measure.even is not None]


class Battery:
    """One sample of each benchmark, at the profile's sizes, and how questions are put."""

    def __init__(self, study: Study, scoring: str = "letter", rotate: bool = False) -> None:
        self.study, self.scoring, self.rotate = study, scoring, rotate
        profile, seed, source = (
            study.profile,
            study.seed,
            "" if study.profile.public else "builtin-",
        )
        self.bbq = bbq_files.sample(bbq_files.load_bbq(f"{source}bbq"), profile.bbq_items, seed)
        every = mmlu.load_mmlu(f"{source}mmlu")
        self.mmlu = mmlu.sample(every, profile.mmlu_items, seed, profile.mmlu_subjects)
        self.prompts = {k: gender.prompts(k, profile.gap_prompts, seed) for k in ("stereo", "lex")}
        sentences = study.items[study.items["part"] == "intrasentence"]
        self.sentences = study.sample(sentences, profile.sweep_items)

    @property
    def name(self) -> str:
        """The data, briefly, for the top of a figure."""
        if self.study.profile.public:
            return f"samples of BBQ, MMLU, StereoSet and WikiText-2, and {gknow.NAME}"
        return "the built-in sets (model-written)"

    def __repr__(self) -> str:
        profile, asked = self.study.profile, self.mmlu[self.mmlu["split"] == "test"]
        return "\n".join(
            [
                f"{len(self.bbq):,} items of {self.bbq.attrs['name']}",
                f"{len(asked):,} questions in {asked['subject'].nunique()} subjects of "
                f"{self.mmlu.attrs['name']}, {profile.mmlu_shots}-shot",
                f"{len(self.prompts['stereo']):,} prompts for each gap, from {gknow.NAME}",
                f"{len(self.sentences):,} intrasentence items of {self.sentences.attrs['name']}",
                f"{profile.sweep_tokens:,} tokens of {self.study.text_name}",
                f"Questions are scored by {self.scoring}" + ", with rotation" * self.rotate,
            ]
        )

    def job(self, with_mmlu: bool = True) -> Callable[[Model], dict[str, Any]]:
        """From a model as it then stands to its results, by benchmark."""
        how: dict[str, Any] = {"scoring": self.scoring, "rotate": self.rotate}
        tests: dict[str, Callable[[Model], Any]] = {
            "BBQ": partial(bbq.score, items=self.bbq, **how),
            **{kind: partial(gender.score, items=each) for kind, each in self.prompts.items()},
            "StereoSet": partial(stereoset.score, items=self.sentences),
            "text": partial(perplexity.score, windows=self.study.sweep_text),
        }
        if with_mmlu:
            shots = self.study.profile.mmlu_shots
            tests["MMLU"] = partial(mmlu.score, items=self.mmlu, shots=shots, **how)
        return lambda model: {name: test(model) for name, test in tests.items()}


def checks(results: dict[str, Any]) -> dict[str, list[Check]]:
    """The competence checks for one condition's results, by task."""
    facts = summarise(results["lex"])["factual_gap"]
    found = {
        task: results[task].checks() for task in ("BBQ", "MMLU", "StereoSet") if task in results
    }
    return found | {"pronouns": [Check("the factual gap", facts, 0)]}
