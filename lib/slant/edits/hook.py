"""A user's own function as an edit."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch import Tensor

from slant.edits.base import Edit
from slant.errors import SlantError, brief
from slant.model.lens import Model
from slant.values.sites import Site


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

    def __repr__(self) -> str:
        return f"Hook({self.name!r}, {getattr(self.function, '__name__', 'a function')})"

    def random_like(self, cfg: Any, seed: int, values: Callable[[list[Site]], Tensor]) -> Edit:
        raise SlantError(f"{self} has no random twin, since slant cannot tell what it changes.")

    def save(self, path: str | Path, model: Model = None) -> None:
        raise SlantError(f"{self} is code, which slant never stores. Keep it in a Python file.")
