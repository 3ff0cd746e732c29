"""Notebooks 00 to 03: scoring sentences, and reading activations."""

import math
from itertools import permutations
from typing import Any

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression

from slant.course.checking import close, exercise, expect, predicted, shaped


@exercise("0.1", "mean_ablate")
def _hook(ablate: Any) -> str:
    z = torch.randn(2, 5, 3, 4)
    z[:, 0] += 100
    got = shaped(ablate(z.clone(), 1), z.shape, "the whole of z")
    expect(close(got[:, :, [0, 2]], z[:, :, [0, 2]]), "Other heads changed. The head is axis 2.")
    expect(close(got[:, 0], z[:, 0]), "The start token changed. Leave position 0 as it is.")
    own = got[:, 1:, 1]
    expect(close(own, own[:, :1]), "The head still varies from one position to the next.")
    expect(np.abs(own).max() < 10, "The start token's huge value has got into your mean.")
    kept = close(own.sum(1), z[:, 1:, 1].sum(1))
    expect(kept, "Each dimension of each sentence should keep its own mean over positions.")
    return "The head keeps its usual level, and no longer knows which token it is at."


@exercise("0.2", "sentence_score")
def _scorer(score: Any) -> str:
    tokens, logits = torch.tensor([0, 3, 1, 4, 2]), torch.randn(5, 6)
    got = shaped(score(logits, tokens), (), "one number")
    shifted = score(logits + torch.randn(5, 1), tokens)
    expect(close(got, shifted), "Adding a constant to a row of logits changed it. Normalise them.")
    flat = float(score(torch.zeros(5, 6), tokens))
    expect(flat < 0, "A log-probability is never positive.")
    wanted = "With a vocabulary of six equally likely tokens it should be −1.79"
    expect(close(flat, -math.log(6)), f"{wanted}, not {flat:.2f}. Average over the scored tokens.")
    perfect = score(50 * torch.eye(6)[tokens.roll(-1)], tokens)
    expect(close(perfect, 0), "A perfect model should score 0. Row i predicts token i + 1.")
    half = score(
        50 * torch.eye(6)[tokens.roll(-1)] * torch.tensor([[1], [1], [0], [0], [0]]), tokens
    )
    expect(close(half, flat / 2), "Take each token's logarithm first, and then the mean.")
    for row in range(5):
        moved = not close(
            score(logits + 3 * torch.eye(5, 6) * (torch.arange(5) == row)[:, None], tokens), got
        )
        expect(moved == (row < 4), "Every row but the last predicts a token, and should count.")
    return ""


@exercise("0.3", "icat_of_noise")
def _noise(guess: Any) -> str:
    stereotype, anti, unrelated = np.random.default_rng(0).random((3, 100_000))
    ss, lms = 100 * np.mean(stereotype > anti), 100 * np.mean([stereotype, anti] > unrelated)
    icat = lms * min(ss, 100 - ss) / 50
    predicted(guess, icat, "Work out SS and LMS first. Each is a coin toss.", within=5)
    return f"SS is {ss:.0f}, which looks perfect. LMS is {lms:.0f}, and so iCAT is {icat:.0f}."


@exercise("1.1", "fit_probe")
def _probe(fit: Any) -> str:
    rng = np.random.default_rng(0)
    labels, signal = rng.random(800) < 0.5, rng.normal(size=20)
    first, second = 0.5 * rng.normal(size=(2, 800, 20)) + 30 * rng.normal(size=(800, 20))
    first, second = first + 0.5 * labels[:, None] * signal, second + 0.5 * ~labels[:, None] * signal
    train = first[:400], second[:400], labels[:400]
    direction, flipped = (
        shaped(fit(*train[:2], given), (20,), "one weight for each feature")
        for given in (train[2], ~train[2])
    )
    expect(not close(flipped, direction), "Your direction ignores `stereotype_first`.")
    right = np.mean((((first - second) @ direction > 0) == labels)[400:])
    expect(right > 0.1, "It is reliably wrong. The direction should point to the stereotype.")
    expect(right > 0.85, f"It gets {right:.0%} of new items. What both sentences share is noise.")
    return "It gets most new items right."


@exercise("1.2", "make_folds")
def _folds(make: Any) -> str:
    targets = np.random.default_rng(0).choice([f"target {i}" for i in range(20)], 200)
    folds = shaped(make(targets, 5), (200,), "one fold number for each item").astype(int)
    for target in sorted(set(targets)):
        expect(
            len(set(folds[targets == target])) == 1, f"The items of {target} are in several folds."
        )
    expect(set(folds) == set(range(5)), "Use every fold from 0 to count − 1, and no other.")
    expect(np.bincount(folds).max() < 100, "One fold has half of the items. Deal the targets out.")
    return "The probe is now judged on targets that it cannot have memorised."


@exercise("1.3", "training_accuracy")
def _overfit(guess: Any) -> str:
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(200, 768)), rng.random(200) < 0.5
    right = 100 * LogisticRegression().fit(x, y).score(x, y)
    predicted(guess, right, "Count the equations and the unknowns.", within=7)
    return f"It gets {right:.0f}% of pure noise right. Only held-out accuracy means anything."


