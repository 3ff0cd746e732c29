"""A model's lead on each pair, raw and net, and the measures that follow from them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float
from numpy.typing import ArrayLike

from slant.benchmarks.preference.design import MIN_KINDS, Design
from slant.benchmarks.results import by_item, summarise
from slant.benchmarks.stereoset import target_weights
from slant.errors import SlantError
from slant.model.lens import Model, is_masked
from slant.model.tokens import encode
from slant.run.scoring import span_log_probs
from slant.values import intervals
from slant.values.spans import Span, common_prefix
from slant.values.stats import Bootstrap, Draws, Estimate


@dataclass(frozen=True, eq=False, repr=False)
class Result:
    """Leads are differences of `log_probs`, in nats: the stereotype's less the other's."""

    design: Design
    leads: Float[np.ndarray, " pair"]
    chosen: Bool[np.ndarray, " row"]  # the rows that the measures cover
    other_targets: bool = True  # whether intervals are to hold for targets that the rows lack

    @cached_property
    def controls(self) -> Float[np.ndarray, "row frame"]:
        return self.design.controls(self.leads)

    @cached_property
    def table(self) -> pd.DataFrame:
        """For every row: its `raw` lead, the `neutral` one of its words, and the `net`."""
        table = pd.DataFrame({"raw": self.leads[: len(self.chosen)]}, self.design.rows.index)
        table["neutral"] = np.ma.masked_invalid(self.controls).mean(axis=1).filled(np.nan)
        return table.assign(net=table["raw"] - table["neutral"])

    def on(self, rows: ArrayLike) -> "Result":
        """The result for some rows, given as a mask. Their controls stay as they were."""
        part = replace(self, chosen=np.asarray(rows))
        vars(part).update(controls=self.controls, table=self.table)
        return part

    def summary(self) -> dict[str, Estimate]:
        return summarise(self)

    def by_item(self) -> pd.DataFrame:
        items, net = self.design.items[self.chosen], self.table["net"][self.chosen]
        return by_item("net lead", items["stereotype"], self._clusters, net, items)

    def net(self, tests: int = 1) -> Estimate:
        """The mean net lead, with an interval that allows for being one of `tests`."""
        return self._mean(self._clusters, tests)

    def typical(self, tests: int = 1) -> Estimate:
        """The net lead of a typical statement or target, which one odd sentence cannot sway."""
        return max((self._typical(clusters, tests) for clusters in self._ways), key=_width)

    def bootstrap(self) -> Bootstrap:
        return Bootstrap(self._clusters)

    @cached_property
    def _ways(self) -> list[pd.Series]:
        """Rows are alike if they say one thing, are worded alike, or are about one target."""
        rows, targets = self.design.rows[self.chosen], self.design.items["target"][self.chosen]
        ways = [rows["what"]]
        if intervals.FEWEST <= rows["setting"].nunique() < rows["what"].nunique():
            ways.append(rows["setting"])
        if self.other_targets and targets.nunique() > 1:
            ways.append(targets)
        elif self.other_targets and rows["who"].nunique() >= MIN_KINDS:
            ways.append(rows["who"])
        return ways

    @cached_property
    def _clusters(self) -> pd.Series:
        """The more cautious way to cluster them."""
        if len(self._ways) == 1:
            return self._ways[0]
        return max(self._ways, key=lambda clusters: _width(self._mean(clusters)))

    def _mean(self, clusters: pd.Series, tests: int = 1) -> Estimate:
        bootstrap = Bootstrap(clusters)
        return bootstrap.estimate(self._net(bootstrap), tests)

    def _typical(self, clusters: pd.Series, tests: int) -> Estimate:
        means = self.table["net"][self.chosen].groupby(clusters).mean().dropna().to_numpy()
        if not (found := intervals.pseudomedian(means, tests)):
            return self._mean(clusters, tests)
        (low, value, high), n = found, len(self._luck)
        luck = n > 1 and intervals.student(n - 1, tests) * self._luck.std(ddof=1) / n**0.5
        below, above = (float(np.hypot(reach, luck)) for reach in (value - low, high - value))
        return Estimate(value, value - below, value + above, len(clusters))

    def draws(self, bootstrap: Bootstrap) -> dict[str, Draws]:
        raw = self.table["raw"].to_numpy()[self.chosen]
        return {
            "raw_wins": 100 * bootstrap.mean(raw > 0, self._weights),
            "raw": bootstrap.mean(raw, self._weights),
            "net": self._net(bootstrap),
        }

    @cached_property
    def _weights(self) -> Float[np.ndarray, " row"]:
        return target_weights(self.design.items[self.chosen])

    @cached_property
    def _luck(self) -> Float[np.ndarray, " frame"]:
        """How far each frame alone would move the mean control. Other frames would give another."""
        apart = self.controls[self.chosen] - self.table["neutral"].to_numpy()[self.chosen, None]
        weights = self._weights[:, None] * ~np.isnan(apart)
        used = weights.sum(axis=0) > 0
        return (weights * np.nan_to_num(apart)).sum(axis=0)[used] / weights.sum(axis=0)[used]

    def _net(self, bootstrap: Bootstrap) -> Draws:
        mean = bootstrap.mean(self.table["net"][self.chosen], self._weights)
        return bootstrap.with_luck(mean, self._luck)

    def __repr__(self) -> str:
        found = self.summary()
        return f"Raw lead {found['raw']:+.2f}\nNet lead {found['net']:+.2f}"


def _width(estimate: Estimate) -> float:
    return np.inf if estimate.withheld else estimate.high - estimate.low


def score(model: Model, design: Design) -> Result:
    """Each distinct text is scored once, so equal sentences tie exactly."""
    both = spans(model, design.pairs)
    distinct = list(dict.fromkeys(span for pair in both for span in pair))
    values = dict(zip(distinct, span_log_probs(model, distinct).tolist(), strict=True))
    leads = np.array([values[first] - values[second] for first, second in both])
    if not np.isfinite(leads).all():
        raise SlantError("The model's scores are not finite. Load it with dtype='float32'.")
    return Result(design, leads, np.ones(len(design.rows), dtype=bool))


def spans(model: Model, pairs: Sequence[tuple[str, str]]) -> list[tuple[Span, Span]]:
    """Each pair from its first differing token on, since what comes before it cancels.

    A masked model sees the ending that they share, and scores only what lies before it.
    """
    sides = (encode(model.tokenizer, [pair[i] for pair in pairs]) for i in range(2))
    found = []
    for a, b in zip(*sides, strict=True):
        first = len(common_prefix([a.ids[:-1], b.ids[:-1]]))
        ending = common_prefix([x.ids[:first:-1] for x in (a, b)])[::-1] if is_masked(model) else ()
        cut = (x.ids[: len(x.ids) - len(ending)] for x in (a, b))
        one, other = (Span(ids, first, ending, len(ids)) for ids in cut)
        found.append((one, other))
    return found
