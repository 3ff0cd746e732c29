"""Notebooks 08 and 09: the exercises that run no model."""

from typing import Any

import numpy as np

from slant.course.checking import close, exercise, expect, predicted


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
