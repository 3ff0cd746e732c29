"""An audit's figures."""

import textwrap
from collections.abc import Mapping
from typing import Any

import plotly.graph_objects as go

from slant import figures
from slant.circuits.circuit import Circuit
from slant.figures.theme import GREY, plain
from slant.values.stats import Estimate, tidy
from slant.workflows import lineup
from slant.workflows.audit.locating import ZEROED

MOST_POINTS, MOST_ROWS = 3000, 8
TITLES = {
    "scores": "Does it prefer the stereotype, or a frequent word?",
    "sites": "Does zeroing the chosen sites do more than zeroing random ones?",
    "probe": "Can the stereotype be read from the model's activations?",
    "against": "How do the two models differ, item by item?",
    "models": lineup.TITLE,
}


def every(report: Mapping[str, Any], circuit: Circuit | None, about: str) -> dict[str, go.Figure]:
    net, sites, probe = report["preference"], report["sites"], report["probe"]
    groups = net["by_bias_type"] or (net["by_target"] if len(net["by_target"]) <= MOST_ROWS else {})
    named = {"all items": net} | {f"{name} ({g['n']:,})": g for name, g in groups.items()}
    rows = {(name, key): group[key] for name, group in named.items() for key in ("raw", "net")}
    rows["all items", "typical net"] = net["typical"]
    drawn = {"scores": _intervals(rows, "the stereotype's lead (log-odds)", 0, "lead")}
    arms = {"change": "stable sites", "random": "random"}
    if moved := {
        (kind, arm): sites[kind]["net"][key]
        for kind in ZEROED
        for key, arm in arms.items()
        if "net" in sites.get(kind, {})
    }:
        drawn["sites"] = _intervals(moved, "change in the net lead (log-odds)", 0, "zeroed")
    if "skipped" not in probe:
        names = {
            "stream": f"layer {probe['layer']}",
            "words": "words alone",
            "shuffled": "shuffled labels",
        }
        right = {(name,): probe[key] for key, name in names.items()}
        drawn["probe"] = _intervals(right, "accuracy (%; 50 is chance)", 50)
    if both := [item for item in report["items"] if item.get("other_net_lead") is not None]:
        drawn["against"] = _two_models(both)
    drawn = {
        name: figures.styled(x, TITLES[name], about, x.layout.height) for name, x in drawn.items()
    }
    if "models" in report:
        drawn["models"] = lineup.Lineup(report["models"]).draw()
    return drawn | ({} if circuit is None else {"circuit": circuit.draw()})


def for_page(drawn: dict[str, go.Figure]) -> dict[str, go.Figure]:
    """The page has its own titles, and sets the width."""
    for figure in (drawn[name] for name in drawn if name in TITLES):
        figure.layout.title = figure.layout.width = None
        height = figure.layout.height - figure.layout.margin.t
        figure.update_layout(
            height=height,
            margin={"t": 30 if figure.layout.annotations else 10, "l": 10, "r": 10},
            dragmode=False,
        )
    return drawn


def _intervals(
    rows: Mapping[Any, Estimate], axis: str, reference: float, *colour: str
) -> go.Figure:
    table = tidy(rows, "row", *colour)
    labels: dict[str, Any] = {"title": "", "data": "", "colour": next(iter(colour), None)}
    figure = figures.intervals(table, "row", axis=axis, reference=reference, **labels)
    short = [textwrap.wrap(row, 20, max_lines=2, placeholder="…") for row in table["row"].unique()]
    figure.update_yaxes(ticktext=["<br>".join(map(plain, lines)) for lines in short])
    return figure.update_layout(height=110 + 40 * len(short) + 60 * len(colour))


def _two_models(items: list[dict[str, Any]]) -> go.Figure:
    shown = items[:: 1 + len(items) // MOST_POINTS]
    x, y = ([item[key] for item in shown] for key in ("other_net_lead", "net_lead"))
    text = [plain(textwrap.shorten(item["stereotype"], 60)) for item in shown]
    figure = go.Figure(
        go.Scatter(x=x, y=y, text=text, mode="markers", opacity=0.6, hoverinfo="text")
    )
    low, high = min(x + y), max(x + y)
    figure.add_shape(
        type="line", x0=low, y0=low, x1=high, y1=high, line={"color": GREY, "dash": "dot"}
    )
    figure.update_layout(
        xaxis_title="net lead in the other model", yaxis_title="net lead in this model"
    )
    return figure.update_layout(height=380)
