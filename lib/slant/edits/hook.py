"""A user's own function as an edit."""

import inspect
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from slant.edits.base import Edit, Values
from slant.errors import SlantError, brief


@dataclass(frozen=True, repr=False)
class Hook(Edit):
    """Call `function(activation, hook)` at the TransformerLens hook `name`.

    It returns the new activation, or changes it in place. Each text has a row of its own, which
    begins with the start token and is padded on the right. Nothing is cached under it.
    """

    name: str
    function: Any

    def __post_init__(self) -> None:
        if not isinstance(self.name, str):
            raise SlantError(f"{brief(self.name)} is no hook's name. Give one of model.hook_dict.")
        try:
            inspect.signature(self.function).bind(None, hook=None)
        except TypeError as error:
            raise SlantError(
                f"{brief(self.function)} cannot be a hook ({error}). As in TransformerLens, give "
                "a function of (activation, hook)."
            ) from error

    def apply(self, activation: Tensor, hook: Any) -> Tensor:
        """The function gets a copy, so that returning and changing in place mean the same."""
        given = activation.clone(memory_format=torch.contiguous_format)
        found = given if (returned := self.function(given, hook=hook)) is None else returned
        if not isinstance(found, Tensor) or found.shape != activation.shape:
            what = f"the shape {tuple(found.shape)}" if isinstance(found, Tensor) else brief(found)
            raise SlantError(
                f"{self} returned {what}. Return a tensor of the shape that it was given, "
                f"{tuple(activation.shape)}, or change that in place and return nothing."
            )
        if not found.isfinite().all() and activation.isfinite().all() and "scores" not in self.name:
            raise SlantError(f"{self} gave NaN or infinity. Does it divide by zero?")
        if self.name.endswith("hook_resid_mid"):  # a Bridge would show the result to the MLP alone
            return activation.copy_(found)
        return found.to(activation)

    def __repr__(self) -> str:
        return f"Hook({self.name!r}, {getattr(self.function, '__name__', 'a function')})"

    def random_like(self, cfg: Any, seed: int, values: Values = None) -> Edit:
        raise SlantError(f"{self} has no random twin, since slant cannot tell what it changes.")

    def stored(self) -> tuple[dict[str, Any], dict[str, Tensor]]:
        raise SlantError(f"{self} is code, which slant never stores. Keep it in a Python file.")
