"""One colour-blind-safe look, applied figure by figure. Plotly's own defaults are left alone."""

import html
import textwrap

import plotly.graph_objects as go

from slant.figures.offline import Figure

# Okabe and Ito's palette, less the yellow, which is faint on white.
COLOURS = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000"]
BLUE, ORANGE = COLOURS[:2]
GREY, GRID = "#666666", "#E8E8E8"
WIDTH = 820


def plain(text: object) -> str:
    """Text that Plotly shows as typed, where it would otherwise read tags and formulas."""
    return html.escape(str(text), quote=False).replace("$", "&#36;")


def styled(figure: go.Figure, title: str, data: str, height: int = 400) -> go.Figure:
    """Give `figure` the theme, its title, and under that the model and data behind it."""
    axis = {"gridcolor": GRID, "zeroline": False, "automargin": True, "exponentformat": "power"}
    axis |= {"title": {"font": {"size": 13}, "standoff": 10}, "ticklabelstandoff": 4}
    template = go.layout.Template(layout={"colorway": COLOURS, "xaxis": axis, "yaxis": axis})
    caption = [plain(line) for line in textwrap.wrap(data, 125)]
    top = 70 + 16 * len(caption) + (20 if figure.layout.annotations else 0)
    groups = list(dict.fromkeys(trace.legendgroup for trace in figure.data))
    figure.update_layout(
        showlegend=len(groups) > 1,
        template=template,
        width=WIDTH,
        height=height + top,
        font={"family": "Helvetica, Arial, sans-serif", "size": 13, "color": "#222222"},
        title={
            "text": plain(title),
            "subtitle": {"text": "<br>".join(caption), "font": {"size": 12, "color": GREY}},
            "x": 0.02,
            "y": 1 - 28 / (height + top),
            "yanchor": "bottom",
        },
        legend={"title": None, "orientation": "h", "yref": "container", "y": 0.01, "x": 0},
        margin={"t": top, "l": 70, "r": 30, "b": 90 if len(groups) > 1 else 60},
        paper_bgcolor="white",
        plot_bgcolor="white",
    )
    # Plotly Express has already taken colours from its own template.
    for trace in figure.select_traces(lambda trace: trace.type != "heatmap"):
        colour = COLOURS[groups.index(trace.legendgroup) % len(COLOURS)]
        trace.update(marker_color=colour)
        if trace.type == "scatter":
            trace.update(line_color=colour)
    figure.for_each_annotation(lambda note: note.update(text=note.text.split("=", 1)[-1]))
    return Figure(figure)
