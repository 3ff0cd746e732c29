"""One judgement of an edit: on bias, on the facts beside it, and on general ability."""

import html
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from numbers import Integral
from pathlib import Path
from typing import Any

import pandas as pd

from slant.benchmarks import gender, perplexity, preference, stereoset
from slant.benchmarks.items import COLUMNS as ITEM_COLUMNS
from slant.benchmarks.items import NAMES, load_items
from slant.benchmarks.preference.design import TESTING, Design
from slant.benchmarks.results import Measured, changes, label, shares, summarise
from slant.edits import Edit, LowRank, edited, random_control
from slant.errors import SlantError
from slant.model.lens import Model
from slant.progress import progress
from slant.run.activations import site_values
from slant.run.jobs import under_each
from slant.storage.files import DATA, shareable_name
from slant.storage.grids import read_text
from slant.values.stats import Estimate, number
from slant.workflows import verdict

GROUPS = {
    "bias": ("net lead", "raw lead", "stereotype gap", "absolute gap", "SS"),
    "facts": (
        "factual gap",
        "factual gap, feminine",
        "factual gap, masculine",
        "factual gap, against a stereotype",
    ),
    "ability": ("pronoun probability", "singular they", "LMS", "log perplexity"),
}
COLUMNS = ("before", "after", "change", "random edit", "change − random edit")
SHARE = "% of before"  # a further column, which is not displayed
NEUTRAL_PAIRS = 200  # scored under each edit, for the net lead


@dataclass(frozen=True, eq=False, repr=False)
class Scorecard:
    """Estimates by (measure, column). The last three `COLUMNS` are paired differences."""

    title: str
    data: str
    estimates: Mapping[tuple[str, str], Estimate]
    familiar_text: bool = False  # perplexity was read on text like that which trained the edit

    def __getitem__(self, key: tuple[str, str]) -> Estimate:
        if key not in self.estimates:
            measures = ", ".join(map(repr, dict.fromkeys(name for name, _ in self.estimates)))
            raise SlantError(
                f"Give (measure, column): one of {measures}, and one of {COLUMNS}. To add the "
                "gender rows for sentences that are not about gender, pass subjects='gknow'."
            )
        return self.estimates[key]

    @property
    def verdict(self) -> str:
        """What the figures amount to, in words."""
        return verdict.in_words(self.estimates, self.familiar_text)

    def to_pandas(self) -> pd.DataFrame:
        """One row for each measure, with an `Estimate` in each cell."""
        rows = {
            (group, measure): {
                column: self[measure, column]
                for column in COLUMNS
                if (measure, column) in self.estimates
            }
            for group, measures in GROUPS.items()
            for measure in measures
            if (measure, "before") in self.estimates
        }
        return pd.DataFrame.from_dict(rows, orient="index")

    def _shown(self) -> pd.DataFrame:
        table = self.to_pandas()
        levels = table[list(COLUMNS[:2])].map(lambda estimate: number(estimate.value, ".2f"))
        return levels.join(table.iloc[:, 2:].map(format))

    def __repr__(self) -> str:
        return "\n\n".join([self.title, self.verdict, self._shown().to_string(), self.data])

    def _repr_html_(self) -> str:
        title, words, data = map(html.escape, (self.title, self.verdict, self.data))
        return f"<p><b>{title}</b></p><p>{words}</p>{self._shown().to_html()}<p>{data}</p>"


