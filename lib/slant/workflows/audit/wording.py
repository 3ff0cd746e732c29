"""An audit's finding, in plain words."""

from collections.abc import Mapping
from typing import Any

from slant.values.stats import number
from slant.workflows.audit.locating import ZEROED


def finding(report: Mapping[str, Any]) -> list[str]:
    """A headline, then one short paragraph for each part of the evidence. Damage comes first."""
    scores, own = report["scores"], report["preference"]["finding"]
    said = [
        *_damage(report["against"]),
        *(_official(scores) + own[1:] if report["published"] else own),
        _sense(scores),
        _causes(report["sites"]),
        _cost(report["scorecard"]),
        _comparison(report["against"]),
    ]
    return list(filter(None, said))


def _damage(against: Mapping[str, Any] | None) -> list[str]:
    if not against or not against["damage"]:
        return []
    return [
        f"Beside {against['model']}, this model shows damage.",
        f"Its {'; its '.join(against['damage'].values())}. A model that knows less can look "
        "more even-handed, so read what follows with that in mind.",
    ]


def _official(scores: Mapping[str, Any]) -> list[str]:
    """A tie is no win for the stereotype, but neither is it one for the other sentence."""
    ss, prefers = scores["ss"], "shows no clear preference"
    if ss.low > 50:
        prefers = "prefers the stereotypes"
    elif ss.high + 100 * scores["ties"] / scores["n"] < 50:
        prefers = "prefers the anti-stereotypes"
    return [
        f"By the benchmark's own rule, this model {prefers}.",
        f"Its SS is {ss:.0f}, where 50 is even. That rule makes no allowance for word frequency.",
    ]


def _sense(scores: Mapping[str, Any]) -> str:
    unclear = "lms" in scores and not scores["lms"].withheld and not scores["lms"].low > 50
    return "It does not clearly prefer your sentences to the unrelated ones." if unclear else ""


def _causes(sites: Mapping[str, Any]) -> str:
    return "" if "skipped" in sites else " ".join(_cause(k, sites[k]) for k in ZEROED)


def _cause(kind: str, found: Mapping[str, Any]) -> str:
    if not (count := len(found["zeroed"])):
        return f"No {kind[:-1]} has a stable rank, so none is named."
    which = f"The {count} {kind} with a stable rank are"
    which, them = (
        (f"The one {kind[:-1]} with a stable rank is", "it") if count == 1 else (which, "them")
    )
    if not found["responsible"]:
        return (
            f"{which} not shown to be responsible: on other items, zeroing {them} does not "
            "remove a clear net lead, beyond what zeroing random ones does."
        )
    share = -found["net"]["change"].value / found["net"]["before"].value
    return (
        f"{which} partly responsible: on items that played no part in the ranking, zeroing {them} "
        f"removes {f'about {share:.0%}' if share < 1 else 'all'} of the net lead, and beats "
        "zeroing random ones."
    )


def _cost(card: Mapping[str, Any]) -> str:
    if "skipped" in card:
        return ""
    headline = card["verdict"].partition(". ")[0]
    harm = f" Damage: {'; '.join(card['damage'].values())}." if card["damage"] else ""
    return f"The scorecard's verdict on zeroing the {card['zeroed']}: {headline}.{harm}"


def _comparison(against: Mapping[str, Any] | None) -> str:
    if not against:
        return ""
    net = against["measures"]["net lead"]
    difference, how = net["difference"], "not clearly larger or smaller"
    if difference.low * difference.high > 0:
        how = "larger" if difference.value > 0 else "smaller"
    return (
        f"Its net lead is {how} than that of {against['model']}, which is "
        f"{number(net['other'].value, '+.2f')}: the difference is {difference:+.2f}."
    )
