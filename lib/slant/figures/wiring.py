"""A circuit as a layered graph. Places are in pixels, with x = 0 on the line of MLPs."""

import re

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from slant.figures.theme import BLUE, COLOURS, GREY, GRID, ORANGE, plain, styled

PORTS = {"": "MLP/logits", "q": "query", "k": "key", "v": "value"}
_COLOURS = {"": "#333333", "q": COLOURS[2], "k": ORANGE, "v": BLUE}
_REACH, _NARROW_REACH = 340, 153  # The furthest that a node lies from the middle.
_PITCH = 34  # The room that a node takes.
_OPACITIES = [0.95, 0.85, 0.65, 0.4, 0.25, 0.15]  # Each step down divides |score| by `_STEP`.
_STEP = 2.2
_WIDEST, _THINNEST = 12, 0.6
_OWN_WIDTHS = 20  # A width takes a trace, so the edges after these share a few.
_TRACED = 60  # edges that have their tooltip all along them; the rest have it at one point


def wiring(edges: pd.DataFrame, *, title: str, data: str, narrow: bool = False) -> go.Figure:
    """A circuit from its input, at the bottom, to its logits. Stronger edges are bolder.

    `edges` has a row for each edge: its name in `edge`, `source` and `destination` ("input", "m3",
    "a10.h9" or "logits"), `source_depth` and `destination_depth` (0 for the input, 2L+1 for layer
    L's heads, 2L+2 for its MLP, then the logits), `port` ("q", "k", "v" or "") and a signed
    `score`. A `narrow` figure fits a phone.
    """
    edges, reach = _ranked(edges), _NARROW_REACH if narrow else _REACH
    nodes, ticks = _nodes(edges, reach)
    paths, span = _paths(edges, nodes, reach), max(ticks, default=0) + 2 * _PITCH
    figure = styled(go.Figure(), title, data, height=span + 80)
    figure.add_traces([*_lines(edges, paths), _tips(edges, paths, nodes), _markers(nodes, edges)])
    figure.update_xaxes(visible=False, range=[-reach - 18, reach + 18])
    figure.update_yaxes(tickvals=list(ticks), ticktext=list(ticks.values()), showgrid=False)
    figure.update_yaxes(range=[-_PITCH, span - _PITCH], tickfont={"size": 11, "color": GREY})
    legend = {"font_size": 12, "itemwidth": 40, "tracegroupgap": 0, "entrywidth": 118}
    tips = {"bgcolor": "white", "font_color": "black", "align": "left"}
    figure.update_layout(
        showlegend=True, legend=legend, margin_b=80, hovermode="closest", hoverlabel=tips
    )
    if narrow:
        figure.update_yaxes(visible=False)
        figure.update_layout(width=2 * reach + 36, margin_l=0, margin_r=0, legend_itemwidth=30)
    return figure


def signed(score: float) -> str:
    """An edge's score, as it reads wherever it is shown."""
    return f"{score:+.3g}"


def _ranked(edges: pd.DataFrame) -> pd.DataFrame:
    """The edges, strongest first, each with its `size`, `width` and `level` in `_OPACITIES`."""
    size = edges["score"].astype(float).abs()
    if not (np.isfinite(size).all() and edges["port"].isin(PORTS).all()):
        raise ValueError(f"Every edge needs a finite score and a port among {list(PORTS)}.")
    if (edges["source_depth"] >= edges["destination_depth"]).any():
        raise ValueError("Every edge must end deeper than it starts.")
    # The scale starts at the third strongest, so that an outlier does not fade all the others.
    top = size[size > 0].nlargest(3).min() if size.any() else 1.0
    level = sum(size < top / _STEP ** (i + 0.5) for i in range(len(_OPACITIES) - 1))
    ranked = edges.assign(size=size, level=level).sort_values(
        "size", ascending=False, kind="stable"
    )
    share = ranked["size"].to_numpy() / (size.max() or 1)
    width = np.maximum(_WIDEST * share**0.75, _THINNEST)
    steps = np.floor(np.log(width[_OWN_WIDTHS:] / _THINNEST) / np.log(1.5))
    width[_OWN_WIDTHS:] = _THINNEST * 1.5**steps
    return ranked.assign(width=width.round(2))


