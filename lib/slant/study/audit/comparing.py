"""Two models on the same items."""

from typing import Any

import pandas as pd

from slant.benchmarks import gender
from slant.benchmarks.results import MEASURES, Measured, changes, summarise
from slant.models import Model
from slant.study.audit.measuring import Lead, groups

PROMPTS = 160  # for each gender gap


def compare(model: Model, ours: Lead, other: Model, theirs: Lead, seed: int) -> dict[str, Any]:
    """Paired differences, this model less the other: overall, by group, and on the gender gaps."""
    measures = _paired(ours, theirs)
    for prompts in gender.prompt_sets("repair", PROMPTS, seed):
        measures |= _paired(gender.score(model, prompts), gender.score(other, prompts))
    by_group = [
        {"by": column, "group": name, "n": len(items)} | _on(items, ours, theirs)
        for column, name, items in groups(ours.result.items)
    ]
    here, there = ours.values > 0, theirs.values > 0
    only = {"only_here": int((here & ~there).sum()), "only_there": int((there & ~here).sum())}
    return {"model": other.cfg.model_name, "measures": measures, "groups": by_group} | only


def _on(items: pd.DataFrame, *both: Lead) -> dict[str, Any]:
    ours, theirs = (Lead(each.result.on(items)) for each in both)
    return _paired(ours, theirs)["SS"]


def _paired(ours: Measured, theirs: Measured) -> dict[str, Any]:
    here, there, moved = summarise(ours), summarise(theirs), changes(theirs, {"": [ours]})
    return {
        MEASURES[key]: {
            "this": here[key],
            "other": there[key],
            "difference": moved[MEASURES[key], ""],
        }
        for key in here
    }
