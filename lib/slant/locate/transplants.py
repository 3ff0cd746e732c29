"""Running one prompt with some of its activations taken from its twin, many patches at a time."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from slant.errors import SlantError
from slant.model.lens import Model, evaluating
from slant.progress import progress
from slant.run.answers import Asked, ask
from slant.run.entry import runner_for
from slant.run.interface import within_memory
from slant.run.packing import Batch
from slant.storage.cache import Entry
from slant.values.metrics import Metric
from slant.values.pairs import Pair, Pairs
from slant.values.sites import Attention, Head, Site

PAIRS_AT_ONCE = 32  # the unit of caching
WIDTH, SLOTS = 128, 1536  # of one copy of a batch, and of all the copies in a pass


class Piece(NamedTuple):
    """The columns from `start` to `stop` of a hook, if it is cut into so many `parts`."""

    hook: str
    start: int = 0
    stop: int = 1
    parts: int = 1

    @staticmethod
    def of(site: Site, cfg: Any, part: str = "output") -> "Piece":
        site.check(cfg)
        if part == "output":
            own = site.columns(cfg)
            width = len(own) * int(np.prod(site.shape(cfg)[1:]))
            return Piece(site.hook, own.start, own.stop, width)
        hook = f"blocks.{site.layer}.attn.hook_{part}"
        if isinstance(site, Attention):
            return Piece(hook)
        if not isinstance(site, Head):
            raise SlantError(f"{site} has no {part}. Give heads.")
        count = (cfg.n_key_value_heads if part in "kv" else None) or cfg.n_heads
        place = site.head * count // cfg.n_heads
        return Piece(hook, place, place + 1, count)


class Patch(NamedTuple):
    """Pieces that are replaced together, at some positions or at all."""

    pieces: tuple[Piece, ...]
    position: int | None = None
    prompt_only: bool = False  # and not while an answer of several tokens is read

    @property
    def layer(self) -> int:
        return min(int(piece.hook.split(".")[1]) for piece in self.pieces)


def sweep(
    model: Model, pairs: Pairs, metric: Metric, patches: Sequence[Patch], into: str
) -> tuple[Float[np.ndarray, " pair"], Float[np.ndarray, "pair patch"]]:
    """The metric on the "clean" or "corrupted" prompts, alone and under each patch from the others.

    With `into="zero"`, it is on the clean ones, and the patches are zeros.
    """

    def measure(asked: Asked, slots: int) -> Tensor:
        target, source = sides(asked, into)
        given, found = asked.runner.read(source, hooks), dict[int, Tensor]()
        given = {hook: x * (into != "zero") for hook, x in given.items()}
        order = sorted(range(len(patches)), key=lambda i: patches[i].layer)
        copies = max(1, slots // target.tokens.numel())
        for _, group in groupby(order, lambda i: patches[i].layer):
            for some in np.array_split(own := list(group), -(-len(own) // copies)):
                taps = planting(asked, [patches[i] for i in some], given)
                found |= zip(some, asked.run(target, taps, len(some)), strict=True)
        return torch.stack([asked.run(target)[0], *(found[i] for i in range(len(patches)))], dim=1)

    hooks = list({piece.hook: 0 for patch in patches for piece in patch.pieces})
    table = by_pair(model, pairs, metric, hooks, measure, (patches, into))
    return table[:, 0], table[:, 1:]


def by_pair(
    model: Model,
    pairs: Pairs,
    metric: Metric,
    hooks: Sequence[str],
    measure: Callable[[Asked, int], Tensor],
    settings: Any,
) -> Float[np.ndarray, "pair value"]:
    """Gather and cache `measure(batch of pairs, slots to a pass)`, which gives each pair a row."""
    runner = runner_for(model, pairs.longest, hooks)
    whole = any(not row.first_difference for row in pairs.rows)  # such a row has no past to share

    def compute(rows: dict[int, Pair], slots: int) -> Entry:
        found: dict[int, Tensor] = {}
        width = max(1, WIDTH * slots // SLOTS)
        for asked in ask(runner, metric, rows, lambda x: 0 if whole else x.first_difference, width):
            found |= zip(asked.members, measure(asked, slots).cpu(), strict=True)
        return {"values": torch.stack([found[number] for number in rows])}

    tables, method = [], "patching" if metric.cacheable else None
    with evaluating(model):
        for rows in progress(pairs.in_parts(PAIRS_AT_ONCE), "Patching"):
            fitting = partial(within_memory, partial(compute, rows), SLOTS)
            tables.append(runner.cached(method, (metric.name, settings, [*rows.values()]), fitting))
    return torch.cat([each["values"] for each in tables]).double().numpy()


def sides(asked: Asked, into: str) -> tuple[Batch, Batch]:
    """The batch that is patched, and the one that the patches come from."""
    return (asked.corrupted, asked.clean) if into == "corrupted" else (asked.clean, asked.corrupted)


def planting(asked: Asked, patches: Sequence[Patch], given: dict[str, Tensor]) -> dict[str, Any]:
    """Taps that make one copy of a batch for each patch, with its pieces taken from `given`."""
    positions = asked.clean.positions.flatten().to(asked.ends.device)
    in_prompt = positions <= (asked.ends * positions).amax(1) @ asked.owners
    slots = torch.stack([in_prompt | (not patch.prompt_only) for patch in patches])
    for row, patch in zip(slots, patches, strict=True):
        row &= True if patch.position is None else positions == patch.position

    def plant(hook: str, x: Tensor, _: Tensor) -> Tensor:
        width = x.shape[-1]
        columns = torch.zeros(len(patches), 1, width, dtype=torch.bool, device=x.device)
        for row, patch in zip(columns, patches, strict=True):
            for start, stop, parts in (piece[1:] for piece in patch.pieces if piece.hook == hook):
                row[:, start * width // parts : stop * width // parts] = True
        theirs, ours = (y.reshape(-1, len(positions), width) for y in (given[hook].to(x), x))
        return torch.where(columns & slots[..., None], theirs, ours).view(-1, *x.shape[1:])

    return {piece.hook: partial(plant, piece.hook) for patch in patches for piece in patch.pieces}
