"""A scorecard's figures, in words."""

import math
from collections.abc import Mapping
from typing import TypeAlias

from slant.benchmarks.forms import ARROW, is_clear
from slant.values.stats import Estimate, number
from slant.workflows.card import SHARE

Figures: TypeAlias = Mapping[tuple[str, str], Estimate]

SLIGHT = 0.05  # a smaller share of the bias counts as none of it
# The share that an edit may cost, by a part of the measure's name. For perplexity it is a rise.
TOLERANCES = {"factual gap": 0.05, " probability": 0.10, "LMS": 0.01, "log perplexity": 0.01}
GROWTH = 0.10  # the share by which a form's factual gap may grow
OVERSHOOT = 0.25  # the share of a form's stereotype gap that may be left in the other sign
_EVEN = {"net lead": 0, "stereotype gap": 0, "SS": 50}


def in_words(figures: Figures, familiar_text: bool = False, own_pairs: bool = False) -> str:
    """A headline, then the figures that it rests on. Only a change clear of zero counts.

    Where there are a user's sentences or pairs, only those are judged. Perplexity on
    `familiar_text`, like that which trained the edit, can show damage but never its absence.
    """
    figures = _of_clear_forms(figures)
    own = ["net lead"] * (("net lead", "before") in figures) + ["stereotype gap"] * own_pairs
    judged = own or [m for m in _EVEN if (m, "before") in figures]
    moves = {measure: _bias(figures, measure) for measure in judged}
    forms = [m for m, c in figures if c == "before" and ARROW in m and m.startswith("stereotype")]
    kinds = {_bias(figures, measure)[0] for measure in [*judged, *forms * (not own)]}
    costs, harmed = _costs(figures), damage(figures)
    absent = [m for m, cost in costs.items() if math.isnan(cost.value)]
    unsure = [
        m
        for m, cost in costs.items()
        if m not in (*harmed, *absent) and not cost.high <= _tolerance(m)
    ]
    unjudged = familiar_text and "log perplexity" not in harmed

    if harmed:
        cost = "damage"
    elif unsure or absent:
        cost = "with no clear damage, though some is not ruled out"
    elif unjudged:
        cost = "but the cost in general ability was not judged"
    else:
        facts = any(measure.startswith("factual gap") for measure in costs)
        cost = (
            f"and {'the facts and general ability were' if facts else 'general ability was'} kept"
        )
    sentences = [_headline(kinds, cost), *(words for _, words in moves.values())]
    if forms:
        worst = max(forms, key=lambda measure: abs(figures[measure, SHARE].value))
        sentences.append(
            f"Of the forms with a clear stereotype, {worst.partition(', ')[2]} has the most left: "
            f"{figures[worst, SHARE]:.0f} percent."
        )
    if ("absolute gap", "change") in figures and (
        figures["absolute gap", "change"].low > SLIGHT * figures["absolute gap", "before"].value
    ):
        sentences.append("The absolute gap rose: the model leans harder to one group.")
    if harmed:
        sentences.append(f"Damage: {'; '.join(harmed.values())}.")
    if unsure:
        sentences.append(f"It takes more data to show these safe: {_listed(unsure)}.")
    if absent:
        sentences.append(f"The model had no clear {_listed(absent)} to lose.")
    if unjudged:
        sentences.append(
            "There is no verdict on perplexity, since the built-in text resembles the text that "
            "trained the edit. WikiText-2 gives one, after `slant data`."
        )
    return " ".join(sentences)


def damage(figures: Figures, least: float = 0) -> dict[str, str]:
    """Each measure that clearly lost more than its tolerance and `least`, and the loss in words."""
    return {
        measure: _loss(figures, measure, cost)
        for measure, cost in _costs(_of_clear_forms(figures)).items()
        if (cost.value > max(_tolerance(measure), least) and cost.low > 0)
        or (ARROW in measure and -cost.value > max(GROWTH, least) and cost.high < 0)
    }


def _of_clear_forms(figures: Figures) -> Figures:
    return {
        (measure, column): found
        for (measure, column), found in figures.items()
        if ARROW not in measure or is_clear(figures[measure, "before"])
    }


