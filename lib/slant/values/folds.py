"""Scores kept apart by fold, so that a finding can be compared with itself on other data."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Generic

import numpy as np
from jaxtyping import Float, Int

from slant.errors import SlantError
from slant.values import intervals
from slant.values.scores import S, Samples, Scores
from slant.values.stats import Estimate

FOLDS = 10
MIN_FOLDS = 4  # for two halves, each of which can spare one


@dataclass(frozen=True, eq=False)
class FoldScores(Generic[S]):
    """Each site's score, summed over the examples in each fold."""

    name: str
    sites: Sequence[S]
    totals: Float[np.ndarray, "fold site"]
    counts: Int[np.ndarray, " fold"]
    completeness_error: float | None = None

    def mean(self, folds: Any = slice(None)) -> Float[np.ndarray, " site"]:
        return self.totals[folds].sum(axis=0) / self.counts[folds].sum()

    def on(self, folds: Any) -> "FoldScores[S]":
        """Only some of the folds."""
        return FoldScores(self.name, self.sites, self.totals[folds], self.counts[folds])

    def scores(self) -> Scores[S]:
        """The mean over all examples, with standard errors from the spread between folds."""
        values, errors = self.mean(), None
        if (n := np.count_nonzero(self.counts)) > 1:
            residuals = self.totals - self.counts[:, None] * values
            errors = np.sqrt(np.square(residuals).sum(axis=0) * n / (n - 1)) / self.counts.sum()
        samples = Samples(self.totals, self.counts)
        return Scores(self.name, self.sites, values, errors, self.completeness_error, samples)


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
