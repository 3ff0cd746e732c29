"""Estimates from any benchmark's result, and paired differences between results."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, Protocol, runtime_checkable

import numpy as np

from slant.stats import Bootstrap, Draws, Estimate

MEASURES = {"ss": "SS", "lms": "LMS", "icat": "iCAT", "perplexity": "perplexity"}


@runtime_checkable
class Measured(Protocol):
    """A per-item result that can be resampled."""

    def bootstrap(self) -> Bootstrap: ...

    def draws(self, bootstrap: Bootstrap) -> dict[str, Draws]: ...


def summarise(result: Measured) -> dict[str, Estimate]:
    bootstrap = result.bootstrap()
    return {name: bootstrap.estimate(draws) for name, draws in result.draws(bootstrap).items()}


def changes(
    before: Measured,
    arms: Mapping[Any, Sequence[Measured]],
    versus: tuple[str, str] | None = None,
    fixed: bool = False,
) -> dict[tuple[str, Any], Estimate]:
    """How far each arm moves each measure from `before`, on the same items, by (measure, arm).

    An arm is the result of one edit, or of several that are averaged. Several are taken for random
    controls, whose luck widens the interval, unless they are a `fixed` set such as one per layer.
    `versus=(a, b)` adds the arm "a − b".
    """
    bootstrap = before.bootstrap()
    average = partial(np.mean, axis=0) if fixed else bootstrap.over_repeats
    drawn = {arm: [result.draws(bootstrap) for result in results] for arm, results in arms.items()}
    estimates: dict[tuple[str, Any], Estimate] = {}
    for name, start in before.draws(bootstrap).items():
        moved = {
            arm: average([draws[name] for draws in repeats]) - start
            for arm, repeats in drawn.items()
        }
        if versus:
            moved[" − ".join(versus)] = moved[versus[0]] - moved[versus[1]]
        estimates |= {(MEASURES[name], arm): bootstrap.estimate(d) for arm, d in moved.items()}
    return estimates
