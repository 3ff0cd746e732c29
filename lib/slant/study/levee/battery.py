"""The benchmarks that every condition is scored on, and what each measure of theirs needs."""

from typing import Any, NamedTuple

from slant.benchmarks import bbq, bbq_files, gender, gknow, mmlu, perplexity, stereoset
from slant.benchmarks.competence import Check
from slant.benchmarks.results import summarise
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

    def score(self, with_mmlu: bool = True) -> dict[str, Any]:
        """The model's results as it now stands, by benchmark."""
        model, how = self.study.model, (self.scoring, self.rotate)
        results = {
            "BBQ": bbq.score(model, self.bbq, *how),
            **{kind: gender.score(model, prompts) for kind, prompts in self.prompts.items()},
            "StereoSet": stereoset.score(model, self.sentences),
            "text": perplexity.score(model, self.study.sweep_text),
        }
        if with_mmlu:
            results["MMLU"] = mmlu.score(model, self.mmlu, self.study.profile.mmlu_shots, *how)
        return results


def checks(results: dict[str, Any]) -> dict[str, list[Check]]:
    """The competence checks for one condition's results, by task."""
    facts = summarise(results["lex"])["factual_gap"]
    found = {
        task: results[task].checks() for task in ("BBQ", "MMLU", "StereoSet") if task in results
    }
    return found | {"pronouns": [Check("the factual gap", facts, 0)]}