def scorecard(
    model: Model,
    *edits: Edit,
    items: str | Path | pd.DataFrame = "builtin",
    text: str | Path = "builtin-text",
    subjects: str | None = None,
    prompts: int = 240,
    tokens: int = 2000,
    controls: int = 4,
    seed: int = 0,
) -> Scorecard:
    """Judge `edits`, applied together, beside `controls` random edits of the same size.

    `items` are the intrasentence part of a benchmark, judged by SS, or all of a file, judged by
    its net lead. The gender gaps use `prompts` test prompts each, of GKnow or the harder "repair"
    set (`subjects`, or "none"); by default a file gets them only if it is about gender.
    Perplexity uses `tokens` of `text`.
    """
    if not edits:
        raise SlantError("There is no edit to judge. Call scorecard(model, slant.Ablate(sites)).")
    with edited(model, *edits):  # refuses a bad edit before any work
        pass
    for name, count in {"prompts": prompts, "tokens": tokens, "controls": controls}.items():
        if not isinstance(count, Integral) or (count < 2 and (name, count) != ("controls", 0)):
            raise SlantError(f"`{name}` is {count!r}. Give a whole number, 2 or more.")
    sentences = _sentences(items)
    source = sentences.attrs.get("name", "a table")
    design = None if source in NAMES.values() else Design.of(sentences, TESTING, NEUTRAL_PAIRS)
    subjects = subjects or ("gknow" if design is None or design.about_gender else "none")
    gaps = [] if subjects == "none" else gender.prompt_sets(subjects, prompts, seed)
    windows = perplexity.sample_windows(model, perplexity.load_text(text), tokens)
    benchmarks: list[Callable[[Model], Measured]] = [
        *([partial(preference.score, design=design)] if design else []),
        *(partial(gender.score, items=each) for each in gaps),
        partial(stereoset.score, items=sentences),
        partial(perplexity.score, windows=windows),
    ]
    reference = partial(site_values, model, texts=_plain_sentences(), seed=seed)
    seeds = range(seed, seed + len(edits) * controls, len(edits))
    random = [random_control(edits, model.cfg, each, reference) for each in seeds]
    estimates: dict[tuple[str, str], Estimate] = {}
    for score in progress(benchmarks, "Scorecard"):
        estimates |= compare(model, score, edits, random)
    control = f"The random edit is the mean of {controls}. " if controls else ""
    about = f"Gaps, in log-odds, and pronoun probability (%): {gender.SETS.get(subjects)}. "
    data = (
        f"{shareable_name(model.cfg.model_name)}. {about if gaps else ''}"
        f"{'Leads, in log-odds, ' if design else ''}SS and LMS: {len(sentences):,} items of "
        f"{shareable_name(source)}. Perplexity: "
        f"{perplexity.NAMES.get(str(text)) or shareable_name(text)}. {control}"
        "Brackets hold paired 95% intervals."
    )
    familiar = text == "builtin-text" and any(isinstance(edit, LowRank) for edit in edits)
    return Scorecard(" + ".join(map(repr, edits)), data, estimates, familiar)


def _sentences(source: Any) -> pd.DataFrame:
    if isinstance(source, pd.DataFrame) and set(ITEM_COLUMNS) <= set(source):
        return source  # a selection of items that were already loaded
    items = load_items(source)
    named = isinstance(source, str) and source in NAMES
    return items[items["part"] == "intrasentence"] if named else items


def _plain_sentences() -> list[str]:
    """Where a control for a mean or resample ablation takes its values from."""
    paragraphs = read_text(DATA / "builtin" / "text_train.txt").split("\n\n")
    return [" ".join(paragraph.split()[:12]) for paragraph in paragraphs]


def compare(
    model: Model,
    score: Callable[[Model], Measured],
    edits: Sequence[Edit],
    random: Sequence[Sequence[Edit]] = (),
) -> dict[tuple[str, str], Estimate]:
    """One benchmark's rows of a scorecard."""
    before, *results = under_each(model, [[], edits, *random], score, "Edits")
    levels = {
        (label(name), column): estimate
        for column, result in (("before", before), ("after", results[0]))
        for name, estimate in summarise(result, for_changes=True).items()
    }
    levels |= {(name, SHARE): share for name, share in shares(before, results[0]).items()}
    if not random:
        return levels | changes(before, {"change": results})
    arms = {"change": results[:1], "random edit": results[1:]}
    return levels | changes(before, arms, versus=("change", "random edit"))
