"""Estimates, with intervals that take whole clusters as the things that were sampled.

Items about one target are alike, so resampling items would give intervals that are too narrow. A
statistic is carried as an array of `Draws`, and arithmetic on draws from one `Bootstrap` is paired:
`after - before` gives the interval of the difference.
"""

import json
import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from itertools import accumulate, pairwise
from numbers import Integral, Real
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from jaxtyping import Float
from numpy.typing import ArrayLike
from scipy import special

from slant import intervals
from slant.errors import SlantError

RESAMPLES = 2000
MIN_CLUSTERS = 10  # with fewer, the items are resampled instead
MANY = 15  # clusters of equal weight, from which the bootstrap's percentiles can be trusted
MAX_BEND = 0.15  # the part of a statistic's spread that may be other than a sum over clusters
ROUNDING = 1e-12  # anything smaller is what floating point leaves of zero

# Entry 0 is the statistic on the data as they are. The others are its values on variations of the
# data, and go through the same arithmetic. Some are NaN, and must stay so: use no `np.nanmean`.
Draws: TypeAlias = Float[np.ndarray, " draw"]

_TESTS = 4.0 ** np.arange(9)
_FREEDOMS = np.r_[2:10:0.25, 10:30, 30:100:10, 100, 1000]
_RESAMPLED, _LUCK, _RARE_LUCK, _SHARES, _RANGE, _FREE, _LEFT_OUT = (
    slice(start, stop)
    for start, stop in pairwise(
        [
            *accumulate(
                [
                    1,
                    RESAMPLES,  # on each resample of the clusters
                    RESAMPLES,  # with other luck in the random controls
                    len(_TESTS) * 32,  # the same, as far out as each of _TESTS must allow for
                    len(_TESTS) * 2,  # with every share at its lower limits, then at its upper ones
                    2,  # with every share at 0, and at 1. These two blocks are NaN for other means
                    len(_FREEDOMS),  # NaN past the degrees of freedom of any mean that went in
                ]
            ),
            None,  # and last, without each cluster in turn
        ]
    )
)


@dataclass(frozen=True, repr=False)
class Estimate:
    """A value, its 95% interval, and the number of items behind it.

    Where no sound interval exists, `withheld` says why, and `low` and `high` are NaN. Every
    comparison with NaN is false, so ask whether the evidence is there: `low > 0`, never `low <= 0`.
    """

    value: float
    low: float
    high: float
    n: int
    withheld: str | None = None

    @classmethod
    def without_interval(cls, value: float, n: int, reason: str) -> "Estimate":
        """A value alone, or NaN for one that is undefined."""
        return cls(math.nan if math.isnan(value) else value, math.nan, math.nan, n, reason)

    def map(self, rising: Callable[[float], float]) -> "Estimate":
        """The same estimate on another scale, through an increasing function such as `np.exp`."""
        if self.withheld:
            return replace(self, value=float(rising(self.value)))
        value, low, high = (float(rising(x)) for x in (self.value, self.low, self.high))
        return Estimate(value, low, high, self.n)

    def within(self, least: float, most: float) -> "Estimate":
        """The same estimate, with its interval cut to what is possible."""
        return self.map(lambda x: np.clip(x, least, most))

    def to_json(self) -> dict[str, Any]:
        """The value, low and high, with null for NaN, and the reason if they are withheld."""
        ends = {"value": self.value, "low": self.low, "high": self.high}
        reason = {"withheld": self.withheld} if self.withheld else {}
        return {name: x if math.isfinite(x) else None for name, x in ends.items()} | reason

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> "Estimate":
        """The reverse of `to_json`, once `n` has been added."""
        ends = (stored[name] for name in ("value", "low", "high"))
        value, low, high = (math.nan if x is None else x for x in ends)
        return cls(value, low, high, stored["n"], stored.get("withheld"))

    def __format__(self, spec: str) -> str:
        if math.isnan(self.value):
            return "undefined"
        if not spec:  # two decimals, or enough to show two digits of a small or large number
            size = np.nanmax(np.abs([self.value, self.low, self.high]))
            spec = ".2g" if ROUNDING < size < 0.1 or size >= 1e4 else ".2f"
        value, low, high = (number(x, spec) for x in (self.value, self.low, self.high))
        if self.withheld:
            return f"{value} [no interval: {self.withheld}]"
        return f"{value} [{low}, {high}]"

    def __repr__(self) -> str:
        return format(self)


