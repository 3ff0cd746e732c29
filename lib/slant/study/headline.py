"""The figure that closes notebook 09, and opens the README."""

import plotly.graph_objects as go

from slant import figures
from slant.study.records import Findings
from slant.values.stats import tidy
from slant.workflows.card import SHARE


def every_method(findings: Findings) -> go.Figure:
    """From that notebook's findings."""
    kept, gap = (f": {name} gap, {SHARE}" for name in ("factual", "stereotype"))
    methods = [name.removesuffix(kept) for name in findings if name.endswith(kept)]
    table = tidy({method: findings[method + kept] for method in methods}, "condition")
    left = [findings[method + gap] for method in methods]
    table["x"], table["x_low"], table["x_high"] = zip(
        *((100 - each.value, 100 - each.high, 100 - each.low) for each in left), strict=True
    )
    figure = figures.trade_off(
        table.assign(name=table["condition"]),
        title="Which method removes the stereotype and keeps the facts?",
        data=f"{findings.label}. Gaps are on its test part, and the aim is 100 and 100",
        axis="factual gap kept (%)",
        across="stereotype gap removed (%)",
        reference=100,
    )
    off_the_line = ["bottom right" if value < 100 else "top right" for value in table["value"]]
    return figure.update_traces(textposition=off_the_line).update_layout(height=560)
