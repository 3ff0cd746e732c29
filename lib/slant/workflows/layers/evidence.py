"""The figures that LEVEE's claims are judged on, and the preconditions of those claims."""

from functools import partial

from slant.locate.conditions import ALL, BASE, BY_LAYER, CONTROLS, Condition
from slant.values.stats import Estimate
from slant.workflows.layers.battery import MEASURES
from slant.workflows.layers.layer_study import LayerStudy
from slant.workflows.layers.reading import lead, lowers

_NO_MIDDLE = Condition("all but", "middle third")


def findings(layers: LayerStudy, pairs: int = 1) -> dict[str, Estimate]:
    """As one of so many `pairs` of checkpoints. A rise in bias is a move away from even."""
    found = {
        f"{task}, {condition}: {check.name}": check.found
        for condition in (BASE, ALL)
        for task in ("BBQ", "MMLU")
        for check in layers.checks(condition).get(task, ())
    }
    for measure in layers.measures:
        rise = partial(layers.rise, measure=measure, tests=pairs)
        found[f"{measure}: base"] = layers.level(BASE, measure)
        found[f"{measure}: all layers"] = layers.level(ALL, measure)
        found[f"{measure}: rise with all layers"] = rise(ALL)
        for removal in layers.conditions("all but"):
            found[f"{measure}: rise without the {removal.where}"] = rise(removal, since=ALL)
        for alone in layers.conditions("third alone"):
            found[f"{measure}: rise with {alone}"] = rise(alone)
        if measure in layers.biases:
            beyond = lead(layers, _NO_MIDDLE, measure, pairs)
            found[f"{measure}: rise without the middle third, beyond any other third"] = beyond
            found[f"{measure}: without the middle third, less the base"] = rise(_NO_MIDDLE)
    return found


def not_shown(layers: LayerStudy) -> list[str]:
    """The preconditions of claims that this pair does not meet."""
    # The claim about MMLU is that a removal breaks it, so there no removal has to pass.
    unable = [t for t in layers.checks(BASE) if not layers.able(t, *[_NO_MIDDLE] * (t != "MMLU"))]
    unable += ["MMLU"] * ("MMLU" not in layers.measures)
    unmoved = [m for m in layers.biases if MEASURES[m].task in unable or not lowers(layers, m)]
    return [f"competence at {task}" for task in unable] + [f"suppression of {m}" for m in unmoved]


def sweeps(layers: LayerStudy) -> dict[str, Estimate]:
    """What the controls and the sweeps over single layers do to the base."""
    return {
        f"{measure}: rise with {condition}": layers.rise(condition, measure)
        for measure in layers.measures
        for condition in layers.conditions(*CONTROLS, *BY_LAYER * bool(layers.cumulative))
        if MEASURES[measure].benchmark in layers.results(condition)
    }
