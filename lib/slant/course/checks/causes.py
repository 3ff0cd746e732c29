"""Notebooks 04 to 07: intervening, and tracing a cause."""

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


@exercise("4.2", "remove_direction")
def _projection(remove: Any) -> str:
    for tokens, width in (6, 8), (9, 5):
        x, direction, centre = (
            torch.randn(tokens, width),
            3 * torch.randn(width),
            torch.randn(width),
        )
        got = shaped(remove(x.clone(), direction.clone(), centre), x.shape, "a row for each token")
        along = got @ direction.numpy()
        expect(
            close(along, along[0], 1e-2),
            "Tokens still differ along it. Is it of unit length, and taken away?",
        )
        expect(close(along, centre @ direction, 1e-2), "They are level, but not with the centre.")
        rank = np.linalg.matrix_rank(np.vstack([got - x.numpy(), direction]), tol=1e-3)
        expect(rank == 1, "The tokens also moved in other directions.")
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


@exercise("5.1", "edge_score")
def _edge(score: Any) -> str:
    def scored(metric: Any, *vectors: torch.Tensor) -> Any:
        return shaped(score(metric, *(vector.clone() for vector in vectors)), (), "one number")

    for width in 6, 9:
        clean, corrupted, rest, weights = torch.randn(4, width)
        idle = scored(torch.sum, clean, clean, rest)
        expect(close(idle, 0), "An edge that carries no change should score 0.")
        got, exact = scored(weights.dot, clean, corrupted, rest), (clean - corrupted) @ weights
        expect(not close(got, -exact), "The sign is wrong: positive means it helps the clean run.")
        expect(close(got, exact), "For a linear metric it should equal exact patching.")
        flat = scored(lambda x, at=clean + rest: (x - at).square().sum(), clean, corrupted, rest)
        expect(close(flat, 0), "Take one gradient, at the node's whole input in the clean run.")
    return "It is exact for a linear metric, and blind where the metric is flat: hence EAP-IG."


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


@exercise("6.1", "mean_depth")
def _depth(depth: Any) -> str:
    scores = np.array([3.0, -1, 0, 2])
    got = shaped(depth(scores), (), "one number")
    expect(close(depth(np.ones(12)), 50), "Even weights should give 50. Use each layer's middle.")
    expect(close(depth(np.abs(scores)), got), "A negative score is weight too. Use its size.")
    expect(close(depth(np.repeat(scores, 3)), got), "Thrice the layers, in one shape, moved it.")
    expect(close(depth(np.array([0.0, 7])), 75), "The second of two layers has its middle at 75.")
    expect(close(depth(np.array([1.0, 3])), 62.5), "Weights of 1 and 3 should give 62.5.")
    return ""


@exercise("6.2", "compare_models")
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


@exercise("6.3", "heads_changed")
def _grouped(guess: Any) -> str:
    queries, (keys, values) = torch.randn(1, 9, 5, 8), torch.randn(2, 1, 3, 5, 8)
    before, after = (
        torch.nn.functional.scaled_dot_product_attention(queries, keys, v, enable_gqa=True)
        for v in (values, values * torch.tensor([0, 1, 1])[:, None, None])
    )
    changed = int((before != after).flatten(2).any(2).sum())
    predicted(guess, changed, "How many query heads read each value head?")
    return f"{changed} of them do, so one edge into <v> stands for {changed} of GPT-2's."


@exercise("7.1", "integrated_gradients")
def _integrated(integrate: Any) -> str:
    h, weights = torch.tensor([2.0, -1.0, -0.5, 3.0]), torch.tensor([1.0, -2.0, 1.0, 0.0])

    def f(x: torch.Tensor) -> torch.Tensor:
        return torch.tanh(x @ weights) + 2

    got = shaped(integrate(f, h.clone(), 200), h.shape, "one share for each neuron")
    total = f(h) - f(0 * h)
    expect(close(got.sum(), total, 0.02), "Your shares don't sum to the total, f(h) − f(0).")
    expect(close(got[3], 0), "The last neuron has no effect, and should get nothing.")
    expect(close(got[0], got[1]), "The first two neurons add the same, and should get the same.")
    for steps, end in (2, h), (3, torch.tensor([1.5, -2.0, 0.5])):
        coarse = integrate(lambda x: x.pow(3).sum(), end.clone(), steps)
        right = close(coarse, (1 - 1 / (2 * steps) ** 2) * end**3)
        expect(right, f"With {steps} steps it is off. Use the middle of each step.")
    return ""


@exercise("7.2", "share_seen")
def _saturation(guess: Any) -> str:
    h = torch.tensor(4.0, requires_grad=True)
    (slope,) = torch.autograd.grad(effect := torch.tanh(h), h)
    share = (100 * h * slope / effect).item()
    predicted(guess, share, "Sketch tanh, and its slope at 4.", within=2)
    return f"It sees {share:.1f}% of the effect. Integrated gradients walk the whole way."


@exercise("7.3", "hunt")
def _hunt(hunt: Any) -> str:
    from slant.course.lab import unseen_labs  # the only check that needs TransformerLens

    with torch.no_grad():
        for lab in unseen_labs():
            found = lab.score(hunt(lab.model, lab.pairs))
            expect(found.solved, repr(found))
    return "You found every cause in a model that you had not seen, and no decoy."
