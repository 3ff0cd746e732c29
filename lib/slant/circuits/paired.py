"""The clean and corrupted runs of one batch of pairs, and the metric that compares them."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import torch
from jaxtyping import Float
from torch import Tensor

from slant.run.blocks import Stream, Trace
from slant.run.fast import Network, answer_sets
from slant.run.tails import Tails
from slant.values.pairs import Pair


class Run(NamedTuple):
    traces: list[Trace]
    final: Tensor  # the stream that the logits read


class Runs:
    """Everything here covers only the tokens from each pair's first difference on."""

    def __init__(self, network: Network, pairs: Sequence[Pair], batch: Tails) -> None:
        self.network, self.batch = network, batch
        self.frame = network.frame(batch)
        pairs = [pairs[number] for number in batch.members]
        corrupted = [token for pair in pairs for token in pair.corrupted[pair.span.first :]]
        tokens = torch.stack([batch.tokens[batch.past :], torch.tensor(corrupted)])
        self.clean_input, self.corrupted_input = network.embed(tokens, self.frame.positions)[
            :, None
        ]

        answers, self._sides = answer_sets([pair[2:] for pair in pairs], network.device)
        self._unembed = network.unembed.rows(answers)

    @cached_property
    def clean(self) -> Run:
        return self._run(self.clean_input)

    @cached_property
    def corrupted(self) -> Run:
        return self._run(self.corrupted_input)

    def _run(self, stream: Stream) -> Run:
        final, traces = self.network.run(stream, self.frame)
        return Run(traces, final)

    def metric(self, final: Stream) -> Float[Tensor, "run pair"]:
        """The correct answer's logit minus the incorrect one's; of several, the log-sum-exp."""
        logits = self._unembed(self.network.norm(final[:, self.batch.last]))
        correct, incorrect = (logits.float()[:, :, None] + self._sides).logsumexp(-1).unbind(-1)
        return correct - incorrect

    @cached_property
    def differences(self) -> Float[Tensor, "source pos d_model"]:
        """What each source writes in the clean run, minus what it writes in the corrupted one.

        Where every reader subtracts the stream's mean, that is taken out here.
        """
        layers = self.network.layers
        count = 1 + len(layers) * (layers[0].counts[0] + 1)
        found = self.clean_input.new_empty(count, *self.clean_input.shape[1:], dtype=torch.float32)
        found[:1] = self.clean_input - self.corrupted_input
        by_layer = found[1:].unflatten(0, (len(layers), -1))
        for layer, a, b in zip(layers, self.clean.traces, self.corrupted.traces, strict=True):
            by_layer[layer.number, :-1] = layer.written((a.heads - b.heads)[0])
            by_layer[layer.number, -1:] = a.mlp_out - b.mlp_out
        return found.sub_(found.mean(-1, keepdim=True)) if self.network.norm.centred else found
