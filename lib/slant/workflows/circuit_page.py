"""`slant circuit`'s page: the faithfulness, the ranked edges and the wiring."""

from collections.abc import Mapping
from typing import Any

import plotly.graph_objects as go

from slant.circuits.circuit import EDGES_DRAWN, Circuit
from slant.figures.wiring import signed
from slant.workflows import pages


def circuit_page(report: Mapping[str, Any], circuit: Circuit) -> str:
    """`report` is what summary.json holds, with `Estimate`s for intervals."""
    strongest = max(map(abs, circuit.scores.values()))
    ranked = [
        {"edge": repr(edge), "score": signed(score), "share": score / strongest}
        for edge, score in list(circuit.scores.items())[:EDGES_DRAWN]
    ]
    figures = {"wide": circuit.draw(), "narrow": circuit.draw(narrow=True)}
    bare = {name: _untitled(figure) for name, figure in figures.items()}
    return pages.with_figures("circuit", {**report, "ranked": ranked}, bare)


def _untitled(figure: go.Figure) -> go.Figure:
    """The page has the words, which it can wrap. A drag scrolls the page, and not the figure."""
    figure.layout.title = None
    height = figure.layout.height - figure.layout.margin.t
    return figure.update_layout(height=height, margin_t=0, dragmode=False)
