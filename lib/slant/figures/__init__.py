"""Plotly figures, drawn from values alone."""

from slant.figures.charts import (
    curves,
    heatmap,
    intervals,
    matrix,
    site_map,
    token_bars,
    trade_off,
)
from slant.figures.theme import styled
from slant.figures.wiring import wiring

__all__ = [
    "curves",
    "heatmap",
    "intervals",
    "matrix",
    "site_map",
    "styled",
    "token_bars",
    "trade_off",
    "wiring",
]
