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
from numbers import Integral, Real
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from jaxtyping import Float
from numpy.typing import ArrayLike
from scipy import linalg

from slant.errors import SlantError
from slant.values import intervals
from slant.values.intervals import (
    FEWEST,
    FREE,
    FREEDOMS,
    LEFT_OUT,
    RANGE,
    RESAMPLED,
    RESAMPLES,
    SHARES,
)

ROUNDING = 1e-12  # anything smaller is what floating point leaves of zero

# Entry 0 is the statistic on the data as they are. The others are its values on variations of the
# data, and go through the same arithmetic. Some are NaN, and must stay so: use no `np.nanmean`.
Draws: TypeAlias = Float[np.ndarray, " draw"]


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
        value, low, high = (float(rising(x)) + 0.0 for x in (self.value, self.low, self.high))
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
        for rows in np.array_split(self._counts, 1 + min(units, RESAMPLES) // 50):  # for memory
            picks = self._rng.integers(units, size=rows.shape) + units * np.c_[: len(rows)]
            rows[:] = np.bincount(picks.ravel(), minlength=rows.size).reshape(rows.shape)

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
        draws[FREE][intervals.freedom(weight) + 1e-9 < FREEDOMS] = np.nan
        draws[SHARES] = draws[RANGE] = np.nan
        if is_share and (used := weight > 0).any():
            sizes = np.bincount(self._unit, w > 0)[used]
            shares = total[used] / weight[used]
            draws[SHARES] = intervals.share_limits(shares, weight[used], sizes).ravel()
            draws[RANGE] = 0, 1
        return draws

    def _sums(self, by_cluster: Float[np.ndarray, " cluster"]) -> Draws:
        sums = np.full(intervals.SHARED_SIZE + self._units, by_cluster.sum())
        sums[RESAMPLED] = np.einsum("du,u->d", self._counts, by_cluster)
        sums[LEFT_OUT] -= by_cluster
        return sums

    def over_repeats(self, repeats: Sequence[Draws]) -> Draws:
        """The mean of several random controls, with the luck of drawing them in its interval.

        There are too few controls to resample, so that luck is added as noise, scaled so that it
        alone would give Student's t interval.
        """
        stacked, n = np.stack(repeats), len(repeats)
        mean = stacked.mean(axis=0)
        if n > 1:
            error = stacked[:, 0].std(ddof=1) / math.sqrt(n)
            reach = error * intervals.student(n - 1, intervals.TESTS)
            scale = reach[0] / intervals.percentile_reach(self._units)
            mean[intervals.LUCK] += scale * self._rng.standard_normal(RESAMPLES)
            signs = self._rare_rng.choice([-1, 1], intervals.SIGNS)
            mean[intervals.RARE_LUCK] += np.outer(reach, signs).ravel()
        return mean

    def with_luck(self, draws: Draws, effects: Float[np.ndarray, " control"]) -> Draws:
        """As `over_repeats`, for up to 32 controls that every arm shares, given each one's effect.

        The noise is linear in the effects, so what two arms have in common cancels between them.
        """
        lucky, n = draws.copy(), len(effects)
        if n > 1:
            errors = (effects - effects.mean()) / math.sqrt(n * (n - 1))
            reach = intervals.student(n - 1, intervals.TESTS)
            noise = np.random.default_rng(n).standard_normal((RESAMPLES, n)) @ errors
            lucky[intervals.LUCK] += reach[0] / intervals.percentile_reach(self._units) * noise
            signed = linalg.hadamard(intervals.SIGNS)[:, :n] @ errors
            lucky[intervals.RARE_LUCK] += np.outer(reach, signed).ravel()
        return lucky

    def estimate(self, draws: Draws, tests: int = 1) -> Estimate:
        """The value and its interval. Of `tests` such intervals, all hold 95 times in 100."""
        value, n = _cleaned(draws[0]), len(self._unit)
        if not math.isfinite(value):
            return Estimate.without_interval(math.nan, n, "no items, or nothing clear to divide by")
        if self._units < FEWEST:
            return Estimate.without_interval(value, n, intervals.too_few(self._units))
        freedom, pulls = FREEDOMS[np.isfinite(draws[FREE])].max(initial=0), value - draws[LEFT_OUT]
        if not freedom or not np.isfinite(pulls).all():
            return Estimate.without_interval(value, n, "too few clusters")
        pulls[np.abs(pulls) < ROUNDING * max(abs(value), 1)] = 0

        ends = [value]
        if regular := intervals.is_regular(draws, pulls, freedom, self._counts):
            ends.extend(intervals.percentiles(draws))
        if tests > 1 or not regular:
            ends.extend(intervals.jackknifed(draws, pulls, freedom, tests))
        low, high = _cleaned(np.min(ends)), _cleaned(np.max(ends))
        of_shares = np.isfinite(draws[RANGE]).all()  # which can tie by chance
        if high - low < ROUNDING and of_shares and freedom < intervals.MANY - 1:
            return Estimate.without_interval(value, n, "too few clusters, and all alike")
        found = Estimate(value, low, high, n)
        return found.within(*limits) if (limits := intervals.possible(draws)) else found

    def ratio(self, over: Draws, under: Draws, clear: bool = False) -> Estimate:
        """`over / under`. No interval is finite unless `under` is clearly not zero.

        `clear` says that it cannot be, as for a probability.
        """
        with np.errstate(divide="ignore", invalid="ignore"):
            found, base = self.estimate(over / under), self.estimate(under)
        if found.withheld or clear or base.low * base.high > 0:
            return found
        return Estimate.without_interval(found.value, found.n, "its base may be zero")


def estimate(values: Any, clusters: Any, tests: int = 1) -> Estimate:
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


def largest(values: ArrayLike) -> Estimate:
    """The largest value. A sample sets no limit on those outside it, so there is no interval."""
    x = np.asarray(values, dtype=float)
    return Estimate.without_interval(float(x.max()), len(x), "a maximum")


def correlation(a: ArrayLike, b: ArrayLike) -> Estimate:
    """Pearson's correlation, taking the pairs of values as independent."""
    x, y = np.asarray(a, dtype=float), np.asarray(b, dtype=float)
    bootstrap = Bootstrap(np.arange(len(x)))

    def covariance(u: np.ndarray, v: np.ndarray) -> Draws:
        return bootstrap.mean(u * v) - bootstrap.mean(u) * bootstrap.mean(v)

    spread = np.sqrt(np.maximum(covariance(x, x) * covariance(y, y), 0))
    r = np.divide(covariance(x, y), spread, out=0 * spread, where=spread > 0)  # 0 for a constant
    if len(x) <= FEWEST:  # any two points lie on a line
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
