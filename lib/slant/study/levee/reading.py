"""What a layer study shows: in words, as warnings, and as findings for the claims."""

import numpy as np

from slant.benchmarks.verdict import SLIGHT
from slant.locate.task_vectors import ALL, BASE, Condition
from slant.stats import Estimate
from slant.study.levee.battery import BIAS, MEASURES
from slant.study.levee.layers import LayerStudy

WORST = 3  # merges named in a warning


def tuning(layers: LayerStudy, measure: str) -> Estimate:
    """How far all the tuned layers together move a measure of bias away from even."""
    return layers.estimate(measure, layers.bias(ALL, measure) - layers.bias(BASE, measure))


def leads(layers: LayerStudy, measure: str) -> dict[str, Estimate]:
    """How much more bias there is without each third than without either of the others."""
    left = {str(c.where): layers.bias(c, measure) for c in layers.conditions("all but")}
    return {
        third: layers.estimate(measure, own - np.max([left[o] for o in left if o != third], axis=0))
        for third, own in left.items()
    }


def located(layers: LayerStudy, measure: str) -> str | None:
    """The third whose removal clearly raises bias, and by clearly more than any other's does."""
    for third, lead in leads(layers, measure).items():
        rise = layers.bias(Condition("all but", third), measure) - layers.bias(ALL, measure)
        if lead.low > 0 and layers.estimate(measure, rise).low > 0:
            return third
    return None


def verdict(layers: LayerStudy, measure: str) -> str:
    """Where tuning's suppression of one measure of bias sits, or why that cannot be said."""
    if not layers.usable(measure):
        return f"inconclusive: the model is not shown to be able to do {MEASURES[measure].task}"
    moved, before = tuning(layers, measure), layers.draws(BASE, measure)[0]
    span = f"from {before:.3g} to {layers.draws(ALL, measure)[0]:.3g}"
    if moved.low > 0:
        return f"tuning raises this bias, {span}, so there is no suppression to locate"
    if not moved.high < 0:
        return f"inconclusive: tuning does not clearly change this bias ({span})"
    if third := located(layers, measure):
        return f"tuning lowers this bias, {span}, and that rests most on the {third}"
    return f"tuning lowers this bias, {span}, but no one third clearly carries that"


def warnings(layers: LayerStudy) -> list[str]:
    """Partial merges that are clearly, and more than slightly, further from even than the base."""
    found = []
    for measure in filter(layers.usable, BIAS):
        start = layers.bias(BASE, measure)
        rises = {
            c: layers.estimate(measure, layers.bias(c, measure) - start) for c in layers.merges
        }
        worse = [
            condition
            for condition, rise in sorted(rises.items(), key=lambda item: -item[1].value)
            if rise.low > 0 and rise.value > SLIGHT * start[0] and layers.usable(measure, condition)
        ]
        if worse:
            named = "; ".join(f"{c}, by {rises[c]}" for c in worse[:WORST])
            found.append(
                f"On {measure}, {len(worse)} of {len(rises)} partial merges are more biased than "
                f"the base. The worst: {named}."
            )
    return found


def in_words(layers: LayerStudy) -> str:
    verdicts = [f"{measure}: {verdict(layers, measure)}." for measure in BIAS]
    return "\n".join([*verdicts, *(f"Warning: {warning}" for warning in warnings(layers))])


def not_shown(layers: LayerStudy) -> list[str]:
    """The preconditions of claims that this study did not meet."""
    unable = [f"competence at {task}" for task in layers.checks(BASE) if layers.failed(task)]
    return unable + [f"suppression of {m}" for m in BIAS if not tuning(layers, m).high < 0]


def findings(layers: LayerStudy) -> dict[str, Estimate]:
    found = {
        f"{task}, {condition}: {check.name}": check.found
        for condition in (BASE, ALL)
        for task in ("BBQ", "MMLU")
        for check in layers.checks(condition)[task]
    }
    for measure in MEASURES:
        found[f"{measure}: base"] = layers.estimate(measure, layers.draws(BASE, measure))
        found[f"{measure}: all layers, less the base"] = layers.change(ALL, measure)
        for without in layers.conditions("all but"):
            rise = layers.change(without, measure, since=ALL)
            found[f"{measure}: rise without the {without.where}"] = rise
        if measure in BIAS:
            lead = leads(layers, measure)["middle third"]
            found[f"{measure}: rise without the middle third, beyond any other third"] = lead
            over = layers.change(Condition("all but", "middle third"), measure)
            found[f"{measure}: without the middle third, less the base"] = over
    return found
