"""Values read at sites, which remember those sites."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from slant.errors import SlantError
from slant.values.shapes import Architecture
from slant.values.sites import Site

_SAME_COLUMNS = {"clone", "contiguous", "cpu", "cuda", "detach", "double", "float", "mean", "to"}


class Reference(Tensor):
    """A (token, column) tensor that knows whose each column is, and which model gave it.

    A copy, a choice of rows and their mean still know. Anything else made of it is a plain tensor.
    """

    sites: tuple[Site, ...]
    architecture: Architecture

    @classmethod
    def of(cls, values: Tensor, sites: Sequence[Site], architecture: Architecture) -> "Reference":
        reference = values.as_subclass(cls)
        reference.sites, reference.architecture = tuple(sites), architecture
        return reference

    def at(self, sites: Sequence[Site]) -> Tensor:
        """The columns of `sites`, in their order."""
        held = [cell for site in self.sites for cell in site.cells(self.architecture)]
        places = {cell: place for place, cell in enumerate(held)}
        chosen = []
        for site in sites:
            site.check(self.architecture)
            if not places.keys() >= set(cells := site.cells(self.architecture)):
                raise SlantError(
                    f"The reference has no values for {site}: it was read at other sites, such as "
                    f"{self.sites[0]}. Take it from slant.site_values, with the sites to ablate."
                )
            chosen += [places[cell] for cell in cells]
        return self.as_subclass(Tensor)[..., chosen]

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        with torch._C.DisableTorchFunctionSubclass():
            result, source = func(*args, **kwargs or {}), args[0] if args else None
            if not isinstance(source, cls) or type(result) is not Tensor:
                return result
            rows = func.__name__ == "__getitem__" and source.ndim == 2 and _picks_rows(args[1])
            if (rows or func.__name__ in _SAME_COLUMNS) and result.shape[-1:] == source.shape[-1:]:
                return cls.of(result, source.sites, source.architecture)
            return result

    def __deepcopy__(self, memo: Any) -> Tensor:
        return self.clone()

    def __reduce_ex__(self, protocol: Any) -> Any:
        """`torch.load` opens only plain tensors."""
        return self.as_subclass(Tensor).__reduce_ex__(protocol)


def _picks_rows(index: Any) -> bool:
    columns = index[1:] if isinstance(index, tuple) else ()
    return all(isinstance(part, slice) and part == slice(None) for part in columns)
