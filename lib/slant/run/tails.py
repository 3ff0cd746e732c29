"""A batch for methods that change only the end of each prompt.

Attention looks backwards, so the tokens before the first change run once, as a prefix tree, and
are afterwards only keys and values. The tails lie end to end in one row, with no padding.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from jaxtyping import Bool, Int
from torch import Tensor

from slant.values.spans import Ids, Span


@dataclass(frozen=True, eq=False)
class Tails:
    """The slots of the shared past, followed by those of the tails."""

    members: list[int]  # which of the spans are here
    past: int  # how many slots come before the tails
    tokens: Int[Tensor, " slot"]
    positions: Int[Tensor, " slot"]
    visible: Bool[Tensor, "slot slot"]
    owner: Int[Tensor, " pos"]  # for each token of a tail, its place in `members`
    last: Int[Tensor, " member"]  # where each tail ends, counting from the first tail's start


def tails(spans: Sequence[Span], budget: int) -> Iterator[Tails]:
    """Batches of about `budget` tail tokens, of even size. A span's tail is `ids[first:]`."""
    total = sum(span.size for span in spans)
    budget = -(-total // -(-total // budget))
    members: list[int] = []
    size = 0
    for number in sorted(range(len(spans)), key=lambda i: spans[i].ids[: spans[i].first]):
        members.append(number)
        size += spans[number].size + spans[number].first // 64  # a long past costs memory too
        if size >= budget:
            yield _lay_out(spans, members)
            members, size = [], 0
    if members:
        yield _lay_out(spans, members)


def _lay_out(spans: Sequence[Span], members: list[int]) -> Tails:
    chosen = [spans[number] for number in members]
    past: dict[Ids, int] = {}
    paths = [
        [past.setdefault(span.ids[: at + 1], len(past)) for at in range(span.first)]
        for span in chosen
    ]
    sizes = torch.tensor([span.size for span in chosen])
    ends = sizes.cumsum(0)
    count = len(past) + int(ends[-1])
    tokens, positions = torch.zeros(2, count, dtype=torch.long)
    visible = torch.zeros(count, count, dtype=torch.bool)
    for span, path, end in zip(chosen, paths, (len(past) + ends).tolist(), strict=True):
        slots = torch.tensor([*path, *range(end - span.size, end)])
        tokens[slots], positions[slots] = torch.tensor(span.ids), torch.arange(len(slots))
        visible[slots[:, None], slots] = torch.ones(len(slots), len(slots), dtype=torch.bool).tril()
    owner = torch.repeat_interleave(sizes)
    return Tails(members, len(past), tokens, positions, visible, owner, ends - 1)
