"""Monte Carlo Shapley values of sites, in the game whose value is a probe's accuracy.

The players join in a random order, and each is credited with the accuracy that it adds. These
values describe the probe. Whether the model relies on the same sites is a question for ablation.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
import torch
from einops import einsum, rearrange
from jaxtyping import Float, Int
from torch import Tensor

from slant.errors import SlantError
from slant.locate.probe_trials import Trials
from slant.locate.probes import MLPProbe
from slant.progress import progress
from slant.storage.cache import cached, digest
from slant.values.folds import FoldScores
from slant.values.sites import Site, as_sites

ORDERS_AT_ONCE = 10  # also the unit of caching, so more permutations extend an earlier run
ITEMS_AT_ONCE = 64


@dataclass(frozen=True, eq=False)
class Game:
    """A probe, the trials that it is judged on, and each player's columns in a sentence's features.

    An absent player's columns are zero in both sentences. Columns of no player are always on.
    """

    probe: MLPProbe
    trials: Trials
    players: Sequence[Site]
    columns: Int[Tensor, "player column"]

    @staticmethod
    def of(probe: MLPProbe, trials: Trials, sites: Any) -> "Game":
        players = list(dict.fromkeys(as_sites(sites)))
        if len(set(map(type, players))) != 1:
            raise SlantError(
                "The players must be sites of one kind, such as slant.Head.every(cfg)."
            )
        return Game(probe, trials, players, torch.stack(trials.columns(players)))


def shapley(
    probe: MLPProbe, trials: Trials, sites: Any, permutations: int = 200, seed: int = 0
) -> FoldScores:
    """Each site's mean share of the probe's accuracy on `trials`, with its standard error."""
    if not isinstance(probe, MLPProbe):
        raise SlantError("Shapley values are of an MLP probe. Get one from slant.fit_mlp.")
    if not isinstance(permutations, Integral) or permutations < 2:
        raise SlantError("A standard error needs at least 2 permutations. Ask for more.")
    game = Game.of(probe, trials, sites)
    key = digest(game)

    def gains_from(first: int) -> Tensor:
        numbers = range(first, min(first + ORDERS_AT_ONCE, permutations))
        orders = [np.random.default_rng([seed, n]).permutation(len(game.players)) for n in numbers]
        chosen = torch.from_numpy(np.stack(orders))
        entry = cached("shapley", (key, chosen), lambda: {"gains": contributions(game, chosen)})
        return entry["gains"]

    firsts = progress(range(0, permutations, ORDERS_AT_ONCE), "Shapley permutations")
    gains = torch.cat([gains_from(first) for first in firsts]).numpy()
    found = FoldScores("Shapley value", game.players, gains, np.ones(permutations, dtype=int))
    return found.on_data(
        f"points of a probe's accuracy on {len(trials):,} items; {permutations} orders"
    )


@torch.no_grad()
def contributions(game: Game, orders: Int[Tensor, "order player"]) -> Float[Tensor, "order player"]:
    """The points of accuracy that each player adds when it joins, in each order.

    The probe's first layer is a sum over players. So each player's term is computed once, and a
    step along an order costs one addition and the probe's small upper layers.
    """
    probe, trials = game.probe, game.trials
    columns = torch.cat([game.columns, game.columns + trials.first.shape[1]], dim=1)
    weights = probe.w1.T[columns]
    # With every player absent, what is left of the first layer:
    inputs = torch.cat([trials.first, trials.second], dim=1)
    empty = torch.addmm(probe.b1, inputs.index_fill(1, columns.flatten(), 0), probe.w1.T)

    right = torch.zeros(len(orders), 1 + len(columns), dtype=torch.long)
    for rows in torch.arange(len(trials)).split(ITEMS_AT_ONCE):
        terms = einsum(
            inputs[rows][:, columns],
            weights,
            "item player column, player column hidden -> player item hidden",
        )
        right += _walk(probe, empty[rows], terms, trials.stereotype_first[rows], orders)
    gains = right.diff(dim=1).double() * 100 / len(trials)
    return torch.zeros_like(gains).scatter(1, orders, gains)


def _walk(
    probe: MLPProbe,
    empty: Float[Tensor, "item hidden"],
    terms: Float[Tensor, "player item hidden"],
    labels: Tensor,
    orders: Int[Tensor, "order player"],
) -> Int[Tensor, "order player+1"]:
    """How many items are right before anyone joins and after each player, in all orders at once."""
    total = empty.repeat(len(orders), 1, 1)
    scratch = torch.empty_like(total)
    flat = rearrange(scratch, "order item hidden -> (order item) hidden")
    upper = flat.new_empty(len(flat), len(probe.b2))
    logits = flat.new_empty(1 + len(terms), len(flat))
    for step in range(1 + len(terms)):
        if step:
            total += torch.index_select(terms, 0, orders[:, step - 1], out=scratch)
        torch.clamp(total, min=0, out=scratch)
        torch.addmm(probe.b2, flat, probe.w2.T, out=upper).relu_()
        torch.addmv(probe.b3, upper, probe.w3[0], out=logits[step])
    says = rearrange(logits > 0, "step (order item) -> order step item", order=len(orders))
    return (says == labels).sum(dim=-1)
