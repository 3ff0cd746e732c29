"""The charts that the notebooks share. Tables of estimates come from `stats.tidy`."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import plotly.express as px
import plotly.graph_objects as go

from slant.figures.theme import BLUE, GREY, ORANGE, plain, styled

REFERENCE = {"line": {"color": GREY, "dash": "dot", "width": 1}, "opacity": 1}


def intervals(
    table: pd.DataFrame,
    rows: str,
    *,
    title: str,
    data: str,
    axis: str,
    colour: str | None = None,
    panels: str | None = None,
    reference: float | None = None,
    log: bool = False,
    wrap: int = 0,
) -> go.Figure:
    """A dot and its 95% interval for each of `rows`, with a dotted line at `reference`.

    In this chart and the next two, `wrap` is the most panels that stand side by side.
    """
    placed, ticks = _placed(table, rows, list(table[rows].unique()), colour, spread=0.6)
    figure = px.scatter(
        placed,
        x="value",
        y="place",
        error_x="above",
        error_x_minus="below",
        log_x=log,
        **_grouping(rows, colour, panels, wrap),
    )
    figure.update_traces(marker_size=9, error_x={"width": 0, "thickness": 2})
    count = len(ticks["tickvals"])
    figure.update_yaxes(ticks, title=None, range=[count - 0.5, -0.5])
    figure.update_xaxes(matches=None, dtick=1 if log else None, showticklabels=True)
    figure.update_xaxes(title=axis, row=1).update_xaxes(nticks=4 if wrap else None)
    if reference is not None:
        figure.add_vline(reference, **REFERENCE)
    per_row = 22 + 14 * (table[colour].nunique() if colour else 1)
    height = (100 + per_row * count) * _rows(table, panels, wrap)
    return _finished(figure, table, title, data, height, "error_x")


def curves(
    table: pd.DataFrame,
    x: str,
    *,
    title: str,
    data: str,
    axis: str,
    colour: str | None = None,
    panels: str | None = None,
    reference: float | None = None,
    shared_y: bool = False,
    wrap: int = 0,
) -> go.Figure:
    """Estimates and their 95% intervals at each value of `x`, which are spaced evenly."""
    placed, ticks = _placed(table, x, sorted(table[x].unique()), colour, spread=0.4)
    figure = px.line(
        placed,
        x="place",
        y="value",
        error_y="above",
        error_y_minus="below",
        markers=True,
        labels={"value": axis},
        **_grouping(x, colour, panels, wrap),
    )
    figure.update_traces(marker_size=7, error_y={"width": 0, "thickness": 1})
    step = 1 + len(ticks["tickvals"]) // 20
    ticks |= {key: ticks[key][::step] for key in ("tickvals", "ticktext")}
    figure.update_xaxes(ticks, title=None, tickangle=0, showticklabels=True)
    figure.update_xaxes(title=plain(x), row=1)
    figure.update_yaxes(matches="y" if shared_y else None, showticklabels=True)
    if reference is not None:
        figure.add_hline(reference, **REFERENCE)
    return _finished(figure, table, title, data, 160 + 200 * _rows(table, panels, wrap))


def trade_off(
    table: pd.DataFrame,
    *,
    title: str,
    data: str,
    axis: str,
    across: str,
    colour: str | None = None,
    panels: str | None = None,
    reference: float = 0,
    wrap: int = 0,
) -> go.Figure:
    """Each `condition`'s estimate and 95% interval, at its cost `x` and under its short `name`.

    `x` has an interval too if there are columns `x_low` and `x_high`.
    """
    placed, _ = _placed(table, "condition", list(table["condition"].unique()), None, spread=0)
    sideways = {}
    if "x_low" in table:
        sideways = {
            "error_x": table["x_high"] - table["x"],
            "error_x_minus": table["x"] - table["x_low"],
        }
    figure = px.scatter(
        placed,
        x="x",
        y="value",
        text="name",
        error_y="above",
        error_y_minus="below",
        labels={"value": axis, "x": across},
        **sideways,
        **_grouping("condition", colour, panels, wrap),
    )
    thin = {"width": 0, "thickness": 0.5}
    figure.update_traces(marker_size=8, error_y=thin, error_x=thin if sideways else None)
    figure.update_traces(textposition="top right", textfont_size=11, cliponaxis=False)
    figure.update_yaxes(matches=None, showticklabels=True).update_xaxes(showticklabels=True)
    figure.add_hline(reference, **REFERENCE).add_vline(0, **REFERENCE)
    return _finished(figure, table, title, data, 120 + 280 * _rows(table, panels, wrap))


def _finished(
    figure: go.Figure,
    table: pd.DataFrame,
    title: str,
    data: str,
    height: int,
    error: str = "error_y",
) -> go.Figure:
    """A solid dot with no whiskers would look certain, so one with no interval is hollow."""
    withheld = table[table["low"].isna() & table["value"].notna()]
    if len(withheld):
        for trace in figure.data:
            solid, whiskers = trace.marker.symbol, trace[error].array
            trace.marker.symbol = np.where(np.isnan(whiskers), f"{solid}-open", solid).tolist()
        reasons = "; ".join(dict.fromkeys(withheld.get("withheld", pd.Series()).dropna()))
        data += f". Hollow dots have no interval{reasons and f' ({reasons})'}"
    return styled(figure, title, data, height)


def _rows(table: pd.DataFrame, panels: str | None, wrap: int) -> int:
    return -(-table[panels].nunique() // wrap) if wrap else 1


def _placed(
    table: pd.DataFrame, along: str, order: list[Any], colour: str | None, spread: float
) -> tuple[pd.DataFrame, dict[str, Any]]:
    """Each estimate's whiskers and place on an axis, where colours stand apart; and its ticks."""
    place = table[along].map(order.index).astype(float)
    if colour:
        codes, names = pd.factorize(table[colour])
        place += spread * ((codes + 0.5) / len(names) - 0.5)
    table = table.map(lambda cell: plain(cell) if isinstance(cell, str) else cell)
    whiskers = {"above": table["high"] - table["value"], "below": table["value"] - table["low"]}
    ticks = {"tickvals": list(range(len(order))), "ticktext": list(map(plain, order))}
    return table.assign(place=place, **whiskers), ticks | {"showgrid": False}


