"""What every edit has in common."""

import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from numbers import Integral
from pathlib import Path
from typing import Any, TypeAlias

import safetensors.torch
import torch
from torch import Tensor

from slant.cache import digest
from slant.errors import SlantError
from slant.files import write_atomically
from slant.models import Model
from slant.sites import Site
from slant.weights import Rewrite

FORMAT = 1

Change: TypeAlias = Callable[[Tensor, Tensor], Tensor]  # (activation, positions) -> activation


class Edit(ABC):
    """A change to a model. Apply it with `edited`."""

    def changes(self, cfg: Any) -> list[tuple[Site, Change]]:
        """Each hook to change, named by a site in it, with the function that changes it."""
        return []

    def rewrites(self, model: Model) -> list[tuple[int, Rewrite]]:
        """Each layer whose weights change, with the function that gives the new ones."""
        return []

    @abstractmethod
    def random_like(self, cfg: Any, seed: int, values: Callable[[list[Site]], Tensor]) -> "Edit":
        """A control: a random edit of the same kind and size. `values` gives sites' references."""

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Edit) and digest(self) == digest(other)

    def __hash__(self) -> int:
        return hash(digest(self))

    def save(self, path: str | Path) -> None:
        """Write the edit as a versioned safetensors file, for `load_edit`."""
        tensors = {k: v for k, v in vars(self).items() if isinstance(v, Tensor)}
        plain = {k: v for k, v in vars(self).items() if k not in tensors}
        header = {
            "format": str(FORMAT),
            "edit": type(self).__name__,
            "fields": json.dumps(plain, default=repr),
        }
        write_atomically(Path(path).expanduser(), safetensors.torch.save(tensors, header))


def frozen(values: Any, name: str, dimensions: int = 2) -> Tensor:
    """A private copy of a tensor, an array or a list of numbers. A vector becomes a matrix."""
    shape = "vector or matrix" if dimensions == 2 else "stack of matrices"
    refusal = f"The {name} must be a non-empty {shape} of finite numbers."
    try:
        tensor = torch.atleast_2d(torch.as_tensor(values)).detach()
    except (TypeError, ValueError, RuntimeError) as error:
        raise SlantError(refusal) from error
    if tensor.ndim != dimensions or not tensor.numel() or not tensor.isfinite().all():
        raise SlantError(refusal)
    return tensor.to("cpu", torch.float32, copy=True).contiguous()


def as_layers(given: Any) -> tuple[int, ...]:
    layers = [given] if isinstance(given, str) or not isinstance(given, Iterable) else list(given)
    for layer in layers:
        if isinstance(layer, bool) or not isinstance(layer, Integral):
            raise SlantError(f"{layer!r} is not a layer. Give whole numbers, as in range(10, 20).")
        if int(layer) < 0:
            raise SlantError(f"Layer {layer} is out of range. Count from 0.")
    return tuple(map(int, layers))


def check_layers(layers: Iterable[int], depth: int) -> None:
    if beyond := [layer for layer in layers if layer >= depth]:
        raise SlantError(
            f"Layer {beyond[0]} is out of range: this model has {depth} layers. "
            f"Choose from 0 to {depth - 1}."
        )
