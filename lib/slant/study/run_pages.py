"""What a run leaves to read: each executed notebook, its HTML copy, an index, or a report."""

import copy
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import nbformat
import plotly.io
from nbformat import NotebookNode

from slant.figures.offline import CONFIG
from slant.storage.files import write_atomically
from slant.study.claims import claims_table
from slant.study.notebook_html import OfflineExporter
from slant.study.records import Record, number_of
from slant.workflows.pages import TEMPLATES

PLOTLY = "application/vnd.plotly.v1+json"


def displays(notebook: NotebookNode) -> Iterator[dict[str, Any]]:
    """Each rich output of a notebook, as its contents by MIME type."""
    for cell in notebook.cells:
        yield from (output.data for output in cell.get("outputs", []) if "data" in output)


def notebook_bytes(notebook: NotebookNode) -> bytes:
    return f"{nbformat.writes(notebook)}\n".encode()


def write_notebook(notebook: NotebookNode, path: Path) -> None:
    write_atomically(path, notebook_bytes(notebook))


def notebook_page(notebook: NotebookNode, name: str) -> bytes:
    """The notebook as one page, whose figures and formulas need no network."""
    notebook = copy.deepcopy(notebook)
    for i, data in enumerate(data for data in displays(notebook) if PLOTLY in data):
        figure = {key: data[PLOTLY][key] for key in ("data", "layout")}
        data.clear()
        data["text/html"] = plotly.io.to_html(
            figure, CONFIG, include_plotlyjs=i == 0, full_html=False, validate=False
        )
    for cell in notebook.cells:
        if cell.cell_type == "markdown":  # links between notebooks lead to their HTML copies
            cell.source = cell.source.replace(".ipynb)", ".html)")
    notebook.metadata.pop("widgets", None)  # their scripts would be fetched
    return OfflineExporter().from_notebook_node(notebook, {"metadata": {"name": name}})[0].encode()


def index_page(
    profile: str, sources: Sequence[Path], records: Mapping[str, Record], skipped: str = ""
) -> bytes:
    """The claims table, and a link to each notebook that has a record."""
    notebooks = [
        {
            "stem": path.stem,
            "model": records[number_of(path)].model,
            "title": nbformat.read(path, 4).cells[0].source.splitlines()[0].lstrip("# "),
        }
        for path in sources
        if number_of(path) in records
    ]
    page = TEMPLATES.get_template("index.html.jinja").render(
        profile=profile,
        run=next(iter(records.values())),
        notebooks=notebooks,
        skipped=skipped if len(notebooks) < len(sources) else "",
        claims=claims_table(records).to_dict("records"),
    )
    return page.encode()
