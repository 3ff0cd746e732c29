"""Two models on the same items."""

from typing import Any, NamedTuple

import pandas as pd

from slant.benchmarks import gender, preference, stereoset
from slant.benchmarks.preference import Design
from slant.benchmarks.results import Measured, changes, label, summarise
from slant.model.lens import Model
from slant.storage.files import shareable_name
from slant.workflows import verdict
from slant.workflows.audit.measuring import Lead, groups

PROMPTS = 160  # for each gender gap
COLLAPSE = 0.5  # the loss of gender facts that is reported whatever the sentences are about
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
