"""What every edit has in common."""

import json
from abc import ABC, abstractmethod
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeAlias

import safetensors.torch
from torch import Tensor

from slant.cache import digest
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
