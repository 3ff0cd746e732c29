"""Several edits as one, so that they can be saved in one file."""

from dataclasses import dataclass
from typing import Any

from torch import Tensor

from slant.edits.base import Edit, Values
from slant.errors import SlantError
from slant.model.lens import Model


@dataclass(frozen=True, init=False, eq=False, repr=False)
class Combined(Edit):
    """Its `parts`, applied in order."""

    parts: tuple[Any, ...]

    def __init__(self, *parts: Edit) -> None:
        if not parts or not all(isinstance(part, Edit) for part in parts):
            raise SlantError("Give one edit or more, each as its own argument.")
        flat = tuple(each for part in parts for each in part.unpacked())
        vars(self).update(parts=flat, made_for=next(filter(None, (x.made_for for x in flat)), ()))

    def __repr__(self) -> str:
        return " + ".join(map(repr, self.parts))

    def unpacked(self) -> tuple[Edit, ...]:
        return self.parts

    def scaled(self, factor: float) -> "Combined":
        return Combined(*(part.scaled(factor) for part in self.parts)).only_for(*self.made_for)

    def check_fits(self, model: Model) -> None:
        super().check_fits(model)
        for part in self.parts:
            part.check_fits(model)

    def random_like(self, cfg: Any, seed: int, values: Values = None) -> Edit:
        return Combined(*(part.random_like(cfg, seed, values) for part in self.parts))

    def stored(self) -> tuple[dict[str, Any], dict[str, Tensor]]:
        """Each part's kind and fields, and its tensors under its number."""
        parts, tensors = [], dict[str, Tensor]()
        for number, part in enumerate(self.parts):
            fields, own = part.stored()
            parts.append([type(part).__name__, fields])
            tensors |= {f"{number}.{name}": tensor.clone() for name, tensor in own.items()}
        return {"parts": parts}, tensors