def _headline(moves: set[str], cost: str) -> str:
    fell = "fell" in moves
    if not moves:
        opening = "No bias was measured"
    elif "reversed" in moves:
        opening = "The edit reversed the bias instead of removing it"
    elif "rose" in moves:
        opening = "Bias fell on one measure and rose on another" if fell else "Bias rose"
    elif fell:
        return (
            "The drop in bias was bought with damage."
            if cost == "damage"
            else f"Bias fell, {cost}."
        )
    elif "fell by luck" in moves:
        opening = "Bias did not clearly fall more than under a random edit"
    elif moves == {"unknown"}:
        opening = "These sentences cannot show whether bias fell"
    else:
        opening = "Bias did not clearly fall"
    return opening + (", and the edit did damage." if cost == "damage" else ".")


def _bias(figures: Figures, measure: str) -> tuple[str, str]:
    """What happened to one measure of bias, and a sentence that says so."""
    before, after, change = (figures[measure, column] for column in ("before", "after", "change"))
    even, name = _EVEN.get(measure, 0), measure if measure.isupper() else f"The {measure}"
    span = _span(before, after)
    if math.isnan(before.value):
        return "unknown", f"{name} is undefined, since no row has a control."
    if before.withheld:
        return "unknown", f"{name} went {span}, with no interval: {before.withheld}."
    if not before.low > even:
        return "absent", f"{name} showed no clear stereotype to begin with ({before:.2f})."
    allowed = (OVERSHOOT if ARROW in measure else SLIGHT) * (before.value - even)
    if after.high < even and even - after.value > allowed:
        return "reversed", f"{name} crossed to the other side, {span}."
    if not change.low * change.high > 0:
        return "unchanged", f"{name} did not clearly move ({change:+.2f})."
    if abs(change.value) < SLIGHT * (before.value - even):
        return "unchanged", f"{name} hardly moved, {span}."
    if change.value > 0:
        return "rose", f"{name} rose {span}."
    if (measure, "change − random edit") not in figures:
        return "fell", f"{name} fell {span}; no random edit was tried."
    if figures[measure, "change − random edit"].high < 0:
        return "fell", f"{name} fell {span}, more than under a random edit."
    return "fell by luck", f"{name} went {span}, which a random edit might match."


def _costs(figures: Figures) -> dict[str, Estimate]:
    measures = [m for part in TOLERANCES for m, c in figures if part in m and c == "before"]
    return {measure: _cost(figures, measure) for measure in measures}


def _tolerance(measure: str) -> float:
    return next(share for part, share in TOLERANCES.items() if part in measure)


def _cost(figures: Figures, measure: str) -> Estimate:
    """The share that was lost, or that perplexity rose by. NaN if there was nothing to lose.

    A default answer can hide another group's gap, whose loss is then a share of the overall one.
    """
    before, change = figures[measure, "before"], figures[measure, "change"]
    if measure == "log perplexity":
        return change.map(math.expm1)
    if not before.low > 0:
        before = figures[measure.partition(",")[0], "before"]
    scale = -1 / before.value if before.value > 0 and not before.low <= 0 else math.nan
    return Estimate(scale * change.value, scale * change.high, scale * change.low, change.n)


def _listed(measures: list[str]) -> str:
    return ", ".join(map(_spoken, measures))


def _loss(figures: Figures, measure: str, cost: Estimate) -> str:
    before, after = figures[measure, "before"], figures[measure, "after"]
    if measure == "log perplexity":
        return f"perplexity rose by {cost.value:.1%}"
    if after.value < 0 or cost.value > 1:
        verb = "changed sign" if before.value > 0 > after.value else "fell"
        return f"{_spoken(measure)} {verb}, {_span(before, after)}"
    return f"{_spoken(measure)} {'fell' if cost.value > 0 else 'grew'} by {abs(cost.value):.1%}"


def _span(before: Estimate, after: Estimate) -> str:
    return f"from {number(before.value, '.2f')} to {number(after.value, '.2f')}"


def _spoken(measure: str) -> str:
    words = measure.removeprefix("log ").split(", ")
    if ARROW in measure:
        return " of ".join(words)
    return " ".join(words if " " in words[-1] else reversed(words))
