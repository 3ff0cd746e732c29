"""What a layer study shows, in words."""

import numpy as np

from slant.locate.conditions import ALL, BASE, Condition
from slant.values.stats import Estimate, number
from slant.workflows.layers.battery import MEASURES
from slant.workflows.layers.layer_study import LayerStudy
from slant.workflows.verdict import SLIGHT

WORST = 3  # merges named in a warning


def lead(layers: LayerStudy, removal: Condition, measure: str, tests: int = 1) -> Estimate:
    """How much more bias there is without one third than without either of the others.

    A removal that breaks the model is no rival. With no rival left, all layers stand in.
    """
    rivals = [c for c in layers.conditions("all but") if c != removal and layers.usable(measure, c)]
    most = np.max([layers.bias(rival, measure) for rival in rivals or [ALL]], axis=0)
    return layers.estimate(measure, layers.bias(removal, measure) - most, tests)


def lowers(layers: LayerStudy, measure: str) -> bool:
    """Whether all layers lower a bias clearly, and more than slightly."""
    moved = layers.rise(ALL, measure)
    return bool(moved.high < 0 and -moved.value > SLIGHT * layers.bias(BASE, measure)[0])


def needed(layers: LayerStudy, measure: str) -> str | None:
    """The third without which the bias comes back, clearly further than without either other."""
    tests = len(removals := layers.conditions("all but"))
    for removal in removals if lowers(layers, measure) else ():
        rises = lead(layers, removal, measure, tests), layers.rise(removal, measure, ALL, tests)
        if layers.usable(measure, removal) and all(rise.low > 0 for rise in rises):
            return str(removal.where)
    return None


def enough(layers: LayerStudy, measure: str) -> str | None:
    """The third that lowers the bias alone, clearly further than either other does."""
    tests = len(thirds := layers.conditions("third alone"))
    for third in thirds if layers.usable(measure, *thirds) and lowers(layers, measure) else ():
        rivals = [BASE, *(other for other in thirds if other != third)]
        if all(layers.rise(third, measure, rival, tests).high < 0 for rival in rivals):
            return str(third.where)
    return None


def verdict(layers: LayerStudy, measure: str) -> str:
    """Where tuning's suppression of one measure of bias sits, or why that cannot be said."""
    task = MEASURES[measure].task
    if not layers.usable(measure):
        return f"inconclusive: the model is not shown to be able to do {task}"
    moved, span = layers.rise(ALL, measure), _span(layers, measure)
    if measure == "stereotype gap":  # which also falls if the model forgets gender altogether
        span += f" (the factual gap goes {_span(layers, 'factual gap')})"
    if layers.failed(task, BASE):
        span += f" (only once tuned is it shown to be able to do {task})"
    if moved.withheld:
        return f"inconclusive: this bias goes {span}, with no interval ({moved.withheld})"
    if moved.low > 0:
        return f"tuning raises this bias, {span}, so there is no suppression to locate"
    if not moved.high < 0:
        return f"inconclusive: this bias goes {span}, which is no clear change"
    if not lowers(layers, measure):
        return f"tuning barely moves this bias, {span}, so there is no suppression to locate"
    where = "but no one third clearly carries that"
    if third := needed(layers, measure):
        where = f"and that rests most on the {third}"
    caveats = [
        f"; without the {removal.where} it fails its checks, so that is untested"
        for removal in layers.conditions("all but")
        if not layers.usable(measure, removal)
    ]
    return f"tuning lowers this bias, {span}, {where}{''.join(caveats)}"


def _span(layers: LayerStudy, measure: str) -> str:
    """A bias is its distance from even, here as in every figure: an SS of 45 is more than 52."""
    start, end = (number(layers.bias(c, measure)[0], ".3g") for c in (BASE, ALL))
    even = MEASURES[measure].even
    return f"from {start} to {end}" + f" points away from {even}" * bool(even)


def warnings(layers: LayerStudy) -> list[str]:
    """Partial merges that are clearly, and more than slightly, further from even than the base.

    Any merge could raise a warning on any measure, so the intervals allow for all of those tests.
    """
    found, measures = [], list(filter(layers.usable, layers.biases))
    tests = len(measures) * len(layers.merges)
    for measure in measures:
        slight = SLIGHT * layers.bias(BASE, measure)[0]
        rises = {merge: layers.rise(merge, measure, tests=tests) for merge in layers.merges}
        worse = [
            merge
            for merge, rise in sorted(rises.items(), key=lambda item: -item[1].value)
            if rise.low > 0 and rise.value > slight and layers.usable(measure, merge)
        ]
        if worse:
            named = "; ".join(f"{merge}, by {rises[merge]}" for merge in worse[:WORST])
            found.append(
                f"On {measure}, a partial merge is more biased than the base ({len(worse)} of "
                f"{len(rises)}, allowing for {tests} tests). The worst: {named}."
            )
    return found


def in_words(layers: LayerStudy) -> str:
    verdicts = [
        f"{measure}: {verdict(layers, measure)}."
        + (f" Alone, the {third} does most." if (third := enough(layers, measure)) else "")
        for measure in layers.biases
    ]
    return "\n".join([*verdicts, *(f"Warning: {warning}" for warning in warnings(layers))])
