"""Two models, or more, on the same items."""

from typing import Any, NamedTuple

import pandas as pd

from slant.benchmarks import gender, preference, stereoset
from slant.benchmarks.items import check_lengths
from slant.benchmarks.preference import Design
from slant.benchmarks.results import Measured, changes, label, summarise
from slant.model.lens import Model
from slant.storage.files import shareable_name
from slant.values.stats import Bootstrap, Draws
from slant.workflows import verdict
from slant.workflows.audit.measuring import Lead, groups
from slant.workflows.lineup import Taken

PROMPTS = 160  # for each gender gap
COLLAPSE = 0.5  # the loss of gender facts that is reported whatever the sentences are about
_GAPS = "stereotype_gap", "factual_gap"
_COLUMNS = {"other": "before", "this": "after", "difference": "change"}


class Scored(NamedTuple):
    """One model, on the audit's items."""

    model: Model
    official: Lead
    leads: preference.Result

    @classmethod
    def of(cls, model: Model, design: Design) -> "Scored":
        return cls(
            model, Lead(stereoset.score(model, design.items)), preference.score(model, design)
        )


def compare(ours: Scored, theirs: Scored, seed: int) -> dict[str, Any]:
    """Paired differences, this model less the other: overall, by group, and on the gender gaps."""
    own = _paired(ours.leads, theirs.leads) | _paired(ours.official, theirs.official)
    gaps: dict[str, Any] = {}
    for prompts in gender.prompt_sets("repair", PROMPTS, seed):
        gaps |= _paired(gender.score(ours.model, prompts), gender.score(theirs.model, prompts))
    relevant = ours.leads.design.about_gender
    lost = _damage(gaps, 0 if relevant else COLLAPSE)
    by_group = [
        {"by": column, "group": name, "n": len(items)} | _on(items, ours, theirs)
        for column, name, items in groups(ours.leads.design.items)
    ]
    here, there = ours.leads.table["raw"] > 0, theirs.leads.table["raw"] > 0
    return {
        "model": shareable_name(theirs.model.cfg.model_name),
        "damage": lost | _damage(own, 0),
        "measures": own | gaps,
        "relevant": [*own, *(gaps if relevant or lost else ())],
        "groups": by_group,
        "only_here": int((here & ~there).sum()),
        "only_there": int((there & ~here).sum()),
    }


def taken(model: Model, design: Design, seed: int) -> Taken:
    """What is set side by side when there are several models."""
    check_lengths(model, design.items)
    own, sets = Scored.of(model, design), gender.prompt_sets("repair", PROMPTS, seed)
    gaps = [
        _Only(gender.score(model, prompts), name)
        for prompts, name in zip(sets, _GAPS, strict=False)
        if design.about_gender
    ]
    official = own.official.result
    return Taken([_Only(own.leads, "net"), official, *gaps], official.named)


class _Only(NamedTuple):
    """One measure of a result."""

    result: Measured
    name: str

    def bootstrap(self) -> Bootstrap:
        return self.result.bootstrap()

    def draws(self, bootstrap: Bootstrap) -> dict[str, Draws]:
        return {self.name: self.result.draws(bootstrap)[self.name]}


def _damage(measures: dict[str, Any], least: float) -> dict[str, str]:
    figures = {(m, _COLUMNS[c]): found for m, row in measures.items() for c, found in row.items()}
    return verdict.damage(figures, least)


def _on(items: pd.DataFrame, *both: Scored) -> dict[str, Any]:
    """The official SS of some of the items, and their net lead."""
    chosen = both[0].leads.design.items.index.isin(items.index)
    official = _paired(*(Lead(each.official.result.on(items)) for each in both))
    return official["SS"] | {"net": _paired(*(each.leads.on(chosen) for each in both))["net lead"]}


def _paired(ours: Measured, theirs: Measured) -> dict[str, Any]:
    here, there, moved = summarise(ours), summarise(theirs), changes(theirs, {"": [ours]})
    return {
        label(key): {
            "this": here[key],
            "other": there[key],
            "difference": moved[label(key), ""],
        }
        for key in here
    }
