import itertools
import math
from dataclasses import replace

import numpy as np
import pytest
import torch

from slant import Head, Trials
from slant.locate import shapley as module
from slant.locate.probes import fit_mlp
from slant.locate.shapley import Game, contributions, shapley
from slant.values.shapes import Architecture

PLAYERS = 4


@pytest.fixture
def game():
    """Four players of two columns, the last of them all zero, and two columns of no player."""
    stereotype, anti = torch.randn(2, 300, 10, generator=torch.Generator().manual_seed(0))
    stereotype += torch.tensor([1.5, 0, 1, 0, 0.5, 0, 0, 0, 0.5, 0])
    stereotype[:, 6:8] = anti[:, 6:8] = 0
    shape = Architecture(None, n_layers=1, n_heads=5, d_head=2, d_model=10, d_mlp=None)
    trials = replace(Trials.of(stereotype, anti), hooks={Head.hook_at(0): range(10)}, model=shape)
    probe = fit_mlp(trials[range(150)], hidden=(16, 8))
    players = [Head(0, i) for i in range(PLAYERS)]
    return Game.of(probe, trials[150:], players)


def value(game, team):
    keep = torch.ones(10)
    keep[game.columns[[i for i in range(PLAYERS) if i not in team]]] = 0
    return 100 * game.probe.right(game.trials.map(lambda x: x * keep)).mean()


def exact(game):
    """Shapley's formula, over every coalition."""
    values = np.zeros(PLAYERS)
    for player, size in itertools.product(range(PLAYERS), repeat=2):
        for team in itertools.combinations(set(range(PLAYERS)) - {player}, size):
            gain = value(game, {*team, player}) - value(game, team)
            values[player] += gain / math.comb(PLAYERS - 1, size) / PLAYERS
    return values


def test_all_orders_together_give_the_exact_values(game):
    orders = torch.tensor(list(itertools.permutations(range(PLAYERS))))
    np.testing.assert_allclose(contributions(game, orders).mean(0), exact(game), atol=1e-9)


def test_sampled_values_share_out_the_total_and_lie_within_their_errors(game):
    scores = shapley(game.probe, game.trials, game.players, 205)
    assert scores.values.sum() == pytest.approx(value(game, range(PLAYERS)) - value(game, ()))
    assert (np.abs(scores.values - exact(game)) <= 3 * scores.errors).all()
    assert scores[Head(0, 3)] == 0
    assert scores.top(1) == [Head(0, 0)]


def test_standard_errors_match_the_spread_across_seeds(game):
    runs = [shapley(game.probe, game.trials, game.players, 20, seed) for seed in range(60)]
    spread = np.std([run.values[0] for run in runs])
    assert np.mean([run.errors[0] for run in runs]) == pytest.approx(spread, rel=0.25)


def test_more_permutations_extend_a_cached_run(game, monkeypatch):
    shapley(game.probe, game.trials, game.players, 20)
    walked = []
    monkeypatch.setattr(
        module, "contributions", lambda *args: walked.append(1) or contributions(*args)
    )
    shapley(game.probe, game.trials, game.players, 30)
    assert len(walked) == 1
