"""Exact activation patching, and path patching between heads.

Every score is positive where a site carries what tells the clean prompt from the corrupted one.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch
from jaxtyping import Float
from torch import Tensor

from slant.errors import SlantError, check_choice
from slant.locate.transplants import Patch, Piece, by_pair, planting, sides, sweep
from slant.model.lens import Model, on
from slant.model.pairing import check_pairs
from slant.model.state import hashes_once
from slant.run.answers import Asked
from slant.values.folds import FoldScores
from slant.values.metrics import Metric, as_metric
from slant.values.pairs import Pairs
from slant.values.sites import Attention, Head, Mlp, Site, Stream, as_sites
from slant.values.token_maps import Grid

KINDS: dict[str, type[Site]] = {
    "heads": Head,
    "attention": Attention,
    "mlps": Mlp,
    "stream": Stream,
}
EFFECTS = {"clean": "drop in", "corrupted": "gain in"}


@hashes_once
def patch(
    model: Model,
    pairs: Any,
    sites: Any = "heads",
    *,
    part: str = "output",
    into: str = "clean",
    metric: Any = "logit-difference",
) -> FoldScores[Site]:
    """What the metric loses when each site, alone and at every position, is corrupted.

    With `into="corrupted"` it is the reverse: what the corrupted run gains from each clean site.
    A head's "pattern" is where it looks, and its "output" what it then writes.
    """
    chosen, metric = _checked(model, pairs, sites, into), as_metric(metric)
    check_choice("part", part, ("output", "pattern"))
    if any(isinstance(site, Stream) for site in chosen):
        raise SlantError("The whole stream at every position is everything. Use patch_positions.")
    patches = [Patch((Piece.of(site, model.cfg, part),)) for site in chosen]
    effects = _effects(*sweep(model, pairs, metric, patches, into), into)
    return FoldScores.of_pairs(_unit(metric, into), chosen, effects, pairs).on_data(
        on(model, pairs)
    )


@hashes_once
def patch_positions(
    model: Model,
    pairs: Any,
    sites: Any = "stream",
    *,
    part: str = "output",
    into: str = "clean",
    metric: Any = "logit-difference",
) -> Grid:
    """The same for each site at one position at a time, as a mean over pairs of one length."""
    chosen, metric = _checked(model, pairs, sites, into), as_metric(metric)
    check_choice("part", part, ("output", "pattern"))
    if len(lengths := {len(row.clean) for row in pairs.rows}) > 1:
        raise SlantError(
            f"The prompts have from {min(lengths)} to {max(lengths)} tokens, so their positions do "
            "not line up. Give pairs of one length, such as pairs[0]."
        )
    if any(row.blank and row.rests for row in pairs.rows):
        raise SlantError("An answer of several tokens moves the words after it. Give single ones.")
    first = min(0 if row.blank else row.first_difference for row in pairs.rows)
    places = range(first, max(lengths))
    patches = [Patch((Piece.of(s, model.cfg, part),), at) for s in chosen for at in places]
    effects = _effects(*sweep(model, pairs, metric, patches, into), into).mean(0)
    values = np.pad(effects.reshape(len(chosen), -1), ((0, 0), (first, 0)))  # earlier ones agree
    words = [
        model.tokenizer.decode(ids[0]) + ", …" * (len(set(ids)) > 1)
        for ids in zip(*(row.clean for row in pairs.rows), strict=True)
    ]
    axes = pd.Index(map(repr, chosen), name="site"), pd.Index(words, name="patched at")
    title = "At which token does each site matter?"
    return Grid(pd.DataFrame(values, *axes), title, _unit(metric, into), on(model, pairs))


@hashes_once
def patch_paths(
    model: Model,
    pairs: Any,
    receivers: Any = "logits",
    *,
    ports: str = "qkv",
    into: str = "clean",
    metric: Any = "logit-difference",
) -> FoldScores[Site]:
    """Each earlier head's effect by way of the `receivers`' queries, keys or values alone.

    As in Wang et al. (2022), a path may pass through MLPs, and through no other head.
    """
    cfg, metric = model.cfg, as_metric(metric)
    if not isinstance(ports, str) or not ports or set(ports) - set("qkv"):
        raise SlantError(f"`ports` is {ports!r}. Give one or more of the letters q, k and v.")
    if isinstance(receivers, str) and receivers.startswith("logit"):
        to = "the logits"
        senders = _checked(model, pairs, "heads", into)
        ends = Patch((Piece(f"blocks.{cfg.n_layers - 1}.hook_resid_post"),))
    else:
        heads = _checked(model, pairs, receivers, into)
        to = f"{', '.join(map(repr, heads))} <{ports}>"
        ends = Patch(tuple(Piece.of(head, cfg, port) for head in heads for port in ports))
        senders = [x for x in Head.every(cfg) if x.layer < max(head.layer for head in heads)]
    if not senders:
        raise SlantError("No head comes before layer 0. Choose a later receiver.")
    frozen = list(map(Head.hook_at, range(cfg.n_layers)))
    outlets = list({piece.hook: 0 for piece in ends.pieces})

    def measure(asked: Asked, slots: int) -> Tensor:
        (target, source), runner = sides(asked, into), asked.runner
        kept, given, found = (
            runner.read(target, frozen),
            runner.read(source, frozen),
            list[Tensor](),
        )
        copies = max(1, slots // target.tokens.numel())
        for layer in range(senders[-1].layer + 1):
            own = [Patch((Piece.of(x, cfg),)) for x in senders if x.layer == layer]
            for some in (own[i : i + copies] for i in range(0, len(own), copies)):
                taps = planting(asked, [Patch(tuple(map(Piece, frozen[layer + 1 :])))], kept)
                taps |= planting(asked, some, given)
                arrived = runner.read(target, outlets, taps, len(some))
                found += asked.run(target, planting(asked, [ends] * len(some), arrived), len(some))
        return torch.stack([asked.run(target)[0], *found], dim=1)

    table = by_pair(model, pairs, metric, [*frozen, *outlets], measure, ("paths", ends, into))
    effects = _effects(table[:, 0], table[:, 1:], into)
    scores = FoldScores.of_pairs(_unit(metric, into), senders, effects, pairs)
    return scores.on_data(f"{on(model, pairs)}; paths into {to}")


def _checked(model: Model, pairs: Pairs, sites: Any, into: str) -> Sequence[Site]:
    check_pairs(model, pairs)
    check_choice("run to patch into", into, EFFECTS)
    if isinstance(sites, str) and not any(map(str.isdigit, sites)):
        check_choice("kind of site", sites, KINDS)
        return KINDS[sites].every(model.cfg)
    if not (chosen := list(dict.fromkeys(as_sites(sites)))):
        raise SlantError("There are no sites to patch. Give one such as slant.Head(10, 9).")
    return chosen


def _effects(
    before: Float[np.ndarray, " pair"], after: Float[np.ndarray, "pair patch"], into: str
) -> Float[np.ndarray, "pair patch"]:
    return (before[:, None] - after) * (1 if into == "clean" else -1)


def _unit(metric: Metric, into: str) -> str:
    return f"{EFFECTS[into]} {metric.name.replace('-', ' ')}"
