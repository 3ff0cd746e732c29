"""Laying token sequences out in batches: as padded rows, or as packed prefix trees.

"The nurse was kind" and "The nurse was tall" need "The nurse was" only once. A packed row
lists the nodes of such a tree depth first,

    tokens      The  nurse  was  kind  tall
    positions   0    1      2    3     3
    ends        5    5      5    4     5

and a node may attend to the nodes whose subtree holds it: slot j, where j <= i < ends[j].

Attention looks backwards, so tokens that no edit or gradient needs again can be a batch's `past`,
which runs once and is afterwards only keys and values.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise

import torch
from jaxtyping import Bool, Int
from torch import Tensor

from slant.values.spans import Ids, Span, shared_length

# Attention costs the square of a row's width, and each new row repeats a prefix. Near this
# width both overheads are a few percent.
ROW_WIDTH = 128
MAX_PADDING = 64  # slots of padding that cost about as much as starting another batch


@dataclass(frozen=True, eq=False)
class Batch:
    """Rows of tokens, and where each input sequence lies in them."""

    tokens: Int[Tensor, "batch pos"]
    positions: Int[Tensor, "batch pos"]
    ends: Int[Tensor, "batch pos"]  # one past the last slot of each node's subtree; 0 on padding
    paths: dict[int, list[int]]  # sequence number -> its tokens' slots in the flattened rows
    past: "Batch | None" = None  # one row, which has the tokens whose slot is given as −1
    anchors: Int[Tensor, "batch pos"] | None = None  # the last slot there that each one follows
    both_ways: bool = False  # then each row is one sequence, and every slot sees all of it

    def after(self, past: "Batch", leads: Mapping[int, list[int]]) -> "Batch":
        """These rows as continuations: each sequence follows the slots `leads` of `past`."""
        offsets, anchors = torch.zeros_like(self.tokens), torch.zeros_like(self.tokens)
        for number, path in self.paths.items():
            offsets.view(-1)[path], anchors.view(-1)[path] = len(leads[number]), leads[number][-1]
        paths = {number: [-1] * len(leads[number]) + path for number, path in self.paths.items()}
        return Batch(self.tokens, self.positions + offsets, self.ends, paths, past, anchors)

    def visible(self) -> Bool[Tensor, "batch pos key"]:
        """What each slot attends to: its part of the past, its ancestors and itself."""
        slot = torch.arange(self.tokens.shape[1])
        if self.both_ways:
            return (self.ends[:, None] > 0).expand(-1, len(slot), -1)
        query, key = slot[:, None], slot[None, :]
        own = (key == query) | ((key < query) & (query < self.ends[:, None]))
        if self.past is None:
            return own
        return torch.cat([self.past.visible()[0, self.anchors], own], dim=-1)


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


def pad(sequences: Sequence[Ids], budget: int, max_padding: int | None = None) -> list[Batch]:
    """One sequence to a row, padded on the right, about `budget` slots to a batch."""
    rows = [_Row() for _ in sequences]
    for number, ids in enumerate(sequences):
        rows[number].add(number, ids)
    return [_stack(group) for group in _group(rows, budget, max_padding or budget)]


def distinct(sequences: Sequence[Ids], budget: int, kept: slice) -> list[Batch]:
    """The same for a masked model. Equal sequences share a row, of which paths have `kept`."""
    numbers: dict[Ids, list[int]] = {}
    for number, ids in enumerate(sequences):
        numbers.setdefault(ids, []).append(number)
    owners, batches = list(numbers.values()), []
    for batch in pad(list(numbers), budget, MAX_PADDING):
        paths = {n: path[kept] for row, path in batch.paths.items() for n in owners[row]}
        batches.append(replace(batch, paths=paths, both_ways=True))
    return batches


def pack(sequences: Sequence[Ids], budget: int, max_width: int) -> list[Batch]:
    """Prefix trees in rows of at most `max_width` slots, about `budget` slots to a batch."""
    order = sorted(range(len(sequences)), key=sequences.__getitem__)
    ordered = [sequences[number] for number in order]
    shared = [0, *(shared_length(*pair) for pair in pairwise(ordered)), 0]
    rows, start = [], 0
    while start < len(order):
        stop = _row_end(ordered, shared, start, max_width)
        rows.append(row := _Row())
        for i in range(start, stop):
            row.add(order[i], ordered[i], shared[i] if i > start else 0)
        start = stop
    return [_stack(group) for group in _group(rows, budget, MAX_PADDING)]


def tree(sequences: Sequence[Ids], round_to: int = 1) -> Batch:
    """One row with the whole prefix tree, padded to a multiple of `round_to` slots."""
    row, last = _Row(), Ids()
    for number in sorted(range(len(sequences)), key=sequences.__getitem__):
        row.add(number, sequences[number], shared_length(last, sequences[number]))
        last = sequences[number]
    return _stack([row], round_to)


def tails(spans: Sequence[Span]) -> Batch:
    """One row with each span's `ids[first:]`, end to end, after a tree of the tokens before."""
    past, row = tree([span.context for span in spans]), _Row()
    for number, span in enumerate(spans):
        row.add(number, span.ids[span.first :])
    return _stack([row]).after(past, past.paths) if past.tokens.numel() else _stack([row])


def groups(spans: Sequence[Span], budget: int) -> Iterator[list[int]]:
    """Which spans' `tails` to run together: about `budget` tokens, of like contexts."""
    total = sum(span.size for span in spans)
    even = -(-total // -(-total // budget))
    members: list[int] = []
    size = 0
    for number in sorted(range(len(spans)), key=lambda i: spans[i].context):
        members.append(number)
        size += spans[number].size + spans[number].first // 64  # a long past costs memory too
        if size >= even:
            yield members
            members, size = [], 0
    if members:
        yield members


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


def _stack(rows: Sequence[_Row], round_to: int = 1) -> Batch:
    width = max(len(row.tokens) for row in rows)
    width += -width % round_to

    def padded(name: str) -> Int[Tensor, "batch pos"]:
        cells = [getattr(row, name) + [0] * (width - len(row.tokens)) for row in rows]
        return torch.tensor(cells, dtype=torch.long)

    paths = {
        number: [r * width + slot for slot in path]
        for r, row in enumerate(rows)
        for number, path in row.paths.items()
    }
    return Batch(padded("tokens"), padded("positions"), padded("ends"), paths)
