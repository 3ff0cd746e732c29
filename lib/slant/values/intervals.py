"""From a statistic's draws to the ends of its interval, however few or uneven the clusters."""

import math
from itertools import accumulate, pairwise
from typing import TypeAlias

import numpy as np
from jaxtyping import Float, UInt8
from scipy import special

TAIL = 0.025  # what a 95% interval leaves out at each end
RESAMPLES = 2000
FEWEST = 3  # clusters, for any interval
MOST_RANKED = 300  # clusters, for a pseudomedian
MANY = 15  # clusters of equal weight, for the bootstrap's percentiles to be trusted
MAX_SKEW = 0.15  # of the statistic over samples, for the same
MAX_BEND = 0.15  # the part of its spread that is not a sum over clusters, for the same

TESTS = 4.0 ** np.arange(9)
FREEDOMS = np.r_[2:10:0.25, 10:30, 30:100:10, 100, 1000]
SIGNS = 32  # enough random signs that two sets of controls' luck does not cancel

# Draws are the statistic on the data as they are, and then these blocks. They all go through the
# caller's arithmetic, and so tell what a difference or a ratio rests on.
_SIZES = (
    RESAMPLES,  # on each resample of the clusters
    RESAMPLES,  # with other luck in the random controls
    len(TESTS) * SIGNS,  # the same, as far out as each number of TESTS must allow for
    2 * len(TESTS),  # with every share at its lower limits, then at its upper ones
    2,  # with every share at 0, and at 1. This block and the last are NaN for any other mean
    len(FREEDOMS),  # NaN past the degrees of freedom of any mean that went in
)  # and last, without each cluster in turn
RESAMPLED, LUCK, RARE_LUCK, SHARES, RANGE, FREE, LEFT_OUT = (
    slice(*ends) for ends in pairwise([*accumulate(_SIZES, initial=1), None])
)
SHARED_SIZE = 1 + sum(_SIZES)  # of all but the last block, whose size is the number of clusters
_Draws: TypeAlias = Float[np.ndarray, " draw"]
_ByCluster: TypeAlias = Float[np.ndarray, " cluster"]


def too_few(count: int, of: str = "cluster") -> str:
    """The reason for which an interval is withheld."""
    return f"only {count} {of}{'s' * (count != 1)}"


def student(freedom: float, tests: float | np.ndarray = 1) -> np.ndarray:
    """Standard errors to each side, so that `tests` intervals all hold 95 times in 100."""
    return np.asarray(-special.stdtrit(freedom, TAIL / tests))


def freedom(weights: _ByCluster) -> float:
    """The degrees of freedom in a mean of clusters, by Kish's count. 0 where there are too few."""
    if np.count_nonzero(weights) < FEWEST:
        return 0
    return max(weights.sum() ** 2 / np.square(weights).sum(), FEWEST) - 1


def skew(pulls: _ByCluster) -> float:
    """The skewness of a statistic over samples, from how far each cluster pulls it."""
    return float(np.sum(pulls**3) / np.sum(pulls**2) ** 1.5) if pulls.any() else 0.0


def reaches(pulls: _ByCluster, freedom: float, tests: int = 1) -> Float[np.ndarray, " 2"]:
    """How far a jackknife interval reaches below and above the value.

    A cluster's pull is the value less the value without it. Their root sum of squares is never too
    small on average, however uneven the clusters. Each side is then lengthened by Edgeworth's
    correction for skew. A few clusters mostly miss a long tail, so the correction is for three
    times the skew that they show, and more for the fewest. Those amounts were set by simulation.
    """
    t, lean = float(student(freedom, tests)), skew(pulls)
    assumed = np.clip([-3 * lean, 3 * lean], 0, 0.9) + 1 / freedom**2
    held = min(t, float(student(FEWEST - 1)))  # the expansion fails further out
    return np.linalg.norm(pulls) * t * (1 + assumed * (2 * held**2 + 1) / (6 * held))


def percentile_reach(clusters: int) -> float:
    """The percentiles to take, in standard deviations of a normal distribution.

    Plain ones cover too little, so they are widened as Student's t widens a normal interval
    (Hesterberg's expanded percentile interval).
    """
    n = max(clusters, MANY)
    return math.sqrt(n / (n - 1)) * float(student(n - 1))


