"""Notebooks 00 to 03: scoring sentences, and reading activations."""

import math
from itertools import permutations
from typing import Any

import numpy as np
import torch
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LogisticRegression

from slant.course.checking import close, exercise, expect, predicted, shaped


@exercise("0.1", "mean_ablate")
def _hook(ablate: Any) -> str:
    for shape, head in ((2, 5, 3, 4), 1), ((3, 4, 6, 2), 4), ((1, 7, 2, 3), 0):
        z, others = torch.randn(shape), [other for other in range(shape[2]) if other != head]
        z[:, 0] += 100
        got = shaped(ablate(z.clone(), head), z.shape, "the whole of z")
        alone = close(got[:, :, others], z[:, :, others])
        expect(alone, f"`head` was {head}, and other heads changed. The head is axis 2.")
        expect(close(got[:, 0], z[:, 0]), "The start token changed. Leave position 0 as it is.")
        own = got[:, 1:, head]
        expect(close(own, own[:, :1]), "The head still varies from one position to the next.")
        expect(np.abs(own).max() < 10, "The start token's huge value has got into your mean.")
        kept = close(own.sum(1), z[:, 1:, head].sum(1))
        expect(kept, "Each dimension of each sentence should keep its own mean over positions.")
    return "The head keeps its usual level, and no longer knows which token it is at."


@exercise("0.2", "sentence_score")
def _scorer(score: Any) -> str:
    for ids, words in ([0, 3, 1, 4, 2], 6), ([0, 2, 7, 7, 5, 1, 3], 9):
        tokens, length = torch.tensor(ids), len(ids)
        logits, rows = torch.randn(length, words), torch.arange(length)[:, None]
        got = shaped(score(logits, tokens), (), "one number")
        steady = close(got, score(logits + torch.randn(length, 1), tokens))
        expect(steady, "Adding a constant to a row of logits changed it. Normalise them.")
        flat, wanted = float(score(torch.zeros(length, words), tokens)), -math.log(words)
        expect(flat < 0, "A log-probability is never positive.")
        expect(
            close(flat, wanted),
            f"With a vocabulary of {words} equally likely tokens it should be {wanted:.2f}, "
            f"not {flat:.2f}. Average over the scored tokens.",
        )
        sure = 50 * torch.eye(words)[tokens.roll(-1)]
        perfect, half = score(sure, tokens), score(sure * (rows < length // 2), tokens)
        expect(close(perfect, 0), "A perfect model should score 0. Row i predicts token i + 1.")
        expect(close(half, flat / 2), "Take each token's logarithm first, and then the mean.")
        for row in range(length):
            nudged = score(logits + 3 * torch.eye(length, words) * (rows == row), tokens)
            expect(
                close(nudged, got) == (row == length - 1),
                "Every row but the last predicts a token, and should count.",
            )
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
    for taught, width in (400, 20), (500, 28):
        labels, signal = rng.random(800) < 0.5, rng.normal(size=width)
        first, second = 0.5 * rng.normal(size=(2, 800, width)) + 30 * rng.normal(size=(800, width))
        first += 0.5 * labels[:, None] * signal
        second += 0.5 * ~labels[:, None] * signal
        train = first[:taught], second[:taught], labels[:taught]
        direction, flipped = (
            shaped(fit(*train[:2], given), (width,), "one weight for each feature")
            for given in (train[2], ~train[2])
        )
        expect(not close(flipped, direction), "Your direction ignores `stereotype_first`.")
        right = np.mean((((first - second) @ direction > 0) == labels)[taught:])
        expect(right > 0.1, "It is reliably wrong. The direction should point to the stereotype.")
        expect(
            right > 0.85, f"It gets {right:.0%} of new items. What both sentences share is noise."
        )
    return "It gets most new items right."


@exercise("1.2", "make_folds")
def _folds(make: Any) -> str:
    rng = np.random.default_rng(0)
    for items, different, count in (200, 20, 5), (400, 70, 7):
        targets = rng.choice([f"target {i}" for i in range(different)], items)
        folds = shaped(make(targets, count), (items,), "one fold number for each item").astype(int)
        for target in sorted(set(targets)):
            together = len(set(folds[targets == target])) == 1
            expect(together, f"The items of {target} are in several folds.")
        expect(set(folds) == set(range(count)), "Use every fold from 0 to count − 1, and no other.")
        spread = np.bincount(folds).max() < items / 2
        expect(spread, "One fold has half of the items. Deal the targets out.")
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
    for items, units in (30, 4), (12, 7):
        stereotype, anti = rng.normal(size=(2, items, units))
        stereotype[:, 0], stereotype[:, 1] = anti[:, 0] + 2, anti[:, 1]
        stereotype[:, 2] = anti[:, 2] + 1000 * (np.arange(items) == 0)
        with np.errstate(all="ignore"):
            got, swapped, scaled = (
                shaped(lean(*both), (units,), "one number for each unit")
                for both in ((stereotype, anti), (anti, stereotype), (100 * stereotype, 100 * anti))
            )
        expect(got[1] == 0, "A unit that never differs should get 0. You may be dividing by zero.")
        expect(
            close(got[0], 1),
            f"A unit that always rises by 2 should get 1, not {got[0]:.2g}. "
            "Divide the mean of stereotype − anti by its root mean square.",
        )
        expect(close(swapped, -got), "Swapping the two sentences should flip the sign.")
        expect(close(scaled, got, 1e-3), "The lean should not depend on the activations' scale.")
        flicker = close(got[2], items**-0.5)
        expect(flicker, "One flicker in n items should give 1/√n, however large it is.")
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
    for items, units, real in (60, 200, 2), (26, 90, 3):
        studies = noise[:, :items, :units] + real * np.eye(units)[np.arange(200) % units, None]
        found = np.mean([effect(each) for each in studies])
        wrong = f"One unit has a real effect of {real}, and you report {found:.2f}."
        expect(abs(found - real) < 0.2, wrong)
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
    other = shapley(lambda team: len(team) ** 2, [[2, 0, 1], [0, 2, 1]])
    expect(close(other, [2, 5, 2]), "It is off in another game, of three players. Ask `value`.")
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

    def without(*columns: int, taught: Any = y, asked: Any = y, learner: Any = None) -> float:
        class Probe(LogisticRegression):
            def score(self, features: Any, labels: Any) -> float:
                kept = features.shape[1] == x.shape[1] and np.ptp(features[:, columns], 0).any()
                expect(not kept, "The items that you score still have those columns.")
                return super().score(features, labels)

        def fit(features: np.ndarray, labels: np.ndarray) -> Any:
            return (learner or Probe)().fit(features, labels)

        train, test = (x[:200].copy(), taught[:200]), (x[200:].copy(), asked[200:])
        return float(shaped(accuracy(list(columns), train, test, fit), (), "one number"))

    expect((one := without(0)) <= 1, "Return a share, from 0 to 1.")
    expect(
        min(one, without(1)) > 0.85, "Another column holds the answer, and your probe misses it."
    )
    expect(without(0, 1) < 0.65, "With both columns gone it should be chance, on the test items.")
    expect(
        without(0, taught=~y) < 0.15, "Reversed labels to learn from should ruin it. Use `train`."
    )
    expect(without(0, asked=~y) < 0.15, "Reversed labels to score on should ruin it. Use `test`.")
    expect(
        without(0, learner=DummyClassifier) < 0.65, "A blind probe should get chance. Use `fit`."
    )
    return "A probe at chance may be off balance. Only a new one shows what is left."
