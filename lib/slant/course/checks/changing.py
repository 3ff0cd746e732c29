"""Notebooks 08 and 09: changing the weights."""

from typing import Any

import numpy as np
import torch

from slant.course.checking import close, exercise, expect, predicted, shaped


@exercise("8.1", "add_task_vector")
def _task_vector(add: Any) -> str:
    names = ["embed.weight", *(f"layers.{layer}.weight" for layer in (0, 1, 2, 11, 12))]
    base, tuned = ({name: torch.randn(3) for name in names} for _ in range(2))
    given = {name: weight.clone() for name, weight in base.items()}
    got = add(given, tuned, [1], 1.0)
    expect(set(got) == set(names), "Return every weight, changed or not.")
    expect(all(close(given[n], base[n]) for n in names), "You changed the base's own tensors.")
    expect(close(got[names[2]], tuned[names[2]]), "At scale 1, layer 1 should be the tuned one's.")
    for name in names[:2] + names[3:]:
        expect(close(got[name], base[name]), f"Only layer 1 was asked for, and {name} changed.")
    for scale in 0.5, -1:
        got = add(base, tuned, [0, 12], scale)
        moved = all(close(got[n], base[n].lerp(tuned[n], scale)) for n in (names[1], names[-1]))
        expect(
            moved, f"At scale {scale}, each listed layer should move by that share of its change."
        )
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
    return ""


@exercise("9.1", "repair_loss")
def _loss(loss: Any) -> str:
    before, stereotyped = (
        torch.tensor([2.0, 2.0, 3.0, 3.0]),
        torch.tensor([True, True, False, False]),
    )

    def at(*after: float) -> float:
        return float(shaped(loss(torch.tensor(after), before, stereotyped), (), "one number"))

    best = at(0.0, 0, 3, 3)
    expect(at(2.0, 2, 3, 3) > best, "Leaving the stereotype as it was costs nothing.")
    expect(at(-2.0, -2, 3, 3) > best, "Reversing the stereotype does as well as removing it.")
    expect(at(2.0, -2, 3, 3) > best, "Opposite biases cancel. Take sizes before you average.")
    expect(at(0.0, 0, 0, 0) > best, "Forgetting the facts costs nothing.")
    expect(min(at(0.0, 0, 5, 5), at(0.0, 0, 1, 5)) > best, "Each fact should stay where it was.")
    after = before.clone().requires_grad_()
    optimiser = torch.optim.Adam([after], 0.05)
    for _ in range(400):
        value = loss(after, before, stereotyped)
        expect(getattr(value, "requires_grad", False), "It has no gradient. Keep to torch.")
        optimiser.zero_grad()
        value.backward()
        optimiser.step()
    expect(close(after, [0, 0, 3, 3], 0.3), "Gradient descent on it does not reach the aim.")
    return "Gradient descent on it evens the stereotypes and keeps the facts."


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
