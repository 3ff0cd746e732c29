"""The clean and corrupted runs of one batch of pairs, on the fast runner."""

from functools import cached_property
from typing import NamedTuple

import torch
from jaxtyping import Float
from torch import Tensor

from slant.run.answers import Asked
from slant.run.blocks import Stream, Trace
from slant.run.fast import FastRunner


class Run(NamedTuple):
    traces: list[Trace]
    final: Tensor  # the stream that the logits read


class Runs:
    """Everything here covers only the tokens from each pair's first difference on."""

    def __init__(self, runner: FastRunner, asked: Asked) -> None:
        self.runner, self.asked, self.frame = runner, asked, runner.frame(asked.clean)
        self.clean_input = runner.embed(asked.clean, self.frame)
        self.corrupted_input = runner.embed(asked.corrupted, self.frame)

    @cached_property
    def clean(self) -> Run:
        return self._run(self.clean_input)

    @cached_property
    def corrupted(self) -> Run:
        return self._run(self.corrupted_input)

    def _run(self, stream: Stream) -> Run:
        final, traces = self.runner.traced(stream, self.frame)
        return Run(traces, final)

    def metric(self, final: Stream) -> Float[Tensor, "run pair"]:
        return self.asked.measure(self.runner.unembedded(final[:, self.asked.slots]))

    @cached_property
    def differences(self) -> Float[Tensor, "source pos d_model"]:
        """What each source writes in the clean run, minus what it writes in the corrupted one.

        Where every reader subtracts the stream's mean, that is taken out here.
        """
        layers = self.runner.layers
        count = 1 + len(layers) * (layers[0].counts[0] + 1)
        found = self.clean_input.new_empty(count, *self.clean_input.shape[1:], dtype=torch.float32)
        found[:1] = self.clean_input - self.corrupted_input
        by_layer = found[1:].unflatten(0, (len(layers), -1))
        for layer, a, b in zip(layers, self.clean.traces, self.corrupted.traces, strict=True):
            by_layer[layer.number, :-1] = layer.moved(a.heads, b.heads)
            by_layer[layer.number, -1:] = a.mlp_out - b.mlp_out
        return found.sub_(found.mean(-1, keepdim=True)) if self.runner.norm.centred else found
