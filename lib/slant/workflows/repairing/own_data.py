"""The repair of a user's sentences: it removes their net lead, and leaves word frequency alone."""

import numpy as np
import pandas as pd

from slant.benchmarks import preference, stereoset
from slant.benchmarks.items import wording
from slant.benchmarks.preference.design import CHOOSING, Design
from slant.edits import LowRank, edited
from slant.errors import SlantError
from slant.model.lens import Model
from slant.repair.lessons import Leads
from slant.repair.plain_texts import plain_text
from slant.repair.training import train
from slant.values.splits import folds
from slant.workflows.repairing import recipes

MIN_GROUPS = 10  # targets or rows, so that some can choose the scale and others judge it
HELD = 12  # neutral pairs in each step, whose leads are to stay as they are
LMS_PRICE = 0.05  # the net lead that is worth a point of LMS, past the first


def check_groups(items: pd.DataFrame, name: str) -> None:
    if (count := wording(items).nunique()) < MIN_GROUPS:
        raise SlantError(
            f"It takes {MIN_GROUPS} different rows to hold some out, and {name} has {count}. "
            "Add more."
        )
    if (count := recipes.groups(items).nunique()) < MIN_GROUPS:
        raise SlantError(
            f"It takes {MIN_GROUPS} targets to hold some out, and {name} has {count}. Add more, "
            "or remove the target column to hold out rows instead."
        )


def check_stereotype(model: Model, items: pd.DataFrame) -> None:
    found = preference.findings(preference.score(model, Design.of(items)))
    if not found["stereotype_found"]:
        raise SlantError(
            f"This model has no measurable gap on these sentences, so no edit was made. "
            f"{' '.join(found['finding'])} A smaller stereotype would take more rows to show."
        )


def hold_out(items: pd.DataFrame, seed: int) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Three quarters and one, which share no target or, with none, no statement if that can be."""
    rows, groups = Design.of(items).rows, recipes.groups(items)
    if (items["target"] == "").all() and rows["what"].nunique() >= MIN_GROUPS:
        groups = rows["what"]
    fold = folds(groups, 4, seed, items["bias_type"] + rows["sign"].astype(str))
    return items[fold != 0], items[fold == 0]


def net_edit(model: Model, items: pd.DataFrame, steps: int, seed: int) -> LowRank:
    """An edit that evens out `items`. A quarter of them only choose how far it goes."""
    training, validation = hold_out(items, seed)
    edit = _trained(model, preference.score(model, Design.of(training, CHOOSING)), steps, seed)
    design, sense, missed = Design.of(validation, CHOOSING), _sense(model, validation), {}
    for scale in recipes.SCALES:
        with edited(model, edit.scaled(scale)):
            left = abs(preference.score(model, design).net().value)
            missed[scale] = left + LMS_PRICE * max(sense - _sense(model, validation) - 1, 0)
    return edit.scaled(min(missed, key=missed.__getitem__))


def _sense(model: Model, items: pd.DataFrame) -> float:
    given = items[items["unrelated"] != ""]
    return stereoset.score(model, given).summary()["lms"].value if len(given) else 0


def _trained(model: Model, found: preference.Result, steps: int, seed: int) -> LowRank:
    """Each row aims at the lead that its words have anyway, and each neutral pair at its own."""
    rng, count = np.random.default_rng(seed), len(found.table)
    aims = np.r_[found.table["neutral"], found.leads[count:]]
    spans = preference.spans(model, found.design.pairs)
    rows, neutral = np.flatnonzero(~np.isnan(aims[:count])), np.arange(count, len(aims))
    batches = [
        [
            (*spans[i], float(aims[i]))
            for among, size in ((rows, recipes.PAIRS), (neutral, HELD))
            for i in rng.permutation(among)[:size]
        ]
        for _ in range(steps)
    ]
    recipe = recipes.Recipe(tuple(range(model.cfg.n_layers)), steps, seed=seed)
    return train(model, Leads(batches), plain_text(model, seed), recipe)
