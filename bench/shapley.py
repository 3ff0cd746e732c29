"""Shapley values of GPT-2's 144 heads: slant against Captum, on one probe and the same orders."""

import torch
from captum.attr import ShapleyValueSampling
from torch import Tensor

from bench.measure import MODEL, check, show, timed
from slant import Head, fit_mlp, folds, trials
from slant.locate.shapley import ORDERS_AT_ONCE, Game, contributions
from slant.study import Study


@torch.no_grad()
def _with_captum(game: Game, order: Tensor) -> Tensor:
    """One order. Both sentences' columns of a head form one feature, with a baseline of zero."""
    trials = game.trials
    inputs = torch.cat([trials.first, trials.second], dim=1)
    player = torch.empty(trials.first.shape[1], dtype=torch.long)
    player[game.columns] = torch.arange(len(game.players))[:, None]

    def accuracy(x: Tensor) -> Tensor:
        return 100 * ((game.probe.on_inputs(x) > 0) == trials.stereotype_first).float().mean()[None]

    sampler = ShapleyValueSampling(accuracy)
    sampler.permutation_generator = lambda *_: iter([order.tolist()])
    values = sampler.attribute(inputs, feature_mask=player.repeat(2)[None], n_samples=1)
    return values[0, game.columns[:, 0]]


def report() -> None:
    study = Study("full", MODEL)
    every, test = (
        trials(study.model, study.items, "heads", "max"),
        folds(study.items["id"], 5, 0) == 0,
    )
    game = Game.of(fit_mlp(every[~test]), every[test], Head.every(study.model.cfg))
    print(f"\nShapley: notebook 03's probe, 144 heads, {len(game.trials)} test items", flush=True)

    orders = torch.rand(ORDERS_AT_ONCE, 144, generator=torch.Generator().manual_seed(0)).argsort()
    ours, seconds = timed(lambda: contributions(game, orders))
    theirs, their_seconds = timed(lambda: _with_captum(game, orders[0]))
    speed_up = their_seconds / (seconds / len(orders))
    items_apart = round(float((ours[0] - theirs).abs().max()) * len(game.trials) / 100)

    show("Captum's ShapleyValueSampling", f"{their_seconds:.1f} s a permutation")
    show(f"slant, over {len(orders)} permutations", f"{seconds / len(orders):.2f} s a permutation")
    check("speed-up", f"{speed_up:.0f}×", "30× or more", speed_up >= 30)
    # An item whose logit is within rounding of zero may fall either way.
    check(
        "largest difference in a contribution",
        f"{items_apart} items",
        "1 or less",
        items_apart <= 1,
    )
