"""Plotly figures, drawn from values alone."""

from slant.figures.charts import (
    curves,
    heatmap,
    intervals,
    site_map,
    token_bars,
    token_table,
    trade_off,
)
from slant.figures.theme import styled
from slant.figures.wiring import wiring

__all__ = [
    "curves",
    "heatmap",
    "intervals",
    "site_map",
    "styled",
    "token_bars",
    "token_table",
    "trade_off",
    "wiring",
]
