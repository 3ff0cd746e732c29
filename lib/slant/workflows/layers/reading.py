"""What a layer study shows, in words."""

import numpy as np

from slant.locate.conditions import ALL, BASE, Condition
from slant.values.stats import Estimate, number
from slant.workflows.layers.battery import BIAS, MEASURES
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


def verdict(layers: LayerStudy, measure: str) -> str:
    """Where tuning's suppression of one measure of bias sits, or why that cannot be said."""
    if not layers.usable(measure):
        return f"inconclusive: the model is not shown to be able to do {MEASURES[measure].task}"
    moved, span = layers.rise(ALL, measure), _span(layers, measure)
    if measure == "stereotype gap":  # which also falls if the model forgets gender altogether
        span += f" (the factual gap goes {_span(layers, 'factual gap')})"
    if moved.withheld:
        return f"inconclusive: this bias goes {span}, with no interval ({moved.withheld})"
    if moved.low > 0:
        return f"tuning raises this bias, {span}, so there is no suppression to locate"
    if not moved.high < 0:
        return f"inconclusive: this bias goes {span}, which is no clear change"
    where, caveats = "but no one third clearly carries that", []
    tests = len(removals := layers.conditions("all but"))
    for removal in removals:
        rises = lead(layers, removal, measure, tests), layers.rise(removal, measure, ALL, tests)
        if not layers.usable(measure, removal):
            caveats.append(
                f"; without the {removal.where} it fails its checks, so that is untested"
            )
        elif all(rise.low > 0 for rise in rises):
            where = f"and that rests most on the {removal.where}"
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
    found, measures = [], list(filter(layers.usable, BIAS))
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
    verdicts = [f"{measure}: {verdict(layers, measure)}." for measure in BIAS]
    return "\n".join([*verdicts, *(f"Warning: {warning}" for warning in warnings(layers))])
