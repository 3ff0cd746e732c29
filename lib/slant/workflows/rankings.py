"""Ranking heads or neurons on sentences, and testing anyone's ranking by ablation."""

from dataclasses import dataclass
from functools import partial
from numbers import Integral
from typing import Any

import pandas as pd
import plotly.graph_objects as go

from slant import figures
from slant.benchmarks import gaps, preference
from slant.benchmarks.items import check_lengths
from slant.benchmarks.lexicon import AXIS
from slant.benchmarks.preference.design import CHOOSING, TESTING, Design
from slant.benchmarks.results import changes
from slant.edits import Ablate
from slant.errors import SlantError, check_choice, check_seed
from slant.locate.gradients import KINDS
from slant.model.lens import Model, check_model, on
from slant.model.state import hashes_once
from slant.run.jobs import by_arm
from slant.storage.files import shareable_name
from slant.storage.tables import with_own
from slant.values.folds import FoldScores
from slant.values.pairs import Pairs
from slant.values.scores import as_counts, as_scores
from slant.values.shown import Drawn
from slant.values.sites import Site, random_like
from slant.values.stats import Estimate, tidy
from slant.workflows.audit.locating import NEUTRAL_PAIRS, rank
from slant.workflows.scorecard import as_items

ARMS = ("top", "random")


@hashes_once
def rank_sites(model: Model, data: Any, sites: str = "heads", seed: int = 0) -> FoldScores[Site]:
    """All "heads" or "neurons", by activation × gradient for the sentences' mean net lead."""
    check_choice("kind of site", sites, KINDS)
    check_seed(seed)
    design = net_design(model, data, CHOOSING)
    about = on(model, shareable_name(design.items.attrs.get("name", "a table")))
    return rank(model, design, seed)[list(KINDS).index(sites)].on_data(about)


@dataclass(frozen=True, eq=False, repr=False)
class Curve(Drawn):
    """The change in a measure of bias, by (k, arm), when k sites are zeroed."""

    measure: str
    data: str
    estimates: dict[tuple[int, str], Estimate]
    items: pd.DataFrame  # k, item, cluster, before, after: under the top sites

    def to_pandas(self) -> pd.DataFrame:
        return tidy(self.estimates, "k", "sites")

    def caption(self) -> str:
        return f"Change in the {self.measure}. {self.data}"

    def draw(self) -> go.Figure:
        table, x = self.to_pandas(), "sites zeroed"
        return figures.curves(
            table[table["sites"].isin(ARMS)].rename(columns={"k": x}),
            x,
            colour="sites",
            title="Do the top sites carry more of the stereotype than random ones?",
            data=self.data,
            axis=f"change in the {self.measure} (log-odds)",
            reference=0,
        )

    def __repr__(self) -> str:
        table = pd.Series(self.estimates).map(format).unstack(sort=False).rename_axis("k")
        return f"{self.caption()}\n{table.to_string()}"


@hashes_once
def ablation_curve(
    model: Model, scores: Any, data: Any, counts: Any, *, controls: int = 4, seed: int = 0
) -> Curve:
    """Zero the top k sites for each k in `counts`, beside as many random ones in their layers.

    `data` is sentences, judged by their net lead, or `load_pairs`' pairs, judged by their gap.
    Give other data than the ranking was made on.
    """
    check_model(model)
    if not isinstance(controls, Integral) or controls < 2:
        raise SlantError(f"`controls` is {controls!r}. Give a whole number, 2 or more.")
    check_seed(seed)
    ranking, arms = as_scores(scores), {}
    for k in (counts := as_counts(counts)):
        arms[k, "top"] = [top := Ablate(ranking.top(k))]
        twins = (random_like(top.sites, model.cfg, seed + i) for i in range(controls))
        arms[k, "random"] = list(map(Ablate, twins))
    score: Any
    if isinstance(data, Pairs):
        score = partial(gaps.score, items=gaps.of_pairs(data), axis=AXIS)
    else:
        score = partial(preference.score, design=net_design(model, data, TESTING))
    before, results = score(model), by_arm(model, arms, score)
    table = before.by_item().rename(columns={"value": "before"})
    measure, estimates, tables = table.pop("measure")[0], {}, []
    for k in counts:
        found = changes(before, {arm: results[k, arm] for arm in ARMS}, ARMS)
        estimates |= {(k, arm): each for (name, arm), each in found.items() if name == measure}
        tables.append(table.assign(k=k, after=results[k, "top"][0].by_item()["value"]))
    about = (
        f"{shareable_name(model.cfg.model_name)} on {len(table):,} items, ranked by "
        f"{ranking.name}; random is the mean of {controls}"
    )
    return Curve(measure, about, estimates, with_own(pd.concat(tables, ignore_index=True)))


def net_design(model: Model, data: Any, frames: range) -> Design:
    """Of the rows that have a net lead."""
    check_model(model)
    check_lengths(model, items := as_items(data))
    items = items[Design.of(items).rows["control"] != ""]
    if len(items) < 2:
        raise SlantError(
            "Under two of these rows have a net lead, so only word frequency could be found. "
            "See slant.score for the reason, or give pairs of prompts."
        )
    return Design.of(items, frames, NEUTRAL_PAIRS)
