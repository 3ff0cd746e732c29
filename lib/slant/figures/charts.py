"""The charts that the notebooks share. Tables of estimates come from `stats.tidy`."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
import plotly.express as px
import plotly.graph_objects as go
from numpy.typing import ArrayLike

from slant.figures.theme import DIVERGING, GREY, plain, styled
from slant.scores import Scores

_REFERENCE = {"line": {"color": GREY, "dash": "dot", "width": 1}, "opacity": 1}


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
) -> go.Figure:
    """A dot and its 95% interval for each of `rows`, with a dotted line at `reference`."""
    figure = px.scatter(
        _with_whiskers(table),
        x="value",
        y=rows,
        color=colour,
        symbol=colour,
        facet_col=panels,
        facet_col_spacing=0.05,
        log_x=log,
        error_x="above",
        error_x_minus="below",
        hover_data={"value": ":.3g", "low": ":.3g", "high": ":.3g", "n": True},
    )
    figure.update_traces(marker_size=9, error_x={"width": 0, "thickness": 2})
    figure.update_layout(scattermode="group", scattergap=0.5)
    order = [plain(row) for row in table[rows].unique()]
    figure.update_yaxes(title=None, showgrid=False, type="category", categoryarray=order)
    figure.update_yaxes(range=[len(order) - 0.5, -0.5]).update_xaxes(title=axis, matches=None)
    if reference is not None:
        figure.add_vline(reference, **_REFERENCE)
    per_row = 22 + 14 * (table[colour].nunique() if colour else 1)
    return styled(figure, title, data, height=90 + per_row * len(order))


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
    log_x: bool = False,
    shared_y: bool = False,
) -> go.Figure:
    """Estimates and their 95% intervals against `x`, with a dotted line at `reference`."""
    figure = px.line(
        _with_whiskers(table),
        x=x,
        y="value",
        color=colour,
        symbol=colour,
        facet_col=panels,
        facet_col_spacing=0.08,
        log_x=log_x,
        markers=True,
        error_y="above",
        error_y_minus="below",
        labels={"value": axis},
    )
    figure.update_traces(marker_size=7, error_y={"width": 3, "thickness": 1})
    figure.update_xaxes(tickvals=table[x].unique(), showgrid=False)
    figure.update_yaxes(matches="y" if shared_y else None, showticklabels=True)
    if reference is not None:
        figure.add_hline(reference, **_REFERENCE)
    return styled(figure, title, data, height=360)


def _with_whiskers(table: pd.DataFrame) -> pd.DataFrame:
    table = table.map(lambda cell: plain(cell) if isinstance(cell, str) else cell)
    return table.assign(above=table["high"] - table["value"], below=table["value"] - table["low"])


def heatmap(table: pd.DataFrame, *, title: str, data: str, unit: str) -> go.Figure:
    """Signed values, white at zero. The table's index and columns name the axes."""
    reach = float(np.nanmax(np.abs(table.to_numpy()))) or 1.0
    cells = go.Heatmap(
        z=table.to_numpy(),
        zmin=-reach,
        zmax=reach,
        colorscale=DIVERGING,
        colorbar={"title": {"text": unit, "side": "right"}, "thickness": 14},
        xgap=1,
        ygap=1,
    )
    figure = go.Figure(cells)
    for update, labels in (figure.update_xaxes, table.columns), (figure.update_yaxes, table.index):
        text = [plain(label) for label in labels]
        update(title=labels.name, tickvals=list(range(len(text))), ticktext=text, showgrid=False)
    return styled(figure, title, data, height=min(700, 110 + 26 * len(table)))


def token_table(values: ArrayLike, tokens: Sequence[str], rows: str, columns: str) -> pd.DataFrame:
    """A square of values between tokens, such as an attention pattern, labelled for `heatmap`."""
    return pd.DataFrame(
        np.asarray(values), pd.Index(tokens, name=rows), pd.Index(tokens, name=columns)
    )


def site_map(scores: Scores, *, title: str, data: str, unit: str, mark: int = 0) -> go.Figure:
    """Heads' scores by layer and head, with the values of the top `mark` written in."""
    cells = pd.Series(
        scores.values, [[s.layer for s in scores.sites], [s.index[0] for s in scores.sites]]
    )
    table = cells.unstack().rename_axis(index="layer", columns="head")
    top = {(site.layer, site.index[0]) for site in scores.top(mark)}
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
