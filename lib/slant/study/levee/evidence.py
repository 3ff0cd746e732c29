"""The figures that LEVEE's claims are judged on, from one pair of checkpoints or from several."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import NamedTuple

import numpy as np

from slant.locate.conditions import ALL, BASE, Condition
from slant.study.claims import load_claims
from slant.study.levee.battery import BIAS, MEASURES
from slant.study.levee.layer_study import LayerStudy
from slant.study.levee.reading import lead
from slant.values.stats import Estimate

_NO_MIDDLE = Condition("all but", "middle third")


class Evidence(NamedTuple):
    findings: dict[str, Estimate]
    not_shown: list[str]  # the preconditions of claims that were not met


class Pair(NamedTuple):
    """One pair's evidence, and its findings again as one of several pairs'."""

    findings: dict[str, Estimate]
    not_shown: list[str]
    among: Callable[[int], dict[str, Estimate]]


def _findings(layers: LayerStudy, pairs: int = 1) -> dict[str, Estimate]:
    """For a measure of bias, a rise is a move away from even."""
    found = {
        f"{task}, {condition}: {check.name}": check.found
        for condition in (BASE, ALL)
        for task in ("BBQ", "MMLU")
        for check in layers.checks(condition)[task]
    }
    for measure in MEASURES:
        rise = partial(layers.rise, measure=measure, tests=pairs)
        found[f"{measure}: base"] = layers.level(BASE, measure)
        found[f"{measure}: rise with all layers"] = rise(ALL)
        for removal in layers.conditions("all but"):
            found[f"{measure}: rise without the {removal.where}"] = rise(removal, since=ALL)
        if measure in BIAS:
            beyond = lead(layers, _NO_MIDDLE, measure, pairs)
            found[f"{measure}: rise without the middle third, beyond any other third"] = beyond
            found[f"{measure}: without the middle third, less the base"] = rise(_NO_MIDDLE)
    return found


def of_pair(layers: LayerStudy) -> Pair:
    # The claim about MMLU is that a removal breaks it, so there no removal has to pass.
    unable = [
        t for t in layers.checks(BASE) if layers.failed(t, BASE, ALL, *[_NO_MIDDLE] * (t != "MMLU"))
    ]
    unmoved = [m for m in BIAS if MEASURES[m].task in unable or not layers.rise(ALL, m).high < 0]
    unmet = [f"competence at {task}" for task in unable] + [f"suppression of {m}" for m in unmoved]
    return Pair(_findings(layers), unmet, partial(_findings, layers))


def of_all(pairs: Mapping[str, Pair]) -> Evidence:
    """Each claim's finding over the pairs that meet its preconditions, as its `over` says.

    That is the median pair's, the least favourable one's, or the most favourable one's. It is
    picked from among the pairs, so the intervals allow for their number.
    """
    first, *others = pairs.values()
    if not others:
        return Evidence(first.findings, first.not_shown)
    found = {f"{name}, {k}": v for name, pair in pairs.items() for k, v in pair.findings.items()}
    wide = [(pair.among(len(pairs)), pair.not_shown) for pair in pairs.values()]
    for claim in filter(lambda claim: claim.over, load_claims()):
        able = [each[claim.finding] for each, unmet in wide if not set(claim.given) & set(unmet)]
        able = able or [first.findings[claim.finding]]
        share = {"most": 0.5, "all": 0, "any": 1}[claim.over]
        rows = [(each.value, each.low, each.high) for each in able]
        value, low, high = np.quantile(rows, share if claim.test == "above" else 1 - share, axis=0)
        reason = next((each.withheld for each in able if each.withheld), None)
        found[claim.finding] = Estimate(float(value), float(low), float(high), len(able), reason)
    return Evidence(found, [x for x in first.not_shown if all(x in o.not_shown for o in others)])
