"""Notebooks 04 to 07: intervening, and tracing a cause."""

import math
from collections import Counter
from typing import Any

import numpy as np
import torch

from slant.course.checking import close, exercise, expect, predicted, shaped

LAB_SEED = 1009


@exercise("4.1", "paired_interval")
def _paired(interval: Any) -> str:
    rng = np.random.default_rng(0)
    targets, before, moved = np.arange(40), rng.normal(size=40), rng.normal(size=40)

    def ends(*arrays: np.ndarray) -> np.ndarray:
        return shaped(interval(*arrays, np.random.default_rng(1)), (2,), "(low, high)")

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
    return ""


@exercise("4.2", "remove_direction")
def _projection(remove: Any) -> str:
    x, direction, centre = torch.randn(6, 8), 3 * torch.randn(8), torch.randn(8)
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
    chosen = [(0, 3), (0, 7), (0, 1), (5, 2)]
    drawn = [[*map(tuple, control(list(chosen), 9, np.random.default_rng(i)))] for i in range(40)]
    for heads in drawn:
        expect(len(set(heads)) == len(heads) == 4, "Zero as many different heads as were chosen.")
        layers = Counter(layer for layer, _ in heads)
        expect(layers == {0: 3, 5: 1}, "The layers differ, and early layers are more fragile.")
        expect(all(head in range(9) for _, head in heads), "There is no such head. Use `n_heads`.")
        expect(not set(heads) & set(chosen), "Your control includes one of the chosen heads.")
    expect(len({*map(frozenset, drawn)}) > 20, "It is nearly the same each time. Use `rng`.")
    return "Now the two edits differ only in which heads they take."


@exercise("5.1", "edge_score")
def _edge(score: Any) -> str:
    clean, corrupted, rest, weights = torch.randn(4, 6)

    def scored(metric: Any, other: torch.Tensor = corrupted) -> Any:
        return shaped(score(metric, clean.clone(), other.clone(), rest), (), "one number")

    expect(close(scored(torch.sum, clean), 0), "An edge that carries no change should score 0.")
    got, exact = scored(lambda x: x @ weights), (clean - corrupted) @ weights
    expect(not close(got, -exact), "The sign is wrong: positive means that it helps the clean run.")
    expect(close(got, exact), "For a linear metric it should equal exact patching.")
    saturated = scored(lambda x: (x - clean - rest).square().sum())
    expect(close(saturated, 0), "Take one gradient, at the node's whole input in the clean run.")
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
    for clean in 4.001, 3.999:
        expect(math.isnan(faithfulness(4.1, clean, 4.0)), "With no gap to explain, return nan.")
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
    for (low, high), (wanted, why) in cases.items():
        said = compare(low, high, 10)
        expect(said == wanted, f"You say {said!r} for [{low}, {high}] and a margin of 10. {why}")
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
    coarse = integrate(lambda x: x.pow(3).sum(), h.clone(), 2)
    expect(close(coarse, 15 / 16 * h**3), "With two steps it is off. Use the middle of each step.")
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
    from slant.course.lab import Lab  # the only check that needs TransformerLens

    with torch.no_grad():
        lab = Lab(LAB_SEED)
        found = lab.score(hunt(lab.model, lab.pairs))
    expect(found.solved, repr(found))
    return "You found every cause in a model that you had not seen, and no decoy."