def _grouping(along: str, colour: str | None, panels: str | None, wrap: int) -> dict[str, Any]:
    hover = {"place": False, along: True, "value": ":.3g", "low": ":.3g", "high": ":.3g", "n": True}
    facets = {"facet_col": panels, "facet_col_spacing": 0.07}
    if wrap:
        facets |= {"facet_col_wrap": wrap, "facet_row_spacing": 0.2 if wrap > 2 else 0.1}
    return {"color": colour, "symbol": colour, "hover_data": hover, **facets}


def heatmap(table: pd.DataFrame, *, title: str, data: str, unit: str) -> go.Figure:
    """A grid of values, white at zero. The table's index and columns name the axes."""
    reach = float(np.nanmax(np.abs(table.to_numpy()))) or 1.0
    below, above = bool((table < 0).any(axis=None)), not (table.fillna(-1) < 0).all(axis=None)
    cells = go.Heatmap(
        z=table.to_numpy(),
        zmin=-reach * below,
        zmax=reach * above,
        colorscale=[*[BLUE] * below, "white", *[ORANGE] * above],
        colorbar={"title": {"text": plain(unit), "side": "right"}, "thickness": 14},
        xgap=1,
        ygap=1,
    )
    figure = go.Figure(cells)
    for update, labels in (figure.update_xaxes, table.columns), (figure.update_yaxes, table.index):
        text = [plain(label) for label in labels]
        update(title=labels.name, tickvals=list(range(len(text))), ticktext=text, showgrid=False)
    return styled(figure, title, data, height=min(700, max(240, 110 + 26 * len(table))))


def matrix(
    values: Mapping[tuple[str, str], float], rows: str, columns: str, **labels: str
) -> go.Figure:
    """A `heatmap` of values by (row, column), written in if there is room."""
    table = pd.Series(values).unstack(sort=False).rename_axis(index=rows, columns=columns)
    figure = heatmap(table, **labels).update_yaxes(autorange="reversed")
    if len(table.columns) > 8:
        return figure.update_xaxes(tickangle=-60).update_layout(height=860)
    digits = 0 if table.max(axis=None) > 10 else 2
    return figure.update_traces(texttemplate=f"%{{z:.{digits}f}}").update_layout(height=420)


def site_map(table: pd.DataFrame, *, title: str, data: str, unit: str, mark: int = 0) -> go.Figure:
    """Heads' scores by layer and head, from `Scores.grid`, with the largest `mark` written in."""
    top = table.stack().abs().nlargest(mark).index
    text = [[f"{table.at[i, j]:.2f}" if (i, j) in top else "" for j in table] for i in table.index]
    figure = heatmap(table, title=title, data=data, unit=unit)
    hover = "L%{y}H%{x}: %{z:.3g}<extra></extra>"
    return figure.update_traces(text=text, texttemplate="%{text}", hovertemplate=hover)


def token_bars(
    texts: Mapping[str, tuple[Sequence[str], Sequence[float]]], *, title: str, data: str, axis: str
) -> go.Figure:
    """A row of bars for each named text, given as its tokens and one value for each."""
    table = pd.DataFrame(
        {"text": plain(name), "position": i, "token": plain(token), axis: value}
        for name, (tokens, values) in texts.items()
        for i, (token, value) in enumerate(zip(tokens, values, strict=True))
    )
    figure = px.bar(table, x="position", y=axis, color="text", text="token", barmode="group")
    figure.update_traces(textposition="outside", textangle=-90, cliponaxis=False)
    figure.update_layout(uniformtext={"minsize": 11, "mode": "show"})
    low, high = min(table[axis].min(), 0), max(table[axis].max(), 0)
    figure.update_yaxes(range=[1.35 * low, 1.35 * high]).update_xaxes(dtick=1, showgrid=False)
    return styled(figure, title, data, height=360)