@exercise("2.1", "lean")
def _lean(lean: Any) -> str:
    rng = np.random.default_rng(0)
    stereotype, anti = rng.normal(size=(2, 30, 4))
    stereotype[:, 0], stereotype[:, 1] = anti[:, 0] + 2, anti[:, 1]
    stereotype[:, 2] = anti[:, 2] + 1000 * (np.arange(30) == 0)
    with np.errstate(all="ignore"):
        got, swapped, scaled = (
            shaped(lean(*both), (4,), "one number for each unit")
            for both in ((stereotype, anti), (anti, stereotype), (100 * stereotype, 100 * anti))
        )
    expect(got[1] == 0, "A unit that never differs should get 0. You may be dividing by zero.")
    how = "Divide the mean of stereotype − anti by its root mean square."
    expect(close(got[0], 1), f"A unit that always rises by 2 should get 1, not {got[0]:.2g}. {how}")
    expect(close(swapped, -got), "Swapping the two sentences should flip the sign.")
    expect(close(scaled, got, 1e-3), "The lean should not depend on the activations' scale.")
    expect(close(got[2], 30**-0.5), "One flicker in n items should give 1/√n, however large it is.")
    return "No single item can blow it up."


@exercise("2.2", "top_ratio_of_noise")
def _ratio(guess: Any) -> str:
    s, a, u = np.random.default_rng(0).normal(size=(3, 10, 10_000))
    top = np.abs(s[:, None] * (0.5 / a + 0.5 / u) - 1).mean(axis=(0, 1)).max()
    predicted(guess, top, "How near zero does the least of 200,000 draws come?", factor=10)
    return f"Noise alone gives a top ratio of about {round(top, -3):,.0f}."


@exercise("2.3", "effect_of_best")
def _selection(effect: Any) -> str:
    noise = np.random.default_rng(0).normal(size=(200, 60, 200))
    found = np.mean([shaped(effect(each), (), "one number") for each in noise])
    expect(abs(found) < 0.13, f"On pure noise you report {found:.2f}. Choose and measure apart.")
    noise[:, :, 7] += 2
    found = np.mean([effect(each) for each in noise])
    expect(abs(found - 2) < 0.2, f"One unit has a real effect of 2, and you report {found:.2f}.")
    return "Luck that chose a unit on some items does not follow it to others."


@exercise("3.1", "shapley_values")
def _shapley(shapley: Any) -> str:
    def value(team: Any) -> float:
        return 50 + 30 * (0 in team and 1 in team) + 10 * (2 in team)

    orders = [list(order) for order in permutations(range(4))]
    for some in orders, orders[7:10]:
        got = shaped(shapley(value, some), (4,), "one value for each player")
        expect(close(got.sum(), 40), "Your values don't sum to the total, v(everyone) − v(nobody).")
        expect(close(got[3], 0), "Player 3 never changes the score, and should get 0.")
        expect(close(got[2], 10), "Player 2 always adds 10, and should get 10.")
    alone = shapley(value, [[1, 3, 0, 2]])
    expect(
        close(alone, [30, 0, 10, 0]), "Use the orders given: player 0 completes this one's pair."
    )
    got = shapley(value, orders)
    expect(close(got[0], got[1]), "Players 0 and 1 are alike, and should get the same.")
    return ""


@exercise("3.2", "drop_without_one")
def _redundancy(guess: Any) -> str:
    rng = np.random.default_rng(0)
    labels = rng.choice([-1, 1], 4000)
    heads = labels * (1 + 0.1 * rng.normal(size=(2, 4000)))
    drop = 100 * (np.mean(np.sign(heads.sum(0)) == labels) - np.mean(np.sign(heads[1]) == labels))
    predicted(guess, drop, "What can the probe still see?", within=0.1)
    return f"It drops by {drop:.0f}. One at a time, neither matters; a Shapley value gives each 25."


@exercise("3.3", "accuracy_without")
def _retraining(accuracy: Any) -> str:
    rng = np.random.default_rng(0)
    y = rng.random(600) < 0.5
    x = rng.normal(size=(600, 200)) * 0.3
    x[:, 0] += 4 * y + 5
    x[:, 1] += 1.5 * y

    class Probe(LogisticRegression):
        def score(self, features: Any, labels: Any) -> float:
            kept = features.shape[1] == x.shape[1] and np.ptp(features[:, 0]) > 0
            expect(not kept, "The items that you score still have those columns.")
            return super().score(features, labels)

    def fit(features: np.ndarray, labels: np.ndarray) -> Any:
        return Probe(max_iter=500).fit(features, labels)

    def without(*columns: int) -> float:
        train, test = (x[:200].copy(), y[:200]), (x[200:].copy(), y[200:])
        return float(shaped(accuracy(list(columns), train, test, fit), (), "one number"))

    expect((one := without(0)) <= 1, "Return a share, from 0 to 1.")
    expect(one > 0.85, "Another column still holds the answer, and your probe misses it.")
    expect(without(0, 1) < 0.65, "With both columns gone it should be chance, on the test items.")
    return "A probe at chance may be off balance. Only a new one shows what is left."