def _nodes(edges: pd.DataFrame, reach: int) -> tuple[pd.DataFrame, dict[int, str]]:
    """Each node's place and the level of its strongest edge; and each row's label by height."""
    ends = pd.concat(
        edges[[end, f"{end}_depth", "level"]].set_axis(["name", "depth", "level"], axis=1)
        for end in ("source", "destination")
    )
    nodes = ends.groupby("name").min().sort_values("level", kind="stable")
    number = nodes.index.astype(str).str.extract(r"\.h(\d+)$", expand=False).astype(float)
    nodes = nodes.assign(head=number.notna(), x=0, y=0)
    wanted = pd.Series((2 * (number + 0.5) / (number.max() + 1) - 1) * reach, nodes.index)
    slots = [x for x in range(-reach, reach + 1, _PITCH) if abs(x) > _PITCH]
    gap = int(np.clip(800 / max(nodes["depth"].nunique(), 1), _PITCH, 70))
    y, ticks, central = 0, {}, False
    for depth, row in nodes.groupby("depth"):
        # Two squares in a row need room for the edge between them.
        stacked, central = central, not row["head"].any()
        y += max(54 - gap, 0) if stacked and central else 0
        # Heads keep to their number's column where it is free. A full row takes further lines.
        lines = range(0, _PITCH * -(-len(row) // len(slots)), _PITCH)
        free = [(x, y + line) for line in lines for x in ([0] if central else slots)]
        for name in row.index:
            nearest = np.argmin([abs(x - np.nan_to_num(wanted[name])) for x, _ in free])
            nodes.loc[name, ["x", "y"]] = free.pop(nearest)
        kind = "heads" if depth % 2 else "MLP"
        label = name if name in ("input", "logits") else f"L{(depth - 1) // 2} {kind}"
        ticks[y + lines[-1] // 2] = label
        y += lines[-1] + gap
    return nodes, ticks


def _paths(edges: pd.DataFrame, nodes: pd.DataFrame, reach: int) -> np.ndarray:
    """Five points on an arc for each edge, bowed to miss other nodes, the strong ones above all."""
    places = (nodes["x"] + 1j * nodes["y"]).to_numpy(complex)
    weight, along = 0.4 ** nodes["level"].to_numpy(float), np.linspace(0, 1, 5)
    starts, ends = (nodes.index.get_indexer(edges[end]) for end in ("source", "destination"))
    paths = np.zeros((len(edges), 5), complex)
    for path, i, j, port in zip(paths, starts, ends, edges["port"], strict=True):
        a, b = places[i], places[j]
        middle, length = (a + b).real / 2, abs(b - a)
        outwards = np.sign(middle) or (-1) ** (i + j)
        usual = outwards * min(0.28 * ((b - a).imag - _PITCH), 0.8 * (reach - abs(middle)))
        bows = usual + np.arange(-80, 81, 10)[:, None]
        between = (places.imag > a.imag) & (places.imag < b.imag)
        t = (places[between] - a).imag / (b - a).imag
        # An arc's distance from a node: the gap along the node's row, less where the arc slants.
        gaps = np.abs(a + t * (b - a) + 4 * t * (1 - t) * bows - places[between])
        gaps *= np.sin(np.angle(b - a + 4 * (1 - 2 * t) * bows))
        arcs = a + along * (b - a) + 4 * along * (1 - along) * bows
        cost = np.clip((26 - gaps) / 10, 0, 1) @ weight[between] + np.abs(bows[:, 0] - usual) / 600
        cost += np.maximum(np.abs(arcs.real).max(axis=1) - reach, 0)
        # A head's three ports would otherwise share one arc.
        apart = {"q": 8j, "k": -8j}.get(port, 0) * (b - a) / length
        path[:] = arcs[cost.argmin()] + 4 * along * (1 - along) * apart
    return np.stack([paths.real, paths.imag], axis=-1).round().astype(int)


def _lines(edges: pd.DataFrame, paths: np.ndarray) -> list[go.Scatter]:
    """A trace for each stroke, port and sign, weakest first; then a key for each port and sign."""
    traces, keys = [], {}
    marked = edges.assign(opposes=edges["score"] < 0, faint=-edges["level"])
    groups = marked.groupby(["width", "faint", "opposes", "port"])
    for (width, faint, opposes, port), rows in sorted(groups.indices.items()):
        name = f"to {PORTS[port]}{', opposes' if opposes else ''}"
        opacity = _OPACITIES[-faint]
        line = {"color": _COLOURS[port], "shape": "spline", "dash": "5px,3px" if opposes else None}
        style = {"mode": "lines", "line": line, "legendgroup": name, "hoverinfo": "skip"}
        x, y = ([v for path in paths[rows, :, i].tolist() for v in (*path, None)] for i in (0, 1))
        trace = go.Scatter(style, x=x, y=y, line_width=width, opacity=opacity, showlegend=False)
        traces.append(trace)
        keys[opposes, port] = go.Scatter(style, x=[None], y=[None], name=name, line_width=3)
    return traces + [keys[s, port] for s in (False, True) for port in PORTS if (s, port) in keys]


def _tips(edges: pd.DataFrame, paths: np.ndarray, nodes: pd.DataFrame) -> go.Scatter:
    """Unseen points that carry each edge's name and score, since a line takes no tooltip."""
    places = (nodes["x"] + 1j * nodes["y"]).to_numpy(complex)
    points, texts = [], []
    for rank, (path, edge) in enumerate(zip(paths @ [1, 1j], edges.itertuples(), strict=True)):
        a, middle, b = path[::2]
        count = min(int(np.abs(np.diff(path)).sum() // 24) | 1, 31) if rank < _TRACED else 5
        t = np.linspace(0, 1, count + 2)[1:-1]
        arc = a + t * (b - a) + 4 * t * (1 - t) * (middle - (a + b) / 2)
        room = np.abs(arc[:, None] - places).min(axis=1)
        kept = (np.arange(count) == room.argmax()) | ((room > _PITCH / 2) & (rank < _TRACED))
        points += list(arc[kept].round())
        texts += [f"<b>{plain(edge.edge)}</b><br>{signed(edge.score)}"] * int(kept.sum())
    return go.Scatter(
        x=[int(point.real) for point in points[::-1]],  # of two at one place, the later is shown
        y=[int(point.imag) for point in points[::-1]],
        mode="markers",
        marker={"size": 6, "color": "rgba(0,0,0,0)"},
        hovertext=texts[::-1],
        hoverinfo="text",
        showlegend=False,
    )


def _markers(nodes: pd.DataFrame, edges: pd.DataFrame) -> go.Scatter:
    """Heads as circles marked layer.head and the rest as squares, paler if their edges are weak."""
    head, strong = nodes["head"].to_numpy(bool), nodes["level"].to_numpy() <= 2
    mlp = ~head & ~nodes.index.isin(["input", "logits"])
    spelt = (re.sub(r"^m(\d+)$", r"L\1 MLP", plain(name)) for name in nodes.index)
    labels = [re.sub(r"^a(\d+)\.h", r"L\1 H", name).replace(" ", "<br>") for name in spelt]
    return go.Scatter(
        x=nodes["x"].tolist(),
        y=nodes["y"].tolist(),
        mode="markers+text",
        text=labels,
        textfont={"size": 9, "color": np.where(strong, "black", GREY).tolist()},
        textfont_weight=np.where(strong, 700, 400).tolist(),
        marker={
            "symbol": np.where(head, "circle", "square").tolist(),
            "size": np.select([head & ~strong, head | mlp], [27, 31], 35).tolist(),
            "color": np.select([head, mlp], ["white", "#FBE6B8"], GRID).tolist(),
            "line": {"width": 1.2, "color": np.where(strong, "#222", "#CCC").tolist()},
            "opacity": 1,
        },
        hovertext=[_hover(name, edges) for name in nodes.index],
        hoverinfo="text",
        showlegend=False,
    )


def _hover(name: str, edges: pd.DataFrame, most: int = 5) -> str:
    lines = [f"<b>{plain(name)}</b>"]
    for word, here, there in ("from", "destination", "source"), ("to", "source", "destination"):
        own = edges[edges[here] == name]
        for other, port, score in own[[there, "port", "score"]].to_numpy()[:most]:
            lines.append(f"{signed(score)} {word} {plain(other)}" + (f" ({port})" if port else ""))
        if len(own) > most:
            lines.append(f"and {len(own) - most} weaker")
    return "<br>".join(lines)
