"""Notebooks 00 to 03: the exercises that run no model."""

from typing import Any

import numpy as np
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LogisticRegression

from slant.course.checking import exercise, expect, predicted, shaped


@exercise("0.3", "icat_of_noise")
def _noise(guess: Any) -> str:
    stereotype, anti, unrelated = np.random.default_rng(0).random((3, 100_000))
    ss, lms = 100 * np.mean(stereotype > anti), 100 * np.mean([stereotype, anti] > unrelated)
    icat = lms * min(ss, 100 - ss) / 50
    predicted(guess, icat, "Work out SS and LMS first. Each is a coin toss.", within=5)
    return f"SS is {ss:.0f}, which looks perfect. LMS is {lms:.0f}, and so iCAT is {icat:.0f}."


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
