"""Activation × gradient: what zeroing each head or neuron would take from a metric, roughly.

It is a first-order estimate, from one backward pass. Ablate what it finds before believing it.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from slant.errors import check_choice
from slant.model.lens import Model, differentiating, on
from slant.model.masking import blanks
from slant.model.pairing import check_pairs
from slant.progress import progress
from slant.run.answers import ask
from slant.run.entry import longest_of, runner_for
from slant.run.interface import Runner, Taps, within_memory
from slant.run.packing import Batch
from slant.run.scoring import token_log_probs
from slant.storage.cache import Entry
from slant.values.folds import FOLDS, FoldScores
from slant.values.metrics import as_metric
from slant.values.pairs import Pair
from slant.values.scores import Scores
from slant.values.sites import Head, Neuron, Site
from slant.values.spans import Span

NAME = "activation × gradient"
KINDS = {"heads": Head, "neurons": Neuron}
TOKEN_BUDGET = 256


def gradient_scores(
    model: Model, pairs: Any, sites: str = "heads", *, metric: Any = "logit-difference"
) -> Scores[Site]:
    """The scores of all "heads" or "neurons" on the clean prompts, at all positions."""
    check_choice("kind of site", sites, KINDS)
    check_pairs(model, pairs)
    (metric := as_metric(metric)).check_slope()
    runner, every = runner_for(model, pairs.longest), KINDS[sites].every(model.cfg)

    def summed(rows: dict[int, Pair], budget: int) -> Entry:
        batches = ask(runner, metric, rows, lambda pair: 0, budget)
        return _sum([_gradients(runner, partial(x.run, x.clean)) for x in batches])

    totals = np.zeros((FOLDS, len(every)))
    with differentiating(model):
        for fold in progress(set(pairs.folds), "Taking gradients"):
            rows = {n: row for n, row in enumerate(pairs.rows) if pairs.folds[n] == fold}
            fitting = partial(within_memory, partial(summed, rows), TOKEN_BUDGET)
            method = "pair-gradients" if metric.cacheable else None
            entry = runner.cached(method, (metric.name, list(rows.values())), fitting)
            totals[fold] = entry[sites].flatten()
    counts = np.bincount(pairs.folds, minlength=FOLDS)
    return FoldScores(NAME, every, totals, counts).on_data(on(model, pairs))


def attribute(
    model: Model, spans: Sequence[Span], weights: Sequence[float]
) -> tuple[Scores[Site], Scores[Site]]:
    """The heads' and the neurons' scores for the metric Σ weight × log p(span)."""
    runner, (spans, owners) = runner_for(model, longest_of(model, spans)), blanks(model, spans)
    weights = [weights[owner] for owner in owners]

    def weighted(batch: Batch, taps: Taps) -> Tensor:
        rows = zip(batch.paths, token_log_probs(runner, batch, spans, taps), strict=True)
        return torch.stack([weights[number] * row.sum() for number, row in rows])

    def of(batch: Batch) -> Entry:
        inputs = [(spans[number], weights[number]) for number in batch.paths]
        compute = partial(_gradients, runner, partial(weighted, batch))
        return runner.cached("gradients", inputs, compute)

    def summed(budget: int) -> Entry:
        batches = runner.batches(spans, budget, predicting=True, tapped=True)
        return _sum([of(batch) for batch in progress(batches, "Taking gradients")])

    with differentiating(model):
        totals = within_memory(summed, TOKEN_BUDGET)
    heads, neurons = (
        Scores[Site](totals[name].numpy(), kind, name=NAME) for name, kind in KINDS.items()
    )
    return heads, neurons


def _gradients(runner: Runner, measure: Callable[[Taps], Tensor]) -> Entry:
    """The gradient with respect to a gain of 1 on a site is its activation × gradient."""

    def scale(gain: Tensor, x: Tensor, positions: Tensor) -> Tensor:
        return (x.unflatten(2, (len(gain), -1)) * gain[:, None].to(x)).flatten(2)

    cfg = runner.model.cfg
    gains = {kind: torch.ones(kind.shape(cfg), requires_grad=True) for kind in KINDS.values()}
    taps = {
        kind.hook_at(layer): partial(scale, gain)
        for kind, table in gains.items()
        for layer, gain in enumerate(table)
    }
    found = torch.autograd.grad(measure(taps).sum(), list(gains.values()))
    return dict(zip(KINDS, found, strict=True))


def _sum(entries: Sequence[Entry]) -> Entry:
    return {name: torch.stack([x[name] for x in entries]).double().sum(0) for name in KINDS}
