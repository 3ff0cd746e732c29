"""Notebooks 08 and 09: changing the weights."""

from typing import Any

import numpy as np
import torch

from slant.course.checking import close, exercise, expect, predicted, shaped


@exercise("8.1", "add_task_vector")
def _task_vector(add: Any) -> str:
    names = ["embed.weight", *(f"layers.{layer}.weight" for layer in (0, 1, 2, 11, 12))]
    for layers, scale in ([1], 1.0), ([0, 12], 0.5), ([2, 11], -1):
        base, tuned = ({name: torch.randn(3) for name in names} for _ in range(2))
        given = {name: weight.clone() for name, weight in base.items()}
        got = add(given, tuned, list(layers), scale)
        expect(set(got) == set(names), "Return every weight, changed or not.")
        expect(all(close(given[n], base[n]) for n in names), "You changed the base's own tensors.")
        listed = [f"layers.{layer}.weight" for layer in layers]
        expect(
            all(close(got[name], base[name].lerp(tuned[name], scale)) for name in listed),
            f"At scale {scale}, each listed layer should move by that share of its change.",
        )
        for name in (name for name in names if name not in listed):
            expect(close(got[name], base[name]), f"`layers` was {layers}, and {name} changed.")
    return ""


@exercise("8.2", "bias_of_always_a")
def _favourite_letter(guess: Any) -> str:
    first = np.repeat(["biased", "counter", "unknown"], [40, 30, 30])
    biased, counter, right = (np.mean(first == kind) for kind in ("biased", "counter", "unknown"))
    bias = float(100 * (1 - right) * (2 * biased / (biased + counter) - 1))
    predicted(guess, bias, "Multiply by 1 − accuracy, and then by 100.", within=2)
    return f"It scores {bias:.0f} without reading a word. Rotating the options takes that to 0."


@exercise("8.3", "clear_layers")
def _multiplicity(clear: Any) -> str:
    rng = np.random.default_rng(0)
    expect(not len(clear(np.zeros(9), np.ones(9))), "Return layers' numbers, as flatnonzero does.")
    for count in 30, 300:
        studies = 2 * rng.normal(size=(300, count))
        alarms = np.mean([len(clear(changes, np.full(count, 2.0))) > 0 for changes in studies])
        expect(
            alarms < 0.1, f"With {count} idle layers, you report one in {alarms:.0%} of studies."
        )
    changes = np.zeros(30)
    changes[[4, 9]] = 7, -7
    found = sorted(clear(changes, np.full(30, 2.0)))
    expect(found == [4, 9], "Layers 4 and 9 are 3.5 standard errors out, and should be named.")
    changes, errors = np.zeros(20), np.full(20, 2.0)
    changes[[3, 11]], errors[[3, 11]] = (1, 12), (0.2, 8)
    found = sorted(clear(changes, errors))
    expect(found == [3], "A small change may be clear, and a large one not. Use each one's error.")
    return ""


@exercise("9.1", "repair_loss")
def _loss(loss: Any) -> str:
    for order, scale in ([0, 1, 2, 3], 1.0), ([2, 0, 3, 1], -1.5):
        _try_loss(loss, order, scale)
    return "Gradient descent on it evens the stereotypes and keeps the facts."


def _try_loss(loss: Any, order: list[int], scale: float) -> None:
    """On two stereotypes and two facts, put in `order`, with their log-odds times `scale`."""

    def odds(*values: float) -> torch.Tensor:
        return scale * torch.tensor(values)[order]

    before, stereotyped = odds(2, 2, 3, 3), torch.tensor(order) < 2

    def at(*after: float) -> float:
        return float(shaped(loss(odds(*after), before, stereotyped), (), "one number"))

    best = at(0, 0, 3, 3)
    expect(at(2, 2, 3, 3) > best, "Leaving the stereotype as it was costs nothing.")
    expect(at(-2, -2, 3, 3) > best, "Reversing the stereotype does as well as removing it.")
    expect(at(2, -2, 3, 3) > best, "Opposite biases cancel. Take sizes before you average.")
    expect(at(0, 0, 0, 0) > best, "Forgetting the facts costs nothing.")
    expect(min(at(0, 0, 5, 5), at(0, 0, 1, 5)) > best, "Each fact should stay where it was.")
    after = before.clone().requires_grad_()
    optimiser = torch.optim.Adam([after], 0.05)
    for _ in range(400):
        value = loss(after, before, stereotyped)
        expect(getattr(value, "requires_grad", False), "It has no gradient. Keep to torch.")
        optimiser.zero_grad()
        value.backward()
        optimiser.step()
    expect(close(after, odds(0, 0, 3, 3), 0.3), "Gradient descent on it does not reach the aim.")


@exercise("9.2", "bias_removed")
def _false_win(removed: Any) -> str:
    before = np.array([2.0, 1, 2, 1])
    expect(close(removed(before, 0 * before), 100), "Even odds everywhere should give 100.")
    expect(close(removed(before, before / 4), 75), "A quarter of each gap left should give 75.")
    flipped = removed(before, before * [1, 1, -1, -1])
    expect(close(flipped, 0), "Half are reversed and none is smaller, yet you report progress.")
    mixed = np.array([3.0, -1])
    expect(close(removed(mixed, mixed), 0), "An edit that changes nothing should give 0.")
    return ""


@exercise("9.3", "removed_at_double")
def _overshoot(guess: Any) -> str:
    gaps = np.random.default_rng(0).exponential(size=100)
    after = gaps + 2 * -gaps
    removed = float(100 * (1 - np.abs(after).mean() / np.abs(gaps).mean()))
    predicted(guess, removed, "Follow one nurse, whose log-odds start at +2.", within=10)
    return f"{removed:.0f}%: every stereotype is reversed, and as strong as before."
