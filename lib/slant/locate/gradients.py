"""Activation × gradient: what zeroing each head or neuron would take from a metric, roughly."""

from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from slant.edits import active_edits
from slant.model.lens import Model, hooked
from slant.model.state import fingerprint, structure
from slant.progress import progress
from slant.run.differentiable import Reading, frozen_weights, readings
from slant.run.memory import within_memory
from slant.storage.cache import Entry, cached
from slant.values.scores import Scores
from slant.values.sites import Head, Neuron, Site
from slant.values.spans import Span

NAME = "activation × gradient"
TOKEN_BUDGET = 256


def attribute(
    model: Model, spans: Sequence[Span], weights: Sequence[float]
) -> tuple[Scores[Site], Scores[Site]]:
    """The heads' and the neurons' scores for the metric Σ weight × log p(span), at all positions.

    It is a first-order estimate, from one backward pass. Ablate what it finds before believing it.
    """
    edits = active_edits(model)
    state = fingerprint(model), structure(model), edits

    def summed(budget: int) -> Entry:
        totals: Entry = {}
        for reading in progress(readings(model, spans, budget), "Taking gradients"):
            own = [weights[number] for number in reading.spans]
            compute = partial(_one_batch, model, reading, own)
            key = state, reading, own
            found = compute() if edits is None else cached("gradients-1", key, compute)
            totals = {name: totals.get(name, 0) + value.double() for name, value in found.items()}
        return totals

    totals = within_memory(summed, TOKEN_BUDGET)
    heads, neurons = (
        Scores(NAME, kind.every(model.cfg), np.asarray(totals[kind.__name__].flatten()))
        for kind in (Head, Neuron)
    )
    return heads, neurons


def _one_batch(model: Model, reading: Reading, weights: Sequence[float]) -> Entry:
    """The gradient with respect to a gain of 1 on a site is its activation × gradient."""

    def scale(gain: Tensor, activation: Tensor, hook: Any) -> Tensor:
        by_site = activation.flatten(2).unflatten(2, (len(gain), -1))
        return (by_site * gain[:, None].to(activation)).view_as(activation)

    with frozen_weights(model), ExitStack() as stack:
        gains = {k: torch.ones(k.shape(model.cfg), requires_grad=True) for k in (Head, Neuron)}
        for kind, table in gains.items():
            for layer, gain in enumerate(table):
                stack.enter_context(hooked(model, kind.hook_at(layer), partial(scale, gain)))
        values = reading.predict(model)[reading.rows, reading.tokens]
        gradients = torch.autograd.grad(values @ values.new_tensor(weights), [*gains.values()])
    return {kind.__name__: gradient for kind, gradient in zip(gains, gradients, strict=True)}
