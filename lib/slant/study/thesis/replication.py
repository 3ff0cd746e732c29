"""Notebook 06: the same study on two models, and whether their answers agree."""

import math
from collections.abc import Iterable, Mapping

from slant.study.setting import Study
from slant.values.folds import FOLDS, FoldScores
from slant.values.intervals import student
from slant.values.sites import thirds
from slant.values.stats import Estimate

MARGIN = 10  # points by which two models' percentages may differ, and still agree
TESTS = 4  # that the verdict is made of


def studies(run: Study) -> tuple[Study, Study]:
    """The Llama model, and the earlier notebooks' model, both under the profile's [llama] table."""
    settings, earlier = run.profile.llama, run.profile.model
    llama = settings["model"] if run.model_name == earlier else run.model_name
    return run.varied(**settings | {"model": llama}), run.varied(**settings | {"model": earlier})


def relative_depth(study: Study, layer: int) -> int:
    """A layer of `study.layers` as a percentage that both models share."""
    return round(100 * study.layers.index(layer) / max(len(study.layers) - 1, 1))


def by_third(heads: FoldScores) -> dict[str, Estimate]:
    """Heads' Shapley values, summed in each third. Intervals cover the sampled orders alone.

    What one head gains in an order, another loses. So their errors are not independent, and the
    interval is from each order's own sum.
    """
    depth = max(site.layer for site in heads.sites) + 1
    return {
        name: heads.estimate(*(site for site in heads.sites if site.layer in third))
        for name, third in thirds(depth).items()
    }


def difference(a: Estimate, b: Estimate) -> Estimate:
    """a − b, taking the two as independent."""
    value, n = a.value - b.value, min(a.n, b.n)
    if reason := a.withheld or b.withheld:
        return Estimate.without_interval(value, n, reason)
    below, above = (
        math.hypot(a.value - a.low, b.high - b.value),
        math.hypot(a.high - a.value, b.value - b.low),
    )
    return Estimate(value, value - below, value + above, n)


def _as_one_of_all(found: Estimate) -> Estimate:
    """Any one of the `TESTS` can show a difference, so it must allow for the others."""
    stretch = float(student(FOLDS - 1, TESTS) / student(FOLDS - 1))
    return found.map(lambda x: found.value + stretch * (x - found.value))


def alike(a: Estimate, b: Estimate) -> str:
    """Whether two percentages are shown to be within `MARGIN`, or shown not to be."""
    gap = difference(a, b)
    if gap.low > -MARGIN and gap.high < MARGIN:
        return "agree"
    wide = _as_one_of_all(gap)
    return "differ" if wide.low > MARGIN or wide.high < -MARGIN else "inconclusive"


def same_side(estimates: Iterable[Estimate], bar: float) -> str:
    """Whether the models are clearly on one side of `bar`, or clearly on opposite sides."""

    def sides(found: Iterable[Estimate]) -> set[int]:
        return {int(each.low > bar) - int(each.high < bar) for each in found}

    every = list(estimates)
    if sides(every) in ({1}, {-1}):
        return "agree"
    return "differ" if sides(map(_as_one_of_all, every)) == {1, -1} else "inconclusive"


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
