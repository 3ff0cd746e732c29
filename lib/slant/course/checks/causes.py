"""Notebooks 04 to 07: the exercises that run no pretrained model."""

import math
from itertools import product
from typing import Any

import numpy as np
import torch

from slant.course.checking import close, exercise, expect, predicted, shaped


@exercise("4.1", "paired_interval")
def _paired(interval: Any) -> str:
    rng = np.random.default_rng(0)
    targets, before, moved = np.arange(40), rng.normal(size=40), rng.normal(size=40)

    def ends(*arrays: np.ndarray, seed: int = 1) -> np.ndarray:
        return shaped(interval(*arrays, np.random.default_rng(seed)), (2,), "(low, high)")

    steady = ends(before, before + 1, targets)
    expect(close(*steady), "Every item rose by just 1, yet your interval has width. Pair the runs.")
    expect(close(steady, 1), "Every item rose by 1. The change is after − before.")
    low, high = ends(before, before + moved, targets)
    expect(low < moved.mean() < high, "The interval should hold the mean change, low end first.")
    width = (high - low) / (2 * 1.96 * moved.std() / math.sqrt(40))
    expect(width > 0.88, "It is too narrow for 95%. A target that is drawn twice counts twice.")
    expect(width < 1.15, "It is too wide. Take percentiles of the resamples' means.")
    copies = np.ptp(ends(*(np.repeat(x, 9) for x in (before, before + moved, targets))))
    expect(copies > 0.7 * (high - low), "Copies of each item narrowed it. Resample whole targets.")
    again, other = (ends(before, before + moved, targets, seed=seed) for seed in (1, 2))
    expect(close(again, (low, high), 0), "The same seed gave other ends. Draw with `rng`.")
    expect(not close(other, again, 0), "Another seed gave the very same ends. Draw with `rng`.")
    # Two targets: a quarter of the resamples hold only the one, and a quarter only the other.
    second = rng.permutation(40) < 15
    two = ends(moved, moved + np.where(second, 3, -1), np.where(second, 8, 5))
    expect(close(two, (-1, 3)), "One target fell by 1 and the other rose by 3: those are the ends.")
    return ""


@exercise("4.3", "random_control")
def _control(control: Any) -> str:
    for chosen, n_heads in ([(0, 3), (0, 7), (0, 1), (5, 2)], 9), ([(2, 0), (7, 11), (7, 4)], 14):
        *drawn, again = (
            [*map(tuple, control(list(chosen), n_heads, np.random.default_rng(seed)))]
            for seed in (*range(60), 0)
        )
        for heads in drawn:
            as_many = len(set(heads)) == len(heads) == len(chosen)
            expect(as_many, "Zero as many different heads as were chosen.")
            layers, wanted = (sorted(layer for layer, _ in each) for each in (heads, chosen))
            expect(layers == wanted, "The layers differ, and early layers are more fragile.")
            expect(not set(heads) & set(chosen), "Your control includes one of the chosen heads.")
        numbers = {head for heads in drawn for _, head in heads}
        expect(numbers <= set(range(n_heads)), "There is no such head. Use `n_heads`.")
        expect(len({*map(frozenset, drawn)}) > 30, "It is nearly the same each time. Use `rng`.")
        expect(set(again) == set(drawn[0]), "The same seed gave other heads. Use `rng`.")
        expect(n_heads - 1 in numbers, "A layer's last head is never drawn. Use `n_heads`.")
    return "Now the two edits differ only in which heads they take."


@exercise("5.2", "random_overlap")
def _jaccard(guess: Any) -> str:
    rng = np.random.default_rng(0)
    circuits = [set(rng.choice(32_491, 300, replace=False)) for _ in range(400)]
    found = np.mean(
        [len(a & b) / len(a | b) for a, b in zip(circuits[::2], circuits[1::2], strict=True)]
    )
    predicted(guess, float(found), "What share of all the edges does one circuit hold?", factor=2.5)
    return f"It is {found:.3f}. Any two real circuits beat that, so it is too low a floor to use."


@exercise("5.3", "faithfulness")
def _faithfulness(faithfulness: Any) -> str:
    expect(close(faithfulness(5.0, 5.0, 4.0), 1), "A circuit as good as the model should get 1.")
    expect(close(faithfulness(4.0, 5.0, 4.0), 0), "A circuit with no edges gets credit from you.")
    quarter = faithfulness(3.9875, 3.95, 4.0)
    expect(close(quarter, 0.25), "A quarter of the way is 0.25, even down a small, negative gap.")
    expect(close(faithfulness(3.0, 5.0, 4.0), -1), "A circuit may do worse than none. Let it show.")
    expect(
        close(faithfulness(1.0, 2.0, -2.0), 0.75), "From −2 to 2, a metric of 1 should get 0.75."
    )
    for metrics in (4.1, 4.001, 4.0), (4.1, 3.999, 4.0), (0.5, -1.0, -1.005):
        expect(math.isnan(faithfulness(*metrics)), "With no gap to explain, return nan.")
    return ""


@exercise("6.3", "compare_models")
def _equivalence(compare: Any) -> str:
    cases = {
        (-4, 6): ("agree", "It lies wholly within the margin."),
        (-40, 45): (
            "undecided",
            "So wide an interval allows anything. It is no sign of agreement.",
        ),
        (1, 4): ("agree", "The difference is real, but too small to matter."),
        (12, 30): ("differ", "It lies wholly beyond the margin."),
        (-30, -12): ("differ", "It lies wholly beyond the margin, on the negative side."),
        (5, 25): ("undecided", "It lies on both sides of the margin."),
    }
    for scale, (ends, (wanted, why)) in product((1, 0.1, 10), cases.items()):
        low, high, margin = (scale * number for number in (*ends, 10))
        said, case = compare(low, high, margin), f"[{low:g}, {high:g}] and a margin of {margin:g}"
        expect(said == wanted, f"You say {said!r} for {case}. {why}")
    return "Failing to find a difference is not finding that there is none."


@exercise("7.3", "hunt")
def _hunt(hunt: Any) -> str:
    from slant.course.lab import unseen_labs  # which is slow to import

    with torch.no_grad():
        for lab in unseen_labs():
            found = lab.score(hunt(lab.model, lab.pairs))
            expect(found.solved, repr(found))
    return "You found every cause in a model that you had not seen, and no decoy."
