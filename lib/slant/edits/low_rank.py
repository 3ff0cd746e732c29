"""An edit that adds a matrix of low rank to some MLPs' output weights."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor

from slant.edits.base import Edit, Values, as_layers, check_layers, frozen
from slant.errors import SlantError
from slant.model.lens import Model
from slant.model.weights import Rewrite, Weights, check_raw, layer_weights, mlp_output


@dataclass(frozen=True, init=False, eq=False, repr=False)
class LowRank(Edit):
    """In each of `layers`, add (neurons · reads[i]) × writes[i] to the MLP's output, for each i.

    It is merged into the weights, so the edited model is an ordinary one, and runs no slower.
    """

    layers: tuple[int, ...]
    reads: Float[Tensor, "layer rank d_mlp"]
    writes: Float[Tensor, "layer rank d_model"]

    def __init__(self, layers: Any, reads: Any, writes: Any) -> None:
        layers = as_layers(layers)
        reads, writes = frozen(reads, "reads", 3), frozen(writes, "writes", 3)
        if not reads.shape[:2] == writes.shape[:2] == (len(set(layers)), reads.shape[1]):
            raise SlantError(
                "Give each layer once, `reads` of shape (layers, rank, d_mlp), and `writes` of "
                "shape (layers, rank, d_model)."
            )
        vars(self).update(layers=layers, reads=reads, writes=writes)

    def __repr__(self) -> str:
        every = range(len(self.layers))
        layers = every if len(every) > 3 and self.layers == tuple(every) else list(self.layers)
        return f"LowRank(layers={layers}, rank={self.reads.shape[1]})"

    def scaled(self, factor: float) -> "LowRank":
        return LowRank(self.layers, self.reads, factor * self.writes).only_for(*self.made_for)

    def rewrites(self, model: Model) -> list[tuple[int, Rewrite]]:
        check_raw(model)
        check_layers(self.layers, model.cfg.n_layers)
        ours, theirs = (self.reads.shape[2], self.writes.shape[2]), mlp_output(model, 0)[1].shape
        if ours != theirs:
            raise SlantError(
                f"{self} is for MLPs from {ours[0]} neurons to {ours[1]} coordinates, and this "
                f"model's are from {theirs[0]} to {theirs[1]}. Use the model that it was made for."
            )
        return [(layer, partial(self._add, model, layer)) for layer in self.layers]

    def random_like(self, cfg: Any, seed: int, values: Values = None) -> Edit:
        """It reads the same neurons, and writes as much, in random directions."""
        noise = torch.randn(cfg.d_model, cfg.d_model, generator=torch.Generator().manual_seed(seed))
        return LowRank(self.layers, self.reads, self.writes @ torch.linalg.qr(noise).Q)

    def _add(self, model: Model, layer: int, original: Weights) -> Iterator[tuple[str, Tensor]]:
        module, weight = mlp_output(model, layer)
        place = self.layers.index(layer)
        new = weight.detach().float().cpu() + self.reads[place].T @ self.writes[place]
        (name,) = (name for name, w in layer_weights(model, layer).items() if w is module.weight)
        yield name, new.T if isinstance(module, torch.nn.Linear) else new
