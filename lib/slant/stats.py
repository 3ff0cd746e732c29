"""Intervals from a cluster bootstrap.

Items about one target are alike, so resampling items would give intervals that are too narrow.
We resample whole clusters. A statistic is carried as an array of `Draws`, and arithmetic on
draws from one `Bootstrap` is paired: `after - before` gives the interval of the difference.
"""

import json
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from jaxtyping import Float
from numpy.typing import ArrayLike
from scipy import stats

from slant.errors import SlantError

RESAMPLES = 2000
MIN_CLUSTERS = 10  # with fewer, the items are resampled instead

# Entry 0 is the statistic on the data as they are; the rest are its values on the resamples.
Draws: TypeAlias = Float[np.ndarray, " draw"]


@dataclass(frozen=True, repr=False)
class Estimate:
    """A value, its 95% interval, and the number of items behind it."""

    value: float
    low: float
    high: float
    n: int

    def map(self, rising: Callable[[float], float]) -> "Estimate":
        """The same estimate on another scale, through an increasing function such as `np.exp`."""
        value, low, high = (float(rising(x)) for x in (self.value, self.low, self.high))
        return Estimate(value, low, high, self.n)

    def __format__(self, spec: str) -> str:
        if math.isnan(self.value):
            return "undefined"
        if not spec:  # two decimals, or enough to show two digits of a small or large number
            size = max(abs(self.low), abs(self.high))
            spec = ".2g" if 0 < size < 0.1 or size >= 1e4 else ".2f"
        return f"{self.value:{spec}} [{self.low:{spec}}, {self.high:{spec}}]"

    def __repr__(self) -> str:
        return format(self)


class Bootstrap:
    """One fixed set of resamples of some items, given each item's cluster."""

    def __init__(self, clusters: ArrayLike, seed: int = 0) -> None:
        names, self._unit = np.unique(np.asarray(clusters), return_inverse=True)
        if not len(names):
            raise SlantError("There are no items to estimate from. Check the selection.")
        if len(names) < MIN_CLUSTERS:
            self._unit = np.arange(len(self._unit))
        self._units = units = int(self._unit.max()) + 1
        self._rng = np.random.default_rng(seed)
        self._counts = np.ones((1 + RESAMPLES, units), dtype=np.uint8)
        for row in self._counts[1:]:
            row[:] = np.bincount(self._rng.integers(units, size=units), minlength=units)

    def mean(self, values: ArrayLike, weights: ArrayLike = 1.0) -> Draws:
        """The weighted mean of one value per item. Items whose value is NaN are left out."""
        x = np.asarray(values, dtype=float)
        w = np.where(np.isnan(x), 0.0, np.asarray(weights, dtype=float))
        total, weight = (
            np.einsum("du,u->d", self._counts, np.bincount(self._unit, part))
            for part in (np.nan_to_num(x) * w, w)
        )
        return np.divide(total, weight, out=np.full_like(total, np.nan), where=weight > 0)

    def max(self, values: ArrayLike) -> Draws:
        """The largest value. No resample exceeds it, so only its interval's low end informs."""
        return np.where(self._counts[:, self._unit] > 0, np.asarray(values), -np.inf).max(axis=1)

    def over_repeats(self, repeats: Sequence[Draws]) -> Draws:
        """The mean of several random controls, with the luck of drawing them in its interval.

        There are too few controls to resample, so that luck is added as noise, scaled so that it
        alone would give Student's t interval.
        """
        stacked, n = np.stack(repeats), len(repeats)
        mean = stacked.mean(axis=0)
        if n > 1:
            error = stacked[:, 0].std(ddof=1) / math.sqrt(n)
            scale = (
                error * stats.t.ppf(0.025, n - 1) / max(self._reach, -3.3)
            )  # 2,000 draws end there
            mean[1:] += scale * self._rng.standard_normal(RESAMPLES)
        return mean

    @property
    def _reach(self) -> float:
        """The lower percentile, in standard deviations of a normal distribution."""
        n = max(self._units, 2)
        return float(math.sqrt(n / (n - 1)) * stats.t.ppf(0.025, n - 1))

    def estimate(self, draws: Draws) -> Estimate:
        """The value and its percentile interval.

        Plain percentiles cover too little with few clusters, so they are widened as Student's t
        widens a normal interval (Hesterberg's expanded percentile interval).
        """
        if np.isnan(draws[0]):
            return Estimate(math.nan, math.nan, math.nan, len(self._unit))
        tail = stats.norm.cdf(self._reach)
        low, high = np.nanquantile(draws[1:], [tail, 1 - tail])
        value = float(draws[0])
        return Estimate(value, min(float(low), value), max(float(high), value), len(self._unit))


def estimate(values: ArrayLike, clusters: ArrayLike) -> Estimate:
    """The mean of one value per item. For a paired difference, pass `after - before`."""
    bootstrap = Bootstrap(clusters)
    return bootstrap.estimate(bootstrap.mean(values))


def correlation(a: ArrayLike, b: ArrayLike) -> Estimate:
    """Pearson's correlation, resampling the pairs of values."""
    x, y = np.asarray(a), np.asarray(b)
    bootstrap = Bootstrap(np.arange(len(x)))

    def covariance(u: np.ndarray, v: np.ndarray) -> Draws:
        return bootstrap.mean(u * v) - bootstrap.mean(u) * bootstrap.mean(v)

    spread = np.sqrt(covariance(x, x) * covariance(y, y))
    return bootstrap.estimate(covariance(x, y) / np.maximum(spread, 1e-300))  # 0 for a constant


def tidy(estimates: Mapping[Any, Estimate], *names: str) -> pd.DataFrame:
    """One row per estimate: its key in the columns `names`, then value, low, high and n."""
    return pd.DataFrame(
        dict(zip(names, key if isinstance(key, tuple) else (key,), strict=True)) | asdict(value)
        for key, value in estimates.items()
    )


def nested(estimates: Mapping[Any, Estimate]) -> dict[str, Any]:
    """Estimates that are keyed by tuples, as dictionaries within dictionaries."""
    outer: dict[str, Any] = {}
    for (*path, last), found in estimates.items():
        inner = outer
        for key in path:
            inner = inner.setdefault(key, {})
        inner[last] = found
    return outer


def as_json(report: Mapping[str, Any]) -> str:
    """JSON in which an estimate is its value, low and high, or null where it is undefined."""

    def interval(estimate: Estimate) -> dict[str, float] | None:
        ends = {"value": estimate.value, "low": estimate.low, "high": estimate.high}
        return None if math.isnan(estimate.value) else ends

    return json.dumps(report, indent=1, default=interval)
