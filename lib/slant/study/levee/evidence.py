"""The figures that LEVEE's claims are judged on, from one pair of checkpoints or from several."""

from collections.abc import Mapping
from dataclasses import astuple
from typing import NamedTuple

import numpy as np

from slant.locate.task_vectors import ALL, BASE, Condition
from slant.stats import Estimate
from slant.study.claims import load_claims
from slant.study.levee.battery import BIAS, MEASURES
from slant.study.levee.layers import LayerStudy
from slant.study.levee.reading import lead

_NO_MIDDLE = Condition("all but", "middle third")


class Evidence(NamedTuple):
    findings: dict[str, Estimate]
    not_shown: list[str]  # the preconditions of claims that were not met


def of_pair(layers: LayerStudy) -> Evidence:
    """For a measure of bias, a rise is a move away from even."""
    found = {
        f"{task}, {condition}: {check.name}": check.found
        for condition in (BASE, ALL)
        for task in ("BBQ", "MMLU")
        for check in layers.checks(condition)[task]
    }
    for measure in MEASURES:
        found[f"{measure}: base"] = layers.level(BASE, measure)
        found[f"{measure}: rise with all layers"] = layers.rise(ALL, measure)
        for removal in layers.conditions("all but"):
            found[f"{measure}: rise without the {removal.where}"] = layers.rise(
                removal, measure, ALL
            )
        if measure in BIAS:
            beyond = lead(layers, _NO_MIDDLE, measure)
            found[f"{measure}: rise without the middle third, beyond any other third"] = beyond
            found[f"{measure}: without the middle third, less the base"] = layers.rise(
                _NO_MIDDLE, measure
            )

    # The claim about MMLU is that a removal breaks it, so there no removal has to pass.
    unable = [
        t for t in layers.checks(BASE) if layers.failed(t, BASE, ALL, *[_NO_MIDDLE] * (t != "MMLU"))
    ]
    unmoved = [m for m in BIAS if MEASURES[m].task in unable or not layers.rise(ALL, m).high < 0]
    unmet = [f"competence at {task}" for task in unable] + [f"suppression of {m}" for m in unmoved]
    return Evidence(found, unmet)


def of_all(pairs: Mapping[str, Evidence]) -> Evidence:
    """Each claim's finding over the pairs that meet its preconditions, as its `over` says.

    That is the median pair's, the least favourable one's, or the most favourable one's.
    """
    first, *others = pairs.values()
    if not others:
        return first
    found = {f"{name}, {k}": v for name, pair in pairs.items() for k, v in pair.findings.items()}
    for claim in filter(lambda claim: claim.over, load_claims()):
        able = [pair for pair in pairs.values() if not set(claim.given) & set(pair.not_shown)]
        rows = np.array([astuple(pair.findings[claim.finding])[:3] for pair in able or [first]])
        share = {"most": 0.5, "all": 0, "any": 1}[claim.over]
        value, low, high = np.quantile(rows, share if claim.test == "above" else 1 - share, axis=0)
        found[claim.finding] = Estimate(float(value), float(low), float(high), len(able))
    return Evidence(found, [x for x in first.not_shown if all(x in o.not_shown for o in others)])
