"""Two ways to lay token sequences out in batches: padded rows, and packed prefix trees.

"The nurse was kind" and "The nurse was tall" need "The nurse was" only once. A packed row
lists the nodes of such a tree depth first,

    tokens      The  nurse  was  kind  tall
    positions   0    1      2    3     3
    ends        5    5      5    4     5

and a node may attend to the nodes whose subtree holds it: slot j, where j <= i < ends[j].
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any

import torch
from einops import rearrange
from jaxtyping import Bool, Int
from torch import Tensor

from slant.values.spans import Ids, _shared

# Attention costs the square of a row's width, and each new row repeats a prefix. Near this
# width both overheads are a few percent.
ROW_WIDTH = 128
MAX_PADDING = 64  # slots of padding that cost about as much as starting another batch


@dataclass(frozen=True, eq=False)
class Batch:
    """Rows of tokens, and where each input sequence lies in them."""

    packed: bool
    tokens: Int[Tensor, "batch pos"]
    positions: Int[Tensor, "batch pos"]
    ends: Int[Tensor, "batch pos"]  # one past the last slot of each node's subtree; 0 on padding
    paths: dict[int, list[int]]  # sequence number -> its tokens' slots in the flattened rows
    prefix: Ids = ()  # tokens that come before every row, and have no slot
    past: Any = None  # their keys and values, once they have been run

    def after(self, prefix: Ids) -> "Batch":
        """These rows as the continuations of `prefix`."""
        paths = {number: [-1] * len(prefix) + path for number, path in self.paths.items()}
        return replace(self, positions=self.positions + len(prefix), paths=paths, prefix=prefix)

    def visible(self) -> Bool[Tensor, "batch 1 pos key"]:
        """What each slot attends to: the prefix, its ancestors and itself."""
        slot = torch.arange(self.tokens.shape[1])
        query, key = slot[:, None], slot[None, :]
        ends = rearrange(self.ends, "batch key -> batch 1 1 key")
        own = (key == query) | ((key < query) & (query < ends))
        return torch.nn.functional.pad(own, (len(self.prefix), 0), value=True)


@dataclass
class _Row:
    tokens: list[int] = field(default_factory=list)
    positions: list[int] = field(default_factory=list)
    ends: list[int] = field(default_factory=list)
    paths: dict[int, list[int]] = field(default_factory=dict)

    def add(self, number: int, ids: Ids, shared: int = 0) -> None:
        """Append a sequence whose first `shared` tokens are those of the one before it."""
        path = next(reversed(self.paths.values()), [])[:shared]
        path += range(len(self.tokens), len(self.tokens) + len(ids) - shared)
        self.tokens += ids[shared:]
        self.positions += range(shared, len(ids))
        self.ends += [0] * (len(ids) - shared)
        for slot in path:
            self.ends[slot] = len(self.tokens)
        self.paths[number] = path


def pad(sequences: Sequence[Ids], budget: int) -> list[Batch]:
    """One sequence to a row, padded on the right, about `budget` slots to a batch."""
    rows = [_Row() for _ in sequences]
    for number, ids in enumerate(sequences):
        rows[number].add(number, ids)
    return [_stack(group, packed=False) for group in _group(rows, budget, budget)]


def pack(sequences: Sequence[Ids], budget: int, max_width: int) -> list[Batch]:
    """Prefix trees in rows of at most `max_width` slots, about `budget` slots to a batch."""
    order = sorted(range(len(sequences)), key=sequences.__getitem__)
    ordered = [sequences[number] for number in order]
    shared = [0, *(_shared(*pair) for pair in pairwise(ordered)), 0]
    rows, start = [], 0
    while start < len(order):
        stop = _row_end(ordered, shared, start, max_width)
        rows.append(row := _Row())
        for i in range(start, stop):
            row.add(order[i], ordered[i], shared[i] if i > start else 0)
        start = stop
    return [_stack(group, packed=True) for group in _group(rows, budget, MAX_PADDING)]


def _row_end(ordered: Sequence[Ids], shared: Sequence[int], start: int, max_width: int) -> int:
    """Where to cut the row that begins at `start`, so that the next one repeats the least."""
    size = len(ordered[start])
    # A long shared prefix is worth a wider row, which repeats it less often.
    width = min(max(ROW_WIDTH, size + 4 * shared[start + 1]), max_width)
    best = start + 1
    for stop in range(start + 1, len(ordered) + 1):
        if size <= width / 2 or shared[stop] <= shared[best]:
            best = stop
        if stop == len(ordered) or (size := size + len(ordered[stop]) - shared[stop]) > width:
            break
    return best


def _group(rows: Sequence[_Row], budget: int, max_padding: int) -> Iterator[list[_Row]]:
    """Rows of like width together, so that little is padding; input order within a group."""
    group: list[int] = []
    width = padding = 0
    for i in sorted(range(len(rows)), key=lambda i: -len(rows[i].tokens)):
        padding += width - len(rows[i].tokens)
        if not group or (len(group) + 1) * width > budget or padding > max_padding:
            if group:
                yield [rows[j] for j in sorted(group)]
            group, width, padding = [], len(rows[i].tokens), 0
        group.append(i)
    if group:
        yield [rows[j] for j in sorted(group)]


def _stack(rows: Sequence[_Row], packed: bool) -> Batch:
    width = max(len(row.tokens) for row in rows)

    def padded(name: str) -> Int[Tensor, "batch pos"]:
        return torch.tensor([getattr(row, name) + [0] * (width - len(row.tokens)) for row in rows])

    paths = {
        number: [r * width + slot for slot in path]
        for r, row in enumerate(rows)
        for number, path in row.paths.items()
    }
    return Batch(packed, padded("tokens"), padded("positions"), padded("ends"), paths)
