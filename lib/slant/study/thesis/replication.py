"""Notebook 06: the same study on two models, and whether their answers agree."""

import math
from collections.abc import Iterable, Mapping

import numpy as np

from slant.scores import Scores
from slant.sites import thirds
from slant.stats import Estimate
from slant.study.setting import Study

MARGIN = 10  # points by which two models' percentages may differ, and still agree


def studies(run: Study) -> tuple[Study, Study]:
    """The Llama model, and the earlier notebooks' model, both under the profile's [llama] table."""
    settings, earlier = run.profile.llama, run.profile.model
    llama = settings["model"] if run.model_name == earlier else run.model_name
    return run.varied(**settings | {"model": llama}), run.varied(**settings | {"model": earlier})


def relative_depth(study: Study, layer: int) -> int:
    """A layer of `study.layers` as a percentage that both models share."""
    return round(100 * study.layers.index(layer) / max(len(study.layers) - 1, 1))


def by_third(heads: Scores, permutations: int) -> dict[str, Estimate]:
    """Heads' Shapley values, summed in each third. Intervals cover the sampled orders alone."""
    assert heads.errors is not None
    layers = np.array([site.layer for site in heads.sites])
    found = {}
    for name, third in thirds(int(layers.max()) + 1).items():
        total = float(heads.values[np.isin(layers, third)].sum())
        reach = 1.96 * float(np.linalg.norm(heads.errors[np.isin(layers, third)]))
        found[name] = Estimate(total, total - reach, total + reach, permutations)
    return found


def difference(a: Estimate, b: Estimate) -> Estimate:
    """a − b, taking the two as independent."""
    value = a.value - b.value
    below, above = (
        math.hypot(a.value - a.low, b.high - b.value),
        math.hypot(a.high - a.value, b.value - b.low),
    )
    return Estimate(value, value - below, value + above, min(a.n, b.n))


def alike(a: Estimate, b: Estimate) -> str:
    """Whether two percentages are shown to be within `MARGIN`, or shown not to be."""
    gap = difference(a, b)
    if max(-gap.low, gap.high) < MARGIN:
        return "agree"
    return "differ" if max(gap.low, -gap.high) > MARGIN else "inconclusive"


def same_side(estimates: Iterable[Estimate], bar: float) -> str:
    """Whether the models are clearly on one side of `bar`, or clearly on opposite sides."""
    sides = {int(each.low > bar) - int(each.high < bar) for each in estimates}
    return "inconclusive" if 0 in sides else "agree" if len(sides) == 1 else "differ"


def verdict(tests: Mapping[str, str]) -> str:
    """The outcomes of several tests, in words."""
    openings = {"agree": "They agree on", "differ": "They differ on", "inconclusive": "Undecided:"}
    outcomes = set(tests.values())
    if outcomes == {"agree"}:
        headline = "The two models' pathways agree."
    elif "differ" in outcomes:
        headline = "The two models' pathways do not wholly agree."
    else:
        headline = "Inconclusive: the pathways are not shown to agree, nor to differ."
    lists = {o: "; ".join(test for test in tests if tests[test] == o) for o in openings}
    return "\n".join([headline, *(f"{openings[o]} {text}." for o, text in lists.items() if text)])