def is_regular(
    draws: _Draws, pulls: _ByCluster, freedom: float, counts: UInt8[np.ndarray, "resample cluster"]
) -> bool:
    """Whether the statistic is near to a sum of many like terms. Only then do percentiles cover."""
    moved = draws[RESAMPLED] - draws[0]
    if freedom < MANY - 1 or not pulls.any() or not np.isfinite(moved).all():
        return False
    bend = moved - np.einsum("du,u->d", counts, pulls)
    return abs(skew(pulls)) < MAX_SKEW and bool(bend.std() < MAX_BEND * moved.std())


def percentiles(draws: _Draws) -> Float[np.ndarray, " 2"]:
    tail = special.ndtr(-percentile_reach(len(draws[LEFT_OUT])))
    return np.quantile(draws[RESAMPLED] + (draws[LUCK] - draws[0]), [tail, 1 - tail])


def jackknifed(draws: _Draws, pulls: _ByCluster, freedom: float, tests: int) -> list[float]:
    """Points that a small-sample interval must hold."""

    def at_level(ladder: Float[np.ndarray, " level"]) -> float:
        return float(np.interp(math.log(tests), np.log(TESTS), ladder))

    value = draws[0]
    luck = np.square(draws[RARE_LUCK] - value).reshape(len(TESTS), SIGNS).mean(axis=1)
    below, above = np.hypot(reaches(pulls, freedom, tests), at_level(np.sqrt(luck)))
    # A distance or a best-of-several is too large on average, and as much again on resamples.
    bias = np.nanmedian(draws[RESAMPLED]) - value
    ends = [value - below - max(bias, 0), value + above - min(bias, 0)]
    if possible(draws) or not pulls.any():
        ends.extend(filter(math.isfinite, map(at_level, draws[SHARES].reshape(2, -1))))
    return ends


def possible(draws: _Draws) -> tuple[float, float] | None:
    """The range of a share, or of a mean of shares, on whatever scale it has been put."""
    least, most = np.sort(draws[RANGE])
    if not np.isfinite([least, most]).all() or math.isclose(least, most, abs_tol=1e-9):
        return None
    seen = np.r_[draws[0], draws[RESAMPLED], draws[SHARES]]
    return None if ((seen < least - 1e-9) | (seen > most + 1e-9)).any() else (least, most)


def share_limits(
    shares: _ByCluster, weights: _ByCluster, sizes: _ByCluster
) -> Float[np.ndarray, "2 level"]:
    """Clopper and Pearson's limits, on as many independent items as the clusters are worth.

    Items are taken to be as alike as their clusters allow, until some within a cluster differ. So
    where all items agree, each cluster counts as one.
    """
    weights = weights / weights.sum()
    share = float(np.clip(weights @ shares, 0, 1))
    within = np.sum(sizes**2 * shares * (1 - shares) / np.maximum(sizes - 1, 1), where=sizes > 1)
    pooled = np.average(shares, weights=sizes)
    alike = max(1 - within / (np.sum(sizes, where=sizes > 1) * pooled * (1 - pooled) + 1), 0)
    count = 1 / np.sum(weights**2 * (alike + (1 - alike) / sizes))
    ends = [
        special.betaincinv(count * x, count * (1 - x) + 1, TAIL / TESTS) if x else 0 * TESTS
        for x in (share, 1 - share)
    ]
    return np.array([ends[0], 1 - ends[1]])


def pseudomedian(
    values: Float[np.ndarray, " cluster"], tests: int = 1
) -> tuple[float, float, float] | None:
    """Hodges and Lehmann's estimate, between the limits that Wilcoxon's signed ranks give it.

    None where the values are too few for limits, or so many that no one of them sways their mean.
    """
    n = len(values)
    spread = -special.ndtri(TAIL / tests) * np.sqrt(n * (n + 1) * (2 * n + 1) / 24)
    if n > MOST_RANKED or (outside := int(np.floor(n * (n + 1) / 4 - spread - 0.5))) < 0:
        return None
    means = np.sort(np.add.outer(values, values)[np.triu_indices(n)]) / 2
    return float(means[outside]), float(np.median(means)), float(means[-1 - outside])
