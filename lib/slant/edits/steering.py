"""Pushing the stream along a direction."""

import math
from dataclasses import dataclass
from numbers import Real
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor

from slant.edits.base import Edit, Values, frozen
from slant.errors import SlantError, brief
from slant.model.registry import Change
from slant.values.sites import Site, Stream


@dataclass(frozen=True, init=False, eq=False, repr=False)
class Steer(Edit):
    """Add `strength` × `direction` to the stream entering `layer`, at every position but 0."""

    layer: int
    direction: Float[Tensor, " d_model"]
    strength: float

    def __init__(self, layer: int, direction: Any, strength: float = 1.0) -> None:
        if len(rows := frozen(direction, "direction")) > 1:
            raise SlantError(f"The direction has {len(rows)} rows. Give one vector.")
        strength = strength.item() if hasattr(strength, "item") else strength
        if not isinstance(strength, Real) or not math.isfinite(strength):
            raise SlantError(f"The strength is {brief(strength)}. Give a finite number.")
        vars(self).update(layer=Stream(layer).layer, direction=rows[0], strength=float(strength))

    def __repr__(self) -> str:
        return f"Steer(layer={self.layer}, strength={self.strength:g})"

    def changes(self, cfg: Any) -> list[tuple[Site, Change]]:
        (site := Stream(self.layer)).check(cfg)
        if len(self.direction) != cfg.d_model:
            raise SlantError(
                f"The direction has {len(self.direction)} coordinates and this model's stream has "
                f"{cfg.d_model}. Take it from slant.activations, on this model."
            )
        push = self.strength * self.direction
        return [(site, lambda x, at: x + push.to(x) * (at[..., None] > 0))]

    def random_like(self, cfg: Any, seed: int, values: Values = None) -> Edit:
        random = torch.randn(self.direction.shape, generator=torch.Generator().manual_seed(seed))
        return Steer(self.layer, random * self.direction.norm() / random.norm(), self.strength)
