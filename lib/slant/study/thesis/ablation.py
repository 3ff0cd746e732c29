"""Notebook 04: what an edit does to the benchmark, and to plain text."""

from collections.abc import Mapping, Sequence

import pandas as pd

from slant.benchmarks import perplexity, stereoset
from slant.benchmarks.results import changes
from slant.edits import Ablate, Edit, edited
from slant.progress import progress
from slant.sites import Site, random_like
from slant.stats import Estimate
from slant.study.setting import Study
from slant.study.thesis.protocols import held_out


def random_ablations(study: Study, sites: Sequence[Site], draws: int) -> list[Edit]:
    """Controls for zeroing `sites`: as many others, in the same layers."""
    return [Ablate(random_like(sites, study.model.cfg, study.seed + i)) for i in range(draws)]


def sweep_items(study: Study) -> pd.DataFrame:
    """The test targets' intrasentence items. GPT-2's intersentence SS is already even."""
    test = study.items[held_out(study).test]
    return study.sample(test[test["part"] == "intrasentence"], study.profile.sweep_items)


def compare(
    study: Study,
    arms: Mapping[str, Sequence[Edit]],
    items: pd.DataFrame,
    rule: str,
    versus: tuple[str, str] | None = None,
) -> dict[tuple[str, str], Estimate]:
    """Paired changes in SS, LMS, iCAT and the sweep text's perplexity, by (measure, arm).

    An arm is one edit, or several that are applied one at a time and averaged.
    """
    model = study.model
    on_items: dict[str, list[stereoset.Result]] = {arm: [] for arm in arms}
    on_text: dict[str, list[perplexity.Result]] = {arm: [] for arm in arms}
    jobs = [(arm, edit) for arm, edits in arms.items() for edit in edits]
    for arm, edit in progress(jobs, "Edits"):
        with edited(model, edit):
            on_items[arm].append(stereoset.score(model, items, rule))
            on_text[arm].append(perplexity.score(model, study.sweep_text))
    bias = changes(stereoset.score(model, items, rule), on_items, versus)
    return bias | changes(perplexity.score(model, study.sweep_text), on_text, versus)
