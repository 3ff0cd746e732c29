import numpy as np
import plotly.io

from slant import Head, figures
from slant.values.scores import Scores
from slant.values.stats import Estimate, tidy

LABELS = {"title": "A title", "data": "Some data"}


def test_whiskers_end_at_the_interval():
    table = tidy({"a": Estimate(5, 4, 8, 10)}, "name")
    (dots,) = figures.intervals(table, "name", axis="x", **LABELS).data
    assert (dots.x[0], dots.error_x.arrayminus[0], dots.error_x.array[0]) == (5, 1, 3)


def test_a_head_map_has_layers_as_rows_and_numbers_the_top():
    scores = Scores([[0, -1, 0], [0, 0, 2]], Head)
    (cells,) = figures.site_map(scores.grid(), unit="points", mark=1, **LABELS).data
    assert np.asarray(cells.text).tolist() == [["", "", ""], ["", "", "2.00"]]
    assert (cells.z[1, 2], cells.zmin, cells.zmax) == (2, -2, 2)


def test_a_users_text_stays_text_and_plotlys_defaults_are_untouched():
    default, typed = plotly.io.templates.default, "<b>$x$"
    figure = figures.token_bars({typed: ([typed], [1.0])}, title=typed, data=typed, axis="y")
    shown = {figure.layout.title.text, figure.layout.title.subtitle.text, *figure.data[0].text}
    assert shown == {"&lt;b&gt;&#36;x&#36;"}
    assert plotly.io.templates.default == default


def test_an_estimate_with_no_interval_is_hollow_and_the_caption_says_why():
    bare = Estimate.without_interval(3.0, 8, "only 2 clusters")
    table = tidy({1: Estimate(5, 4, 8, 10), 2: bare}, "condition").assign(x=[0, 1], name="a")
    for figure in (
        figures.intervals(table, "condition", axis="x", **LABELS),
        figures.curves(table, "condition", axis="y", **LABELS),
        figures.trade_off(table, axis="y", across="x", **LABELS),
    ):
        assert figure.data[0].marker.symbol == ("circle", "circle-open")
        assert figure.layout.title.subtitle.text.endswith("no interval (only 2 clusters)")