def number(value: float, spec: str) -> str:
    """As `format`, but what rounds to zero has no minus sign."""
    text = format(_cleaned(value), spec)
    return text if re.search("[1-9a-z]", text) else format(0.0, spec)


def _cleaned(value: float) -> float:
    return 0.0 if abs(value) < ROUNDING else float(value)


class Bootstrap:
    """One fixed set of resamples of some items, given each item's cluster."""

    def __init__(self, clusters: ArrayLike, seed: int = 0) -> None:
        names, self._unit = np.unique(np.asarray(clusters), return_inverse=True)
        if not len(names):
            raise SlantError("There are no items to estimate from. Check the selection.")
        self._units = units = len(names)
        self._rng, self._rare_rng = np.random.default_rng(seed), np.random.default_rng([seed, 1])
        self._counts = np.empty((RESAMPLES, units), dtype=np.uint8)
        for row in self._counts:
            row[:] = np.bincount(self._rng.integers(units, size=units), minlength=units)

    def mean(self, values: ArrayLike, weights: ArrayLike = 1.0) -> Draws:
        """The weighted mean of one value per item. NaNs are left out. Booleans give a `share`."""
        return self._mean(values, weights, is_share=np.asarray(values).dtype == bool)

    def share(self, values: ArrayLike, weights: ArrayLike = 1.0) -> Draws:
        """The `mean` of yes (1) and no (0), or of an item's part of each, such as a half.

        Its interval stays between 0 and 1, and has a width even where all items agree.
        """
        return self._mean(values, weights, is_share=True)

    def _mean(self, values: ArrayLike, weights: ArrayLike, is_share: bool) -> Draws:
        x = np.asarray(values, dtype=float)
        w = np.where(np.isnan(x), 0.0, np.asarray(weights, dtype=float))
        total, weight = (np.bincount(self._unit, part) for part in (np.nan_to_num(x) * w, w))
        over, under = (self._sums(part) for part in (total, weight))
        draws = np.divide(over, under, out=np.full_like(over, np.nan), where=under > 0)
        draws[_FREE][intervals.freedom(weight) + 1e-9 < _FREEDOMS] = np.nan
        draws[_SHARES] = draws[_RANGE] = np.nan
        if is_share and (used := weight > 0).any():
            sizes = np.bincount(self._unit, w > 0)[used]
            shares = total[used] / weight[used]
            draws[_SHARES] = intervals.share_limits(shares, weight[used], sizes, _TESTS).ravel()
            draws[_RANGE] = 0, 1
        return draws

    def _sums(self, by_cluster: Float[np.ndarray, " cluster"]) -> Draws:
        sums = np.full(_LEFT_OUT.start + self._units, by_cluster.sum())
        sums[_RESAMPLED] = np.einsum("du,u->d", self._counts, by_cluster)
        sums[_LEFT_OUT] -= by_cluster
        return sums

    def max(self, values: ArrayLike) -> Draws:
        """The largest value. A sample cannot bound a larger one, so it gets no interval."""
        draws = np.full(_LEFT_OUT.start + self._units, np.max(np.asarray(values, dtype=float)))
        draws[_FREE] = np.nan
        return draws

    def over_repeats(self, repeats: Sequence[Draws]) -> Draws:
        """The mean of several random controls, with the luck of drawing them in its interval.

        There are too few controls to resample, so that luck is added as noise, scaled so that it
        alone would give Student's t interval.
        """
        stacked, n = np.stack(repeats), len(repeats)
        mean = stacked.mean(axis=0)
        if n > 1:
            reach = stacked[:, 0].std(ddof=1) / math.sqrt(n) * intervals.student(n - 1, _TESTS)
            mean[_LUCK] += reach[0] / self._reach * self._rng.standard_normal(RESAMPLES)
            signs = self._rare_rng.choice([-1, 1], 32)
            mean[_RARE_LUCK] += np.outer(reach, signs).ravel()
        return mean

    @staticmethod
    def resampled(draws: Float[np.ndarray, "*statistic draw"]) -> Float[np.ndarray, "..."]:
        """Only the values on the resamples, as for counting how often a rank recurs."""
        return draws[..., _RESAMPLED]

    @property
    def _reach(self) -> float:
        """The percentiles, in standard deviations of a normal distribution.

        Plain ones cover too little, so they are widened as Student's t widens a normal interval
        (Hesterberg's expanded percentile interval).
        """
        n = max(self._units, MANY)
        return math.sqrt(n / (n - 1)) * float(intervals.student(n - 1))

    def estimate(self, draws: Draws, tests: int = 1) -> Estimate:
        """The value and its interval. Of `tests` such intervals, all hold 95 times in 100."""
        value, n = _cleaned(draws[0]), len(self._unit)
        if not math.isfinite(value):
            return Estimate.without_interval(math.nan, n, "its denominator is zero")
        freedom = _FREEDOMS[np.isfinite(draws[_FREE])].max(initial=0)
        if not freedom:
            count = self._units if self._units < intervals.FEWEST else None
            return Estimate.without_interval(value, n, intervals.too_few(count))
        pulls = draws[0] - draws[_LEFT_OUT]
        if not np.isfinite(pulls).all():
            return Estimate.without_interval(value, n, "it rests on one cluster")
        pulls[np.abs(pulls) < ROUNDING * max(abs(value), 1) / self._units] = 0

        ends = [value]
        if regular := self._is_regular(draws, pulls, freedom):
            tail = special.ndtr(-self._reach)
            ends.extend(np.quantile(draws[_RESAMPLED] + draws[_LUCK] - draws[0], [tail, 1 - tail]))
        if tests > 1 or not regular:
            ends.extend(_jackknifed(draws, pulls, freedom, tests))
        low, high = _cleaned(min(ends)), _cleaned(max(ends))
        if high - low < ROUNDING and self._units < MANY and np.isfinite(draws[_RANGE]).all():
            return Estimate.without_interval(value, n, "too few clusters, and all alike")
        return Estimate(value, low, high, n).within(*_range(draws) or (-math.inf, math.inf))

    def _is_regular(
        self, draws: Draws, pulls: Float[np.ndarray, " cluster"], freedom: float
    ) -> bool:
        """Whether it is near to a sum of many like terms. Only then do percentiles cover."""
        if freedom < MANY - 1 or not pulls.any() or abs(intervals.skew(pulls)) > intervals.MAX_SKEW:
            return False
        moved = draws[_RESAMPLED] - draws[0]
        bend = moved - (np.einsum("du,u->d", self._counts, pulls) - pulls.sum())
        return bool(np.isfinite(moved).all() and bend.std() < MAX_BEND * moved.std())


