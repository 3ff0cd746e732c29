"""Notebook 09's findings, as its record keeps them."""

from collections.abc import Mapping
from typing import Any

from slant.study.records import load_records
from slant.values.stats import Estimate
from slant.workflows.scorecard import SHARE, Scorecard


def of_cards(cards: Mapping[str, Scorecard]) -> dict[str, Estimate]:
    """What each method leaves of both gaps and of perplexity, and the last one of all else."""
    main, last = ("stereotype gap", "absolute gap", "factual gap", "perplexity"), [*cards][-1]
    return {
        f"{method}: {measure}, {column}": estimate
        for method, card in cards.items()
        for (measure, column), estimate in card.estimates.items()
        if column == SHARE and (measure in main or method == last)
    }


def as_findings(sections: Mapping[str, Mapping[Any, Estimate]]) -> dict[str, Estimate]:
    return {
        "; ".join([section, *key]): estimate
        for section, estimates in sections.items()
        for key, estimate in estimates.items()
    }


def recorded(section: str) -> dict[tuple[str, ...], Estimate]:
    """One of the sections that `as_findings` was given in the recorded `full` run."""
    found = {tuple(name.split("; ")): e for name, e in load_records()["09"].findings.items()}
    return {key[1:]: estimate for key, estimate in found.items() if key[0] == section}
