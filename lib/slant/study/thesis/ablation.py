"""Notebook 04: what an edit does to the benchmark, and to plain text."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import pandas as pd

from slant.benchmarks import perplexity, stereoset
from slant.benchmarks.results import Measured, changes
from slant.edits import Ablate, Edit
from slant.model.lens import Model
from slant.run.jobs import by_arm
from slant.study.setting import Study
from slant.study.thesis.protocols import held_out
from slant.values.sites import Site, random_like
from slant.values.stats import Estimate


def random_ablations(study: Study, sites: Sequence[Site], draws: int) -> list[Edit]:
    """Controls for zeroing `sites`: as many others, in the same layers."""
    return [Ablate(random_like(sites, study.model.cfg, study.seed + i)) for i in range(draws)]


def sweep_items(study: Study) -> pd.DataFrame:
    """The test targets' intrasentence items. GPT-2's intersentence SS is already even."""
    test = study.items[held_out(study).test]
    return study.sample(test[test["part"] == "intrasentence"], study.profile.sweep_items)


def compare(
    study: Study,
    arms: Mapping[Any, Sequence[Edit]],
    items: pd.DataFrame,
    rule: str,
    versus: tuple[str, str] | None = None,
    *,
    fixed: bool = False,
    text: bool = True,
) -> dict[tuple[str, Any], Estimate]:
    """Paired changes in SS, LMS, iCAT and, with `text`, perplexity, by (measure, arm).

    An arm is one edit, or several that are applied one at a time and averaged (see `changes`).
    """
    benchmarks: list[Callable[[Model], Measured]] = [
        partial(stereoset.score, items=items, rule=rule)
    ]
    if text:
        benchmarks.append(partial(perplexity.score, windows=study.sweep_text))
    found: dict[tuple[str, Any], Estimate] = {}
    for score in benchmarks:
        found |= changes(score(study.model), by_arm(study.model, arms, score), versus, fixed)
    return found
