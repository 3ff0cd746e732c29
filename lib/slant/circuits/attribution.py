"""Edge scores: EAP-IG, plain EAP, and exact patching."""

from collections.abc import Callable, Iterable
from functools import partial
from operator import methodcaller
from typing import Any

import numpy as np
import torch
from torch import Tensor

from slant.circuits.graph import Graph
from slant.circuits.paths import batches, edge_runner, path_for
from slant.errors import SlantError, check_choice
from slant.model.lens import Model, differentiating, on
from slant.progress import progress
from slant.run.answers import check_steps
from slant.run.interface import Runner, within_memory
from slant.storage.cache import Entry
from slant.values.edges import Edge
from slant.values.folds import FOLDS, FoldScores
from slant.values.metrics import Metric, as_metric
from slant.values.pairs import Pair, Pairs

METHODS = {"eap-ig": "EAP-IG", "eap": "EAP", "exact": "exact patching"}
TOKEN_BUDGET = 80  # tail tokens in a batch; five steps of them make one backward pass
PAIRS_CACHED_TOGETHER = 256


def edge_scores(
    model: Model,
    pairs: Any,
    method: str = "eap-ig",
    *,
    metric: Any = "logit-difference",
    steps: int = 5,
    first_step: int = 0,
    edges: Iterable[Edge | str] | None = None,
) -> FoldScores[Edge]:
    """How much of the clean metric each edge carries, averaged over `pairs`.

    "exact" patches each edge alone from the corrupted run, which takes a forward pass for each:
    give it the few `edges` that you want. "eap" estimates that from one gradient, and misses
    edges whose effect has saturated. "eap-ig" averages the gradient over inputs k/`steps` of the
    way from corrupted to clean, for `steps` values of k that begin at `first_step`.
    """
    check_choice("method", method, METHODS)
    check_steps(steps)
    if first_step not in (0, 1):
        raise SlantError(f"first_step is {first_step!r}. Give 0, or 1 for the paper's formula.")
    metric = as_metric(metric)
    if method == "eap" or (method, steps, first_step) == ("eap-ig", 1, 1):
        metric.check_slope()
    runner, graph = edge_runner(model, pairs), Graph.of(model.cfg)
    chosen = graph.edges if edges is None else _as_edges(edges)
    columns: Any = slice(None)
    if edges is not None:
        columns = [int(graph.possible[:row].sum()) + at for row, at in map(graph.place, chosen)]

    if method == "exact":
        settings: Any = None if edges is None else columns
        score, columns = methodcaller("each_alone", chosen), slice(None)
    else:
        settings = [1.0] if method == "eap" else [(first_step + k) / steps for k in range(steps)]
        score = methodcaller("first_order", settings)
    with differentiating(model):
        found = _over_pairs(runner, metric, pairs, score, (method, settings))
    totals, counts = found["totals"].numpy()[:, columns], np.bincount(pairs.folds, minlength=FOLDS)
    error = None
    if method != "exact" and edges is None and (gap := float(found["gap"])):
        # Everything passes through the input's edges, so theirs should sum to the gap.
        error = float(abs(totals[:, graph.possible.nonzero()[1] == 0].sum() / gap - 1))
    return FoldScores(METHODS[method], chosen, totals, counts, error).on_data(on(model, pairs))


def _as_edges(given: Iterable[Edge | str] | Edge) -> list[Edge]:
    several = [given] if isinstance(given, str) or not isinstance(given, Iterable) else given
    if edges := [Edge(str(edge)) for edge in several]:
        return edges
    raise SlantError("There are no edges to score. Give some, or leave `edges` out for all.")


def _over_pairs(
    runner: Runner, metric: Metric, pairs: Pairs, score: Callable[[Any], Tensor], settings: Any
) -> Entry:
    def compute(rows: dict[int, Pair], budget: int) -> Entry:
        totals, gap = torch.zeros(()), torch.zeros(())
        for asked in progress(list(batches(runner, metric, rows, budget)), "Scoring edges"):
            path = path_for(asked)
            into = torch.eye(FOLDS, device=runner.device)[:, pairs.folds[asked.members]]
            totals = totals + into @ score(path)
            gap = gap - path.metrics().diff(dim=0).sum()
        if not totals.isfinite().all():
            raise SlantError("The model's scores are not finite. Load it with dtype='float32'.")
        return {"totals": totals, "gap": gap}

    summed: Entry = {}
    method = "edge-scores" if metric.cacheable else None
    for rows in progress(pairs.in_parts(PAIRS_CACHED_TOGETHER), "Scoring edges"):
        inputs = metric.name, settings, list(rows.values()), pairs.folds[list(rows)]
        fitting = partial(within_memory, partial(compute, rows), TOKEN_BUDGET)
        entry = runner.cached(method, inputs, fitting)
        summed = {
            name: summed.get(name, 0) + value.detach().cpu().double()
            for name, value in entry.items()
        }
    return summed