def _jackknifed(
    draws: Draws, pulls: Float[np.ndarray, " cluster"], freedom: float, tests: int
) -> list[float]:
    """Points that the interval must hold."""

    def at_level(ladder: Float[np.ndarray, " level"]) -> float:
        return float(np.interp(math.log(tests), np.log(_TESTS), ladder))

    value = draws[0]
    luck = np.square(draws[_RARE_LUCK] - value).reshape(len(_TESTS), -1).mean(axis=1)
    below, above = np.hypot(intervals.reaches(pulls, freedom, tests), at_level(np.sqrt(luck)))
    # A distance or a best-of-several is too large on average, and as much again on resamples.
    bias = np.nanmedian(draws[_RESAMPLED]) - value
    ends = [value - below - max(bias, 0), value + above - min(bias, 0)]
    if _range(draws) or not pulls.any():
        ends.extend(map(at_level, draws[_SHARES].reshape(2, -1)))
    return [end for end in ends if math.isfinite(end)]


def _range(draws: Draws) -> tuple[float, float] | None:
    """What is possible, for a share or a mean of shares, on whatever scale."""
    least, most = np.sort(draws[_RANGE])
    seen = np.r_[draws[0], draws[_RESAMPLED], draws[_SHARES]]
    outside = (seen < least - 1e-9) | (seen > most + 1e-9)
    return (least, most) if most - least > 1e-9 and not outside.any() else None


