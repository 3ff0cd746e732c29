"""How many edges or nodes two tasks' circuits share, beside a ceiling and a floor."""

import numpy as np
from jaxtyping import Float

from slant.circuits.circuit import Circuit
from slant.circuits.graph import Graph
from slant.values.edges import Edge
from slant.values.folds import FoldScores, across_halves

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
