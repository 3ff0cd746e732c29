"""However a figure is shown, it has no button that uploads it, and it fetches nothing."""

import json
import re
import webbrowser
from pathlib import Path
from urllib.parse import urlparse

import IPython.display
import plotly.io
import pytest
from nbformat import v4

from slant import Edge, figures
from slant.circuits.circuit import Circuit
from slant.circuits.graph import Graph
from slant.study import run_pages
from slant.study.run_pages import PLOTLY
from slant.values.stats import Estimate, tidy

CIRCUIT = Circuit(Graph(1, 2, 2), {Edge("input->logits"): 1.0})


@pytest.fixture(scope="module", params=["chart", "circuit"])
def figure(request):
    if request.param == "circuit":
        return CIRCUIT.draw()
    table = tidy({"a": Estimate(5, 4, 8, 10)}, "name")
    return figures.intervals(table, "name", axis="x", title="", data="")


@pytest.fixture
def renderer():
    before = plotly.io.renderers.default
    yield lambda name: setattr(plotly.io.renderers, "default", name)
    plotly.io.renderers.default = before


def check(page):
    assert page.count('"showSendToCloud": false') == page.count("Plotly.newPlot(  ") > 0
    assert not re.findall(r'<script[^>]* src="http', page)


def test_its_html_is_whole(figure, tmp_path):
    figure.write_html(tmp_path / "figure.html", config={"scrollZoom": True})
    for page in figure.to_html(), figure._repr_html_(), (tmp_path / "figure.html").read_text():
        check(page)
    assert '"scrollZoom": true' in page


def test_from_a_script_it_opens_as_a_whole_page(figure, renderer, monkeypatch, tmp_path):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    monkeypatch.setattr(webbrowser, "open", (opened := []).append)
    renderer("browser")
    figure.show()
    check(Path(urlparse(*opened).path).read_text())


def test_a_notebook_is_told_to_leave_the_button_out(figure, renderer, monkeypatch):
    shown = []
    monkeypatch.setattr(IPython.display, "display", lambda bundle, raw: shown.append(bundle))
    renderer("plotly_mimetype")
    figure.show()
    figure._ipython_display_()
    bundles = [*shown, CIRCUIT._repr_mimebundle_()]
    assert [bundle[PLOTLY]["config"]["showSendToCloud"] for bundle in bundles] == [False] * 3


def test_a_notebooks_page_holds_its_formulas_and_figures():
    figure = {PLOTLY: json.loads(CIRCUIT.draw().to_json())}
    cells = [
        v4.new_markdown_cell("Take $x_1 < 2$ and `$HOME`.\n\n$$\\frac{a}{b}$$"),
        v4.new_code_cell(outputs=[v4.new_output("display_data", figure)]),
    ]
    widgets = {"application/vnd.jupyter.widget-state+json": {"state": {}}}
    notebook = v4.new_notebook(cells=cells, metadata={"widgets": widgets})
    check(page := run_pages.notebook_page(notebook, "name").decode())
    assert page.count("</math>") == 2
    assert "<mfrac>" in page
    assert "<code>$HOME</code>" in page
    assert "@jupyter-widgets" not in page