def estimate(values: ArrayLike, clusters: ArrayLike, tests: int = 1) -> Estimate:
    """The mean of one value per item, with a 95% interval that allows for the items' clusters.

    `clusters` has a label for each item, such as its target. For a paired difference, pass
    `after - before`. Items whose value is NaN are left out. Booleans, and values that are all 0 or
    1 (or all 0 or 100), are a share. With `tests=k`, k such intervals all hold 95 times in 100.
    With under three clusters the interval is withheld, and the result's `withheld` says so.
    """
    x, labels = _checked(values, clusters)
    if isinstance(tests, bool) or not isinstance(tests, Integral) or tests < 1:
        raise SlantError(f"tests is {tests!r}. Give the number of intervals compared: 1 or more.")
    bootstrap = Bootstrap(labels)
    for scale in 1, 100:
        if np.isin(x, (0, scale)).all():
            return bootstrap.estimate(scale * bootstrap.mean(x > 0), tests)
        if np.isin(x, (-scale, 0, scale)).all():
            change = bootstrap.mean(x > 0) - bootstrap.mean(x < 0)
            return bootstrap.estimate(scale * change, tests).within(-scale, scale)
    return bootstrap.estimate(bootstrap.mean(x), tests)


def _checked(values: Any, clusters: Any) -> tuple[np.ndarray, np.ndarray]:
    """The values that are not missing, and a number for the cluster of each."""
    given, labels = _column("values", values), _column("clusters", clusters)
    if len(given) != len(labels):
        raise SlantError(
            f"There are {len(given)} values and {len(labels)} cluster labels. Give one label for "
            "each value, or range(len(values)) if the items are independent."
        )
    if labels.isna().any():
        raise SlantError(f"The cluster at index {labels.isna().idxmax()} is missing. Label it.")
    for i, each in given.dropna().items():
        if not isinstance(each, Real) or math.isinf(each):
            raise SlantError(
                f"The value at index {i} is {each!r:.40}. Give one finite number or boolean for "
                "each item, or NaN to leave it out."
            )
    kept = given.notna()
    return given[kept].to_numpy(float), pd.factorize(labels[kept], sort=True)[0]


def _column(name: str, given: Any) -> pd.Series:
    def plain(x: Any) -> Any:  # tensors, arrays and their scalars
        return x.tolist() if hasattr(x, "tolist") else x

    if not pd.api.types.is_list_like(plain(given), allow_sets=False) or isinstance(
        given, Mapping | pd.DataFrame
    ):
        raise SlantError(
            f"{name} is a {type(given).__name__}. Give a list, array, tensor or Series, with one "
            "entry for each item."
        )
    rows = map(plain, plain(given))
    return pd.Series([tuple(row) if isinstance(row, list) else row for row in rows], dtype=object)


def correlation(a: ArrayLike, b: ArrayLike) -> Estimate:
    """Pearson's correlation, taking the pairs of values as independent."""
    x, y = np.asarray(a, dtype=float), np.asarray(b, dtype=float)
    bootstrap = Bootstrap(np.arange(len(x)))

    def covariance(u: np.ndarray, v: np.ndarray) -> Draws:
        return bootstrap.mean(u * v) - bootstrap.mean(u) * bootstrap.mean(v)

    spread = np.sqrt(np.maximum(covariance(x, x) * covariance(y, y), 0))
    r = np.divide(covariance(x, y), spread, out=0 * spread, where=spread > 0)  # 0 for a constant
    if len(x) <= intervals.FEWEST:  # any two points lie on a line
        return Estimate.without_interval(float(r[0]), len(x), intervals.too_few(len(x), "pair"))
    return bootstrap.estimate(np.arctanh(np.clip(r, ROUNDING - 1, 1 - ROUNDING))).map(np.tanh)


def tidy(estimates: Mapping[Any, Estimate], *names: str) -> pd.DataFrame:
    """One row per estimate: its key in the columns `names`, then value, low, high and n.

    If any interval is withheld, a last column has the reasons.
    """
    table = pd.DataFrame(
        dict(zip(names, key if isinstance(key, tuple) else (key,), strict=True)) | asdict(value)
        for key, value in estimates.items()
    )
    withheld = any(each.withheld for each in estimates.values())
    return table if withheld or table.empty else table.drop(columns="withheld")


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
    """JSON in which an estimate is as in `Estimate.to_json`, or null where it is undefined."""
    return json.dumps(
        report, indent=1, default=lambda each: None if math.isnan(each.value) else each.to_json()
    )
