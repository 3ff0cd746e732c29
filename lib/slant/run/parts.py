"""The parts that layers are made of, as views of a model's weights that take no gradient."""

from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor

from slant.model.lens import Model
from slant.run import products
from slant.run.products import widened


class Linear(NamedTuple):
    weight: Float[Tensor, "d_out d_in"]
    bias: Float[Tensor, " d_out"] | None

    @staticmethod
    def of(bridge: Any) -> "Linear":
        module = bridge.original_component
        weight = module.weight if isinstance(module, torch.nn.Linear) else module.weight.T  # Conv1D
        return Linear(weight.detach(), None if module.bias is None else widened(module.bias))

    def __call__(self, x: Float[Tensor, "*any d_in"]) -> Float[Tensor, "*any d_out"]:
        return products.linear(x, self.weight, self.bias)

    def rows(self, which: slice | Tensor) -> "Linear":
        """The map to only some of the outputs."""
        return Linear(self.weight[which], None if self.bias is None else self.bias[which])


class Norm(NamedTuple):
    """LayerNorm if `centred`, else RMSNorm."""

    weight: Float[Tensor, " d_model"]
    bias: Float[Tensor, " d_model"] | None
    eps: float
    centred: bool

    @staticmethod
    def of(bridge: Any, model: Model) -> "Norm":
        """OLMo's norms have no weights, and Gemma's hold their gain less one."""
        given = {name: widened(x) for name, x in bridge.original_component.named_parameters()}
        gain = given.get("weight", widened(next(model.parameters()).new_ones(model.cfg.d_model)))
        gain = gain + 1 if getattr(model.cfg, "rmsnorm_uses_offset", False) else gain
        return Norm(gain, given.get("bias"), model.cfg.eps, model.cfg.normalization_type == "LN")

    @staticmethod
    def among(parent: Any, name: str, model: Model) -> "Norm | None":
        """One that only some families have."""
        return Norm.of(parent._modules[name], model) if name in parent._modules else None

    def size(self, x: Float[Tensor, "*any d_model"]) -> Float[Tensor, "*any 1"]:
        """What an RMSNorm divides by."""
        return (x.square().mean(-1, keepdim=True) + self.eps).sqrt()

    def __call__(self, x: Float[Tensor, "*any d_model"]) -> Float[Tensor, "*any d_model"]:
        if self.centred:
            return F.layer_norm(x, self.weight.shape, self.weight, self.bias, self.eps)
        return F.rms_norm(x, self.weight.shape, self.weight, self.eps)


def capped(x: Tensor, cap: float | None) -> Tensor:
    return (x / cap).tanh() * cap if cap else x


def shares(
    heads: Float[Tensor, "*any head d_head"], out: Linear, norm: Norm | None
) -> Float[Tensor, "head *any d_model"]:
    """What each head adds to the stream, less a constant. A `norm` divides them all alike."""
    by_head = widened(out.weight).T.unflatten(0, (heads.shape[-2], -1)).to(heads)
    found = (heads.flatten(0, -3).transpose(0, 1) @ by_head).unflatten(1, heads.shape[:-2])
    if norm is None:
        return found
    found = found if out.bias is None else found + out.bias / len(found)
    return (found * norm.weight / norm.size(found.sum(0))).to(heads)
