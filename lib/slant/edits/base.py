"""What every edit has in common."""

import copy
import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass, field
from numbers import Integral
from pathlib import Path
from typing import Any, TypeAlias, TypeVar

import safetensors.torch
import torch
from torch import Tensor

from slant.errors import SlantError, brief
from slant.model.architectures import architecture
from slant.model.lens import Model, check_model
from slant.model.registry import Change
from slant.model.weights import Rewrite
from slant.storage.cache import digest
from slant.storage.outputs import write_outputs
from slant.values.shapes import Architecture
from slant.values.sites import Site

FORMAT = 3

Kind = TypeVar("Kind")
Values: TypeAlias = Callable[[list[Site]], Tensor] | None


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Edit(ABC):
    """A change to a model. Apply it with `edited`.

    One that was read from a file, or made of a model's values, is refused on any architecture but
    those it was `made_for`. Any other fits every model that has its sites, and notes which it was
    `used_on`, for `save` to record. Neither is part of its value.
    """

    made_for: tuple[Architecture, ...] = field(default=(), compare=False)
    used_on: tuple[Architecture, ...] = field(default=(), compare=False)

    def only_for(self: Kind, *architectures: Architecture) -> Kind:
        """The same edit, to be refused on any other architecture."""
        bound = copy.copy(self)
        vars(bound).update(made_for=architectures)
        return bound

    def check_fits(self, model: Model) -> None:
        here = architecture(model)
        if self.made_for and not any(map(here.matches, self.made_for)):
            raise SlantError(
                f"{self} was made for {' or '.join(map(str, self.made_for))}, and this model is "
                f"{here}. Apply it to the model that it was made for, or a fine-tune of that."
            )

    def note_use(self, model: Model) -> None:
        if (here := architecture(model)) not in self.used_on:
            vars(self).update(used_on=(*self.used_on, here))

    def changes(self, cfg: Any) -> list[tuple[Site, Change]]:
        """Each hook to change, named by a site in it, with the function that changes it."""
        return []

    def rewrites(self, model: Model) -> list[tuple[int, Rewrite]]:
        """Each layer whose weights change, with the function that gives the new ones."""
        return []

    def output_vectors(self, model: Model) -> Tensor | None:
        """The output head's new matrix, if it changes."""
        return None

    def unpacked(self) -> tuple["Edit", ...]:
        """The single edits that it is made of."""
        return (self,)

    def stored(self) -> tuple[dict[str, Any], dict[str, Tensor]]:
        """Its plain fields, and its tensors."""
        own = {k: v for k, v in vars(self).items() if k not in ("made_for", "used_on")}
        tensors = {k: v for k, v in own.items() if isinstance(v, Tensor)}
        return {k: v for k, v in own.items() if k not in tensors}, tensors

    @abstractmethod
    def random_like(self, cfg: Any, seed: int, values: Values = None) -> "Edit":
        """A control: a random edit of the same kind and size. `values` gives sites' references."""

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Edit) and digest(self) == digest(other)

    def __hash__(self) -> int:
        return hash(digest(self))

    def save(self, path: str | Path, model: Model = None) -> None:
        """Write the edit as a versioned safetensors file, for `load_edit`.

        The file is for `model`'s architecture: by default, that which the edit was made for or
        has been used on.
        """
        architectures = self.made_for or self.used_on
        if model is not None:
            check_model(model)
            self.check_fits(model)
            architectures = (architecture(model),)
        fields, tensors = self.stored()
        header = {
            "format": str(FORMAT),
            "edit": type(self).__name__,
            "fields": json.dumps(fields, default=repr),
            "made_for": json.dumps(list(map(asdict, architectures))),
        }
        write_outputs({Path(path): safetensors.torch.save(tensors, header)}, kind="edit")


def frozen(values: Any, name: str, dimensions: int = 2) -> Tensor:
    """A private copy of a tensor, an array or a list of numbers. A vector becomes a matrix."""
    shape = "vector or matrix" if dimensions == 2 else "stack of matrices"
    refusal = f"The {name} must be a non-empty {shape} of finite numbers."
    try:
        tensor = torch.atleast_2d(torch.as_tensor(values).as_subclass(Tensor)).detach()
    except (TypeError, ValueError, RuntimeError) as error:
        raise SlantError(refusal) from error
    if tensor.ndim != dimensions or not tensor.numel() or not tensor.isfinite().all():
        raise SlantError(refusal)
    return tensor.to("cpu", torch.float32, copy=True).contiguous()


def as_layers(given: Any) -> tuple[int, ...]:
    given = given.tolist() if hasattr(given, "tolist") else given
    several = [given] if isinstance(given, str) or not isinstance(given, Iterable) else given
    layers = [layer.tolist() if hasattr(layer, "tolist") else layer for layer in several]
    for layer in layers:
        if isinstance(layer, bool) or not isinstance(layer, Integral):
            raise SlantError(
                f"{brief(layer)} is not a layer. Give whole numbers, as in range(10, 20)."
            )
        if int(layer) < 0:
            raise SlantError(f"Layer {layer} is out of range. Count from 0.")
    return tuple(map(int, layers))


def check_layers(layers: Iterable[int], depth: int) -> None:
    if beyond := [layer for layer in layers if layer >= depth]:
        raise SlantError(
            f"Layer {beyond[0]} is out of range: this model has {depth} layers. "
            f"Choose from 0 to {depth - 1}."
        )
