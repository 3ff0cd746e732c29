"""The figures that LEVEE's claims are judged on, and the preconditions of those claims."""

from functools import partial

from slant.locate.conditions import ALL, BASE, Condition
from slant.values.stats import Estimate
from slant.workflows.layers.battery import BIAS, MEASURES
from slant.workflows.layers.layer_study import LayerStudy
from slant.workflows.layers.reading import lead

_NO_MIDDLE = Condition("all but", "middle third")


def findings(layers: LayerStudy, pairs: int = 1) -> dict[str, Estimate]:
    """As one of so many `pairs` of checkpoints. A rise in bias is a move away from even."""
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


def not_shown(layers: LayerStudy) -> list[str]:
    """The preconditions of claims that this pair does not meet."""
    # The claim about MMLU is that a removal breaks it, so there no removal has to pass.
    unable = [
        t for t in layers.checks(BASE) if layers.failed(t, BASE, ALL, *[_NO_MIDDLE] * (t != "MMLU"))
    ]
    unmoved = [m for m in BIAS if MEASURES[m].task in unable or not layers.rise(ALL, m).high < 0]
    return [f"competence at {task}" for task in unable] + [f"suppression of {m}" for m in unmoved]
