"""Where a circuit's weight lies, in terms that compare across models of different sizes."""

import numpy as np

from slant.circuits.circuit import Circuit
from slant.circuits.graph import Graph
from slant.values.edges import Edge
from slant.values.folds import FoldScores, jackknife
from slant.values.sites import thirds
from slant.values.stats import Estimate

ATTENTION, DEPTH = "through attention", "mean depth"


def anatomy(circuit: Circuit) -> dict[str, float]:
    """Percentages, with each head and MLP weighted by the absolute scores of its outgoing edges.

    `ATTENTION` is the heads' share of that weight, and `DEPTH` its mean place between the input
    (0) and the logits (100). The rest are the shares of each kind of node in each third.
    """
    weighted = [(e.source, abs(score)) for e, score in circuit.scores.items() if e.source.depth]
    weights = np.array([weight for _, weight in weighted])
    shares = 100 * weights / weights.sum()
    heads = np.array([node.is_head for node, _ in weighted], dtype=bool)
    depths = np.array([node.depth - 0.5 for node, _ in weighted]) / (2 * circuit.graph.n_layers)
    found = {ATTENTION: shares @ heads, DEPTH: shares @ depths}
    for third, layers in thirds(circuit.graph.n_layers).items():
        inside = np.isin([node.layer for node, _ in weighted], layers)
        for kind, chosen in ("attention", heads), ("MLPs", ~heads):
            found[f"{kind}, {third}"] = shares @ (chosen & inside)
    return {name: float(value) for name, value in found.items()}


def anatomy_estimates(graph: Graph, folds: FoldScores[Edge], size: int) -> dict[str, Estimate]:
    """The anatomy of the top `size` edges, which are chosen again without each fold in turn."""
    used = np.flatnonzero(folds.counts)
    replicates = [
        anatomy(Circuit.top(graph, folds.mean(used[used != left_out]), size))
        for left_out in (-1, *used)
    ]
    return {
        name: jackknife(np.array([each[name] for each in replicates]), folds.counts, (0, 100))
        for name in replicates[0]
    }
