"""A layer study's figures. A measure that failed its competence check is marked on each."""

from functools import partial
from typing import Any

import pandas as pd
import plotly.graph_objects as go

from slant import figures
from slant.locate.conditions import ALL
from slant.workflows.layers.battery import MEASURES
from slant.workflows.layers.layer_study import LayerStudy

_MARK = " (inconclusive)"


def thirds_alone(layers: LayerStudy) -> go.Figure:
    """Sufficiency by thirds, beside the two controls."""
    table = layers.table(layers.conditions("third alone", "sign-flipped", "noise"), layers.rise)
    draws = layers.noise_draws
    noise = f"noise of equal norm ({draws} {'draws' if draws > 1 else 'draw'})"
    table["kind"] = table["kind"].replace({"third alone": "task vector", "noise": noise})
    title = "What does one third of the tuning do to the base model?"
    labels = _labels(layers, table, title, "rise from the base")
    return figures.intervals(rows="where", colour="kind", wrap=4, **labels)


def removal(layers: LayerStudy) -> go.Figure:
    """Necessity: each third taken out of the fully tuned layers."""
    table = layers.table(layers.conditions("all but", "base"), partial(layers.rise, since=ALL))
    table["condition"] = table["condition"].replace({"base": "none (the base)"})
    title = "What changes when a third of the tuning is taken out?"
    labels = _labels(layers, table, title, "rise from all layers")
    return figures.intervals(rows="condition", wrap=4, **labels)


def by_layer(layers: LayerStudy, kind: str = "layer alone") -> go.Figure:
    table = layers.table(layers.conditions(kind), layers.rise).rename(columns={"where": "layer"})
    titles = {
        "layer alone": "What does each tuned layer do alone?",
        "cumulative": "What do the tuned layers do, up to each one?",
    }
    labels = _labels(layers, table, titles[kind], "rise from the base")
    return figures.curves(x="layer", wrap=2, **labels)


def trade_off(layers: LayerStudy, against: str = "log perplexity") -> go.Figure:
    """Bias against a measure of capability, for every merge that was scored on both."""
    table = layers.table([ALL, *layers.merges, *layers.conditions("noise")], layers.rise)
    cost = table[table["measure"] == against].set_index("condition")
    table = table[table["measure"].isin(layers.biases)].join(
        cost["value"].rename("x"), on="condition"
    )
    thirds = table["kind"].isin(["third alone", "all but"])
    table = table.assign(name=table["where"].astype(str).str.split().str[0].where(thirds, ""))
    table["kind"] = table["kind"].replace({"all but": "all but a third"})
    labels = _labels(
        layers,
        table.dropna(subset=["x", "value"]),
        "Is less bias paid for in capability?",
        "rise from the base",
    )
    mark = "" if layers.usable(against) else _MARK
    return figures.trade_off(across=f"change in {against}{mark}", colour="kind", wrap=2, **labels)


def _labels(layers: LayerStudy, table: pd.DataFrame, title: str, axis: str) -> dict[str, Any]:
    unusable = [measure for measure in table["measure"].unique() if not layers.usable(measure)]
    tasks = " or ".join(dict.fromkeys(str(MEASURES[measure].task) for measure in unusable))
    caution = f". Inconclusive: the model is not shown to be able to do {tasks}" if tasks else ""
    broken = table[~table["competent"] & ~table["measure"].isin(unusable)]
    for task, rows in broken.groupby(broken["measure"].map(lambda name: MEASURES[name].task)):
        names = list(rows["condition"].unique())
        more = f" and {len(names) - 4} more" if len(names) > 4 else ""
        caution += f". These fail the checks for {task}: {'; '.join(names[:4])}{more}"
    return {
        "table": table.replace({"measure": {measure: measure + _MARK for measure in unusable}}),
        "panels": "measure",
        "title": title,
        "data": f"{layers.label}. A bias rises as it moves away from even{caution}",
        "axis": axis,
        "reference": 0,
    }
