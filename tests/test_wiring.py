import numpy as np
import pandas as pd
import pytest

from slant.figures import wiring

LABELS = {"title": "A title", "data": "Some data"}
COLUMNS = ["source", "destination", "source_depth", "destination_depth", "port", "score"]
SMALL = pd.DataFrame(
    [
        ("input", "m0", 0, 2, "", 1.0),
        ("m0", "a1.h2", 2, 3, "q", -0.01),
        ("m0", "a1.h2", 2, 3, "v", 0.8),
        ("a1.h2", "logits", 3, 5, "", 0.9),
        ("input", "logits", 0, 5, "", 0.2),
    ],
    columns=COLUMNS,
).assign(edge=list("abcde"))


def random_edges(layers, heads, count):
    nodes = [("input", 0)]
    for layer in range(layers):
        nodes += [(f"a{layer}.h{head}", 2 * layer + 1) for head in range(heads)]
        nodes += [(f"m{layer}", 2 * layer + 2)]
    nodes += [("logits", 2 * layers + 1)]
    rng, rows = np.random.default_rng(0), []
    for i, j in np.sort(rng.integers(len(nodes), size=(count, 2))):
        (source, low), (destination, high) = nodes[i], nodes[j]
        port = rng.choice(list("qkv")) if destination[0] == "a" else ""
        if low < high:
            rows.append((source, destination, low, high, port, rng.standard_cauchy()))
    return pd.DataFrame(rows, columns=COLUMNS).assign(edge=[f"e{i}" for i in range(len(rows))])


def places(figure):
    nodes = figure.data[-1]
    names = [text.split("</b>")[0].removeprefix("<b>") for text in nodes.hovertext]
    return dict(zip(zip(nodes.x, nodes.y, strict=True), names, strict=True))


def drawn(figure):
    """Each line's source, destination, trace and points, in the order of drawing."""
    names = places(figure)
    for trace in figure.select_traces(lambda trace: trace.mode == "lines"):
        points = list(zip(trace.x, trace.y, strict=True))
        for i in range(0, len(points) - 1, 6):
            yield names[points[i]], names[points[i + 4]], trace, tuple(points[i : i + 5])


@pytest.fixture(scope="module", params=[False, True], ids=["wide", "narrow"])
def large(request):
    edges = random_edges(layers=6, heads=32, count=1000)
    return edges, wiring(edges, **LABELS, narrow=request.param)


def test_every_edge_is_drawn_upwards_and_inside_the_frame(large):
    edges, figure = large
    lines = list(drawn(figure))
    assert sorted(line[:2] for line in lines) == sorted(map(tuple, edges[COLUMNS[:2]].to_numpy()))
    points = np.array([line[3] for line in lines])
    assert (points[:, 0, 1] < points[:, -1, 1]).all()
    assert np.abs(points[..., 0]).max() < figure.layout.xaxis.range[1]


def test_nodes_do_not_collide_even_in_full_rows(large):
    nodes = large[1].data[-1]
    xy, size = np.c_[nodes.x, nodes.y], np.array(nodes.marker.size)
    apart = np.abs(xy[:, None] - xy).max(axis=-1) >= (size[:, None] + size) / 2
    assert (apart | np.eye(len(xy), dtype=bool)).all()


def test_a_large_circuit_stays_small_to_store(large):
    assert len(large[1].data) <= 120
    assert len(large[1].to_json()) < 400_000


def test_every_edge_has_a_tooltip_with_its_own_score(large):
    edges, figure = large
    expected = {f"<b>{e.edge}</b><br>{e.score:+.3g}" for e in edges.itertuples()}
    assert set(figure.data[-2].hovertext) == expected


def test_the_strongest_edges_each_have_their_own_width():
    close = SMALL.assign(score=[2.3, -2.2, 2.1, 1.9, 1.5])
    lines = list(drawn(wiring(close, **LABELS)))[::-1]
    assert [line[:2] for line in lines] == list(map(tuple, close[COLUMNS[:2]].to_numpy()))
    assert (np.diff([line[2].line.width for line in lines]) < -0.3).all()


def test_strong_edges_are_wide_and_on_top_and_ports_and_signs_differ():
    figure = wiring(SMALL, **LABELS)
    lines = list(drawn(figure))
    widths = [trace.line.width for _, _, trace, _ in lines]
    assert widths == sorted(widths)
    (query, one), (value, other) = (line[2:] for line in lines if line[1] == "a1.h2")
    assert query.line.width < value.line.width and query.opacity < value.opacity
    assert query.line.color != value.line.color and one != other
    assert query.line.dash and not value.line.dash
    keys = {trace.legendgroup for trace in figure.data if trace.showlegend is not False}
    assert keys == {line[2].legendgroup for line in lines}


def test_rows_are_named_and_hover_gives_the_strongest_edges_first():
    figure = wiring(SMALL, **LABELS)
    assert figure.layout.yaxis.ticktext == ("input", "L0 MLP", "L1 heads", "logits")
    hover = "<b>a1.h2</b><br>+0.8 from m0 (v)<br>-0.01 from m0 (q)<br>+0.9 to logits"
    assert hover in figure.data[-1].hovertext


@pytest.mark.parametrize("edges", [SMALL[:0], SMALL.assign(score=0.0)])
def test_no_edges_or_no_scores_still_draw(edges):
    assert len(list(drawn(wiring(edges, **LABELS)))) == len(edges)


@pytest.mark.parametrize("change", [{"score": np.nan}, {"port": "z"}, {"source_depth": 5}])
def test_an_edge_that_cannot_be_drawn_is_refused(change):
    with pytest.raises(ValueError, match="Every edge"):
        wiring(SMALL.assign(**change), **LABELS)
