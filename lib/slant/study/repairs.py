"""The recorded repairs, and the figures that notebook 09 draws of them."""

import json
from collections.abc import Mapping
from typing import Any

import plotly.graph_objects as go

from slant import figures
from slant.benchmarks.forms import ARROW, is_clear
from slant.storage.files import DATA
from slant.study.records import Findings
from slant.values.stats import Estimate, tidy
from slant.workflows.card import SHARE


def recorded_report(name: str) -> dict[str, Any]:
    """What `slant repair` or `slant compare` wrote. docs/repair.md has the commands."""

    def read(keys: dict[str, Any]) -> Any:
        return Estimate.from_json({"n": 1} | keys) if "value" in keys else keys

    path = DATA / "results" / "repair" / f"{name}.json"
    return dict(json.loads(path.read_bytes(), object_hook=read))


def every_form(cards: Mapping[str, Mapping[str, Any]], data: str) -> go.Figure:
    """From the `scorecard` of each named report. A form with no clear gap has no share."""
    shares = {
        (name, *measure.split(", ", 1)): row[SHARE]
        for name, card in cards.items()
        for measure, row in card.items()
        if ARROW in measure and " gap, " in measure and is_clear(row["before"])
    }
    figure = figures.intervals(
        tidy(shares, "repair", "gap", "form"),
        "form",
        colour="repair" if len(cards) > 1 else "gap",
        title="How much of each gap is left?",
        data=f"{data}. The aim is 0 for the stereotypes, above, and 100 for the facts, below",
        axis="gap after the repair (% of before)",
        reference=0,
    )
    return figure.add_vline(100, line={"color": "grey", "dash": "dot", "width": 1})


def every_ablation(findings: Findings) -> go.Figure:
    """From notebook 09's findings, which are on job → pronoun alone."""
    kept, gap = (f": {name} gap, {SHARE}" for name in ("factual", "stereotype"))
    methods = [name.removesuffix(kept) for name in findings if name.endswith(kept)]
    table = tidy({method: findings[method + kept] for method in methods}, "condition")
    left = [findings[method + gap] for method in methods]
    table["x"], table["x_low"], table["x_high"] = zip(
        *((100 - each.value, 100 - each.high, 100 - each.low) for each in left), strict=True
    )
    figure = figures.trade_off(
        table.assign(name=table["condition"]),
        title="Can cutting a part out do as well?",
        data=f"{findings.label}. Gaps are on its held-out part, and the aim is 100 and 100",
        axis="factual gap kept (%)",
        across="stereotype gap removed (%)",
        reference=100,
    )
    off_the_line = ["bottom right" if value < 100 else "top right" for value in table["value"]]
    return figure.update_traces(textposition=off_the_line).update_layout(height=560)
