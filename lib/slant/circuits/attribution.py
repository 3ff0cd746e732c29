"""Edge scores: EAP-IG, plain EAP, and exact patching."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from slant.circuits.first_order import first_order
from slant.circuits.graph import Graph
from slant.circuits.paired import Runs
from slant.circuits.patching import each_alone
from slant.errors import SlantError, check_choice
from slant.model.lens import Model
from slant.model.pairing import check_pairs
from slant.progress import progress
from slant.run.fast import Network, check_steps, differentiating
from slant.run.memory import within_memory
from slant.storage.cache import Entry, cached
from slant.values.edges import Edge
from slant.values.folds import FOLDS, FoldScores
from slant.values.pairs import Pair, Pairs
from slant.values.scores import Scores

METHODS = {"eap-ig": "EAP-IG", "eap": "EAP", "exact": "exact patching"}
TOKEN_BUDGET = 80  # tail tokens in a batch; five steps of them make one backward pass
PAIRS_CACHED_TOGETHER = 256


def edge_scores(
    model: Model,
    pairs: Any,
    method: str = "eap-ig",
    *,
    steps: int = 5,
    first_step: int = 0,
    edges: Iterable[Edge | str] | None = None,
) -> Scores[Edge]:
    """How much of the clean metric each edge carries, averaged over `pairs`.

    "exact" patches each edge alone from the corrupted run, which takes a forward pass for each:
    give it the few `edges` that you want. "eap" estimates that from one gradient, and misses
    edges whose effect has saturated. "eap-ig" averages the gradient over inputs k/`steps` of the
    way from corrupted to clean, for `steps` values of k that begin at `first_step`.
    """
    found = fold_scores(model, pairs, method, steps=steps, first_step=first_step, edges=edges)
    return found.scores()


@differentiating()
def fold_scores(
    model: Model,
    pairs: Any,
    method: str = "eap-ig",
    *,
    steps: int = 5,
    first_step: int = 0,
    edges: Iterable[Edge | str] | None = None,
) -> FoldScores[Edge]:
    """`edge_scores`, before the folds are averaged."""
    check_choice("method", method, METHODS)
    check_steps(steps)
    if first_step not in (0, 1):
        raise SlantError(f"first_step is {first_step!r}. Give 0, or 1 for the paper's formula.")
    network, graph = Network(model), Graph.of(model.cfg)
    check_pairs(model, pairs)
    chosen = graph.edges if edges is None else _as_edges(edges)
    columns: Any = slice(None)
    if edges is not None:
        columns = [int(graph.possible[:row].sum()) + at for row, at in map(graph.place, chosen)]

    score: Callable[[Runs], Tensor]
    if method == "exact":
        settings: Any = None if edges is None else columns
        score, columns = partial(each_alone, graph=graph, edges=chosen), slice(None)
    else:
        settings = [1.0] if method == "eap" else [(first_step + k) / steps for k in range(steps)]
        score = partial(first_order, alphas=settings)
    found = _over_pairs(network, pairs, score, (method, settings))
    totals, counts = found["totals"].numpy()[:, columns], np.bincount(pairs.folds, minlength=FOLDS)
    error = None
    if method != "exact" and edges is None and (gap := float(found["gap"])):
        # Everything passes through the input's edges, so theirs should sum to the gap.
        error = float(abs(totals[:, graph.possible.nonzero()[1] == 0].sum() / gap - 1))
    return FoldScores(METHODS[method], chosen, totals, counts, error)


def _as_edges(given: Iterable[Edge | str] | Edge) -> list[Edge]:
    several = [given] if isinstance(given, str) or not isinstance(given, Iterable) else given
    if edges := [Edge(str(edge)) for edge in several]:
        return edges
    raise SlantError("There are no edges to score. Give some, or leave `edges` out for all.")


def _over_pairs(network: Network, pairs: Pairs, score: Callable[[Runs], Tensor], key: Any) -> Entry:
    def compute(rows: Sequence[Pair], folds: list[int], budget: int) -> Entry:
        totals, gap = torch.zeros(()), torch.zeros(())
        for batch in progress(network.batches([r.span for r in rows], budget), "Scoring edges"):
            runs = Runs(network, rows, batch)
            into = torch.eye(FOLDS, device=network.device)[:, [folds[i] for i in batch.members]]
            totals = totals + into @ score(runs)
            gap = gap + (runs.metric(runs.clean.final) - runs.metric(runs.corrupted.final)).sum()
        if not totals.isfinite().all():
            raise SlantError("The model's scores are not finite. Load it with dtype='float32'.")
        return {"totals": totals, "gap": gap}

    summed: Entry = {}
    folds = pairs.folds.tolist()
    for start in progress(range(0, len(pairs), PAIRS_CACHED_TOGETHER), "Scoring edges"):
        some = slice(start, start + PAIRS_CACHED_TOGETHER)
        work = pairs.rows[some], folds[some]
        fitting = partial(within_memory, partial(compute, *work), TOKEN_BUDGET)
        entry = cached("edge-scores-1", (network.key, key, work), fitting)
        summed = {name: summed.get(name, 0) + value.double() for name, value in entry.items()}
    return summed
