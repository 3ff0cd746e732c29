"""How far an interval must reach where clusters are few, uneven or skewed."""

import numpy as np
from jaxtyping import Float
from scipy import special

TAIL = 0.025  # what a 95% interval leaves out at each end
FEWEST = 3  # clusters, for any interval
MAX_SKEW = 0.15  # of a statistic over samples, past which percentiles cover too little


def too_few(count: int | None = None, of: str = "cluster") -> str:
    """The reason for which an interval is withheld."""
    return f"too few {of}s" if count is None else f"only {count} {of}{'s' * (count != 1)}"


def student(freedom: float, tests: float | np.ndarray = 1) -> np.ndarray:
    """Standard errors to each side, so that `tests` intervals all hold 95 times in 100."""
    return np.asarray(-special.stdtrit(freedom, TAIL / tests))


def freedom(weights: Float[np.ndarray, " cluster"]) -> float:
    """The degrees of freedom in a mean of clusters, by Kish's count. 0 where there are too few."""
    if np.count_nonzero(weights) < FEWEST:
        return 0
    return max(weights.sum() ** 2 / np.square(weights).sum(), FEWEST) - 1


def skew(pulls: Float[np.ndarray, " cluster"]) -> float:
    """The skewness of a statistic over samples, from how far each cluster pulls it."""
    return float(np.sum(pulls**3) / np.sum(pulls**2) ** 1.5) if pulls.any() else 0.0


def reaches(
    pulls: Float[np.ndarray, " cluster"], freedom: float, tests: int = 1
) -> Float[np.ndarray, " 2"]:
    """How far a jackknife interval reaches below and above the value.

    A cluster's pull is the value less the value without it. Their root sum of squares is never too
    small on average, however uneven the clusters. A few samples of a skewed quantity mostly miss
    its long tail, and show only part of the skew. So that side gets a multiple of Edgeworth's
    correction, and the other side is not shortened.
    """
    t, lean = float(student(freedom, tests)), skew(pulls)
    longer = SKEW * (2 * t**2 + 1) / 6 * np.maximum([-lean, lean], 0)
    return np.linalg.norm(pulls) * (t + longer)


SKEW = 2.0


def share_limits(
    shares: Float[np.ndarray, " cluster"],
    weights: Float[np.ndarray, " cluster"],
    sizes: Float[np.ndarray, " cluster"],
    tests: Float[np.ndarray, " level"],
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
        special.betaincinv(count * x, count * (1 - x) + 1, TAIL / tests) if x else 0 * tests
        for x in (share, 1 - share)
    ]
    return np.array([ends[0], 1 - ends[1]])
