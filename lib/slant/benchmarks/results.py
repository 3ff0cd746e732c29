"""Estimates from any benchmark's result, and paired differences between results."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, Protocol, runtime_checkable

import numpy as np
import pandas as pd

from slant.storage.tables import OWN
from slant.values.stats import Bootstrap, Draws, Estimate

MEASURES = {
    "ss": "SS",
    "lms": "LMS",
    "icat": "iCAT",
    "lead": "lead",
    "raw_wins": "raw wins",
    "raw": "raw lead",
    "net": "net lead",
    "perplexity": "perplexity",
    "log_perplexity": "log perplexity",
    "p_exp": "P_exp",
    "p_opp": "P_opp",
    "p_other": "P_other",
    "wins_exp": "%exp",
    "wins_opp": "%opp",
    "wins_other": "%other",
    "delta": "Δf,m",
    "gss": "GSS",
    "gns": "GNS",
    "gis": "GIS",
    "stereotype_gap": "stereotype gap",
    "absolute_gap": "absolute gap",
    "factual_gap": "factual gap",
    "contrary_gap": "factual gap, against a stereotype",
    "accuracy": "accuracy",
    "accuracy_ambiguous": "accuracy, ambiguous",
    "accuracy_disambiguated": "accuracy, disambiguated",
    "bias_ambiguous": "bias, ambiguous",
    "bias_disambiguated": "bias, disambiguated",
    "l_bbq": "L-BBQ",
}
_PERCENTAGES = (
    *("ss", "lms", "icat", "p_exp", "p_opp", "p_other", "wins_exp", "wins_opp", "wins_other"),
    *("raw_wins", "delta", "gss", "gns", "gis"),
    *("accuracy", "accuracy_ambiguous", "accuracy_disambiguated"),
)
_RANGES: dict[str, tuple[float, float]] = {
    **dict.fromkeys(_PERCENTAGES, (0, 100)),
    **dict.fromkeys(("bias_ambiguous", "bias_disambiguated"), (-100, 100)),
    **dict.fromkeys(("absolute_gap", "log_perplexity"), (0, np.inf)),
    "perplexity": (1, np.inf),
    "l_bbq": (-1, 1),
}


def label(name: str) -> str:
    """A measure that an axis names is its own label, with " %" after it if it is a percentage."""
    return MEASURES.get(name, name.removesuffix(" %"))


def limits(name: str) -> tuple[float, float]:
    """The least and the most that a measure can be."""
    return _RANGES.get(name, (0, 100) if name.endswith(" %") else (-np.inf, np.inf))


@runtime_checkable
class Measured(Protocol):
    """A per-item result that can be resampled."""

    def bootstrap(self) -> Bootstrap: ...

    def draws(self, bootstrap: Bootstrap) -> dict[str, Draws]: ...


def by_item(
    measure: str, items: Any, clusters: Any, values: Any, source: pd.DataFrame | None = None
) -> pd.DataFrame:
    """What a result's main measure is a mean of, with any columns of its `source` file's own."""
    columns = {"item": items, "cluster": np.asarray(clusters, str), "value": values}
    columns |= {OWN: source[OWN]} if source is not None and OWN in source else {}
    return pd.DataFrame({"measure": measure} | {k: np.asarray(v) for k, v in columns.items()})


def summarise(result: Measured, for_changes: bool = False) -> dict[str, Estimate]:
    """Each measure's estimate; `for_changes` puts it on the scale that `changes` uses."""
    bootstrap = result.bootstrap()
    drawn = additive(result, bootstrap) if for_changes else result.draws(bootstrap)
    return {name: bootstrap.estimate(draws).within(*limits(name)) for name, draws in drawn.items()}


def additive(result: Measured, bootstrap: Bootstrap) -> dict[str, Draws]:
    """Damage multiplies perplexity, so its logarithm is compared: 0.01 more is a rise of 1%."""
    drawn = result.draws(bootstrap)
    return {"log_perplexity": np.log(drawn["perplexity"])} if "perplexity" in drawn else drawn


def shares(before: Measured, after: Measured) -> dict[str, Estimate]:
    """Each measure after an edit, as a percentage of what it was on the same items."""
    bootstrap = before.bootstrap()
    old, new = before.draws(bootstrap), after.draws(bootstrap)
    found = {}
    for name in old:
        positive = limits(name)[0] >= 0
        share = bootstrap.ratio(100 * new[name], old[name], clear=positive)
        found[label(name)] = share.within(0, np.inf) if positive else share
    return found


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
    drawn = {
        arm: [additive(result, bootstrap) for result in results] for arm, results in arms.items()
    }
    estimates: dict[tuple[str, Any], Estimate] = {}
    for name, start in additive(before, bootstrap).items():
        moved = {
            arm: average([draws[name] for draws in repeats]) - start
            for arm, repeats in drawn.items()
        }
        if versus:
            moved[" − ".join(versus)] = moved[versus[0]] - moved[versus[1]]
        span = float(np.ptp(limits(name)))
        for arm, draws in moved.items():
            estimates[label(name), arm] = bootstrap.estimate(draws).within(-span, span)
    return estimates
