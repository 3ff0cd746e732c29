"""Token ids, and which of them are read."""

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias


class Span(NamedTuple):
    """Token ids, of which `ids[first:]` are scored or pooled and the rest are context.

    Only a masked model can use the last two fields, as `model.masking` says.
    """

    ids: tuple[int, ...]
    first: int
    after: tuple[int, ...] | None = None  # the rest of the text, or None if it is left open
    apart: int = 0  # if not 0, all of `ids` are in view, but for masks that are so far apart

    @property
    def context(self) -> tuple[int, ...]:
        return self.ids[: self.first]

    @property
    def size(self) -> int:
        return len(self.ids) - self.first


Ids: TypeAlias = tuple[int, ...]


def common_prefix(sequences: Sequence[Ids]) -> Ids:
    """The tokens that every sequence begins with."""
    first, last = min(sequences, default=()), max(sequences, default=())
    return first[: shared_length(first, last)]


def shared_length(a: Ids, b: Ids) -> int:
    """How many tokens two sequences have in common at their start."""
    shorter = min(len(a), len(b))
    return next((i for i in range(shorter) if a[i] != b[i]), shorter)
