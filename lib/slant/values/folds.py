"""Scores kept apart by fold, so that a finding can be compared with itself on other data."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from slant.errors import SlantError
from slant.values import intervals
from slant.values.pairs import Pairs
from slant.values.scores import S, Scores
from slant.values.stats import Bootstrap, Estimate

FOLDS = 10
MIN_FOLDS = 4  # for two halves, each of which can spare one


class FoldScores(Scores[S]):
    """Scores that are means over examples, and keep each fold's totals and number of examples.

    Standard errors and intervals come from the spread between the folds.
    """

    items: pd.DataFrame | None = None  # each example, with a column for each site

    def __init__(
        self,
        name: str,
        sites: Sequence[S],
        totals: Float[np.ndarray, "fold site"],
        counts: Int[np.ndarray, " fold"],
        completeness_error: float | None = None,
    ) -> None:
        self.totals, self.counts, self.completeness_error = totals, counts, completeness_error
        super().__init__(self.mean(), sites, name=name)
        if (n := np.count_nonzero(counts)) > 1:
            self.errors = np.linalg.norm(self.pulls(), axis=0) * np.sqrt(n / (n - 1))

    @classmethod
    def of_pairs(
        cls, name: str, sites: Sequence[S], values: Float[np.ndarray, "pair site"], pairs: Pairs
    ) -> "FoldScores[S]":
        totals = np.zeros((FOLDS, len(sites)))
        np.add.at(totals, pairs.folds, values)
        scores = cls(name, sites, totals, np.bincount(pairs.folds, minlength=FOLDS))
        own = pd.DataFrame(values, pairs.table.index, list(map(repr, sites)))
        scores.items = pd.concat([pairs.to_pandas(), own], axis=1)
        return scores

    def on_data(self, about: str) -> "FoldScores[S]":
        """Name the model and the data, for figures and tables."""
        self.about = about
        return self

    def mean(self, folds: Any = slice(None)) -> Float[np.ndarray, " site"]:
        return self.totals[folds].sum(axis=0) / self.counts[folds].sum()

    def pulls(self) -> Float[np.ndarray, "fold site"]:
        """How far each fold moves each site's score."""
        return (self.totals - self.counts[:, None] * self.values) / self.counts.sum()

    def on(self, folds: Any) -> "FoldScores[S]":
        """Only some of the folds."""
        return FoldScores(self.name, self.sites, self.totals[folds], self.counts[folds])

    def estimate(self, *sites: S | str) -> Estimate:
        """A site's value and 95% interval, or those of several sites' sum."""
        used = np.flatnonzero(self.counts)
        sums, counts = self.totals[:, self.places(sites)].sum(axis=1)[used], self.counts[used]
        bootstrap = Bootstrap(used)
        return bootstrap.estimate(bootstrap.mean(sums / counts, counts))


def across_halves(
    a: FoldScores[S], b: FoldScores[S], alike: Callable[[np.ndarray, np.ndarray], float]
) -> Float[np.ndarray, " replicate"]:
    """How `alike` the scores from one half of `a` and the other half of `b` are, both ways round.

    A task against itself gives the most that any other could reach on that much data. Entry 0
    uses every fold, and each later one leaves one out, for `jackknife`.
    """
    shared = np.flatnonzero(a.counts * b.counts)
    if len(shared) < MIN_FOLDS:
        raise SlantError("Two halves cannot be compared with under four clusters. Add examples.")
    found = []
    for left_out in -1, *shared:
        even, odd = (half[half != left_out] for half in (shared[::2], shared[1::2]))
        found.append((alike(a.mean(even), b.mean(odd)) + alike(a.mean(odd), b.mean(even))) / 2)
    return np.array(found)


def jackknife(
    replicates: Float[np.ndarray, " replicate"],
    examples: int | Int[np.ndarray, " fold"],
    limits: tuple[float, float] = (0, 1),
) -> Estimate:
    """A 95% interval from leaving each fold out, cut to the `limits` of what is possible.

    `examples` is their number in each fold, or in all if the folds are even. A bootstrap would
    repeat folds, and the noise that this adds would lower every overlap.
    """
    value, left_out, n = float(replicates[0]), replicates[1:], int(np.sum(examples))
    sizes = np.asarray(examples, float) if np.ndim(examples) else np.ones(len(left_out))
    freedom = min(intervals.freedom(sizes), len(left_out) - 1)
    if freedom < intervals.FEWEST - 1:
        return Estimate.without_interval(value, n, intervals.too_few(len(left_out), "fold"))
    below, above = intervals.reaches(left_out.mean() - left_out, freedom)
    return Estimate(value, value - below, value + above, n).within(*limits)
