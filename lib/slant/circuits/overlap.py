"""How many edges or nodes two tasks' circuits share, beside a ceiling and a floor."""

from collections.abc import Mapping

import numpy as np
from jaxtyping import Float

from slant.circuits.circuit import Circuit
from slant.circuits.graph import Graph
from slant.values.edges import Edge
from slant.values.folds import FoldScores, across_halves, jackknife
from slant.values.stats import Estimate

SHUFFLES = 8


def overlap(
    graph: Graph, a: FoldScores[Edge], b: FoldScores[Edge] | None, size: int, of: str = "edges"
) -> Float[np.ndarray, " replicate"]:
    """The Jaccard overlap of circuits from half of `a` and the other half of `b`, for `jackknife`.

    Both are the top `size` edges, pruned, since circuits of unequal size cannot overlap fully.
    With `b` the same as `a` this is the ceiling. With None it is the floor: `a` against itself
    with its heads shuffled, averaged over `SHUFFLES` draws.
    """

    def alike(first: np.ndarray, second: np.ndarray) -> float:
        ours, theirs = (Circuit.top(graph, values, size) for values in (first, second))
        others = [theirs] if b else map(theirs.shuffled, range(SHUFFLES))
        return float(np.mean([ours.jaccard(other, of) for other in others]))

    return across_halves(a, b or a, alike)


def overlaps(
    graph: Graph,
    ours: FoldScores[Edge],
    others: Mapping[str, FoldScores[Edge]],
    size: int,
    of: str = "edges",
) -> dict[str, Estimate]:
    """With the ceiling, with a factual twin and an unrelated task (the `others`), and the floor."""
    every = {"its other half": ours, **others, "random heads": None}
    found = {name: overlap(graph, ours, other, size, of) for name, other in every.items()}
    estimates = {name: jackknife(replicates, ours.counts) for name, replicates in found.items()}
    if len(set(map(len, found.values()))) == 1:  # the same folds, so that differences are paired
        ceiling, twin, unrelated, _ = found.values()
        leads = {
            "factual beyond unrelated": twin - unrelated,
            "ceiling beyond factual": ceiling - twin,
        }
        estimates |= {name: jackknife(lead, ours.counts, (-1, 1)) for name, lead in leads.items()}
    return estimates
