"""`make notebooks`: refresh the committed files that runs produce. For a checkout; needs Chromium.

    python -m slant.study.refresh [NUMBERS]

It runs the notebooks under `quick` and stores their outputs, then rewrites docs/claims.md and the
README's figure from the recorded `full` run.
"""

import base64
import sys
import tempfile
from pathlib import Path

import plotly.graph_objects as go
from nbformat import NotebookNode

from slant.figures.offline import picture
from slant.storage.files import ROOT, write_atomically
from slant.study import run_pages, runner
from slant.study.claims import claims_table
from slant.study.records import MIME_TYPE, load_records
from slant.study.repairs import recorded_report
from slant.workflows.repairing.comparison import Comparison


def add_pictures(notebook: NotebookNode) -> None:
    """Put a PNG beside each Plotly figure, for viewers such as GitHub that run no scripts."""
    for data in run_pages.displays(notebook):
        if run_pages.PLOTLY in data:
            data["image/png"] = base64.b64encode(picture(data[run_pages.PLOTLY], "png")).decode()


def _refresh(path: Path) -> None:
    with tempfile.TemporaryDirectory() as folder:
        notebook = runner.execute(path, Path(folder) / path.name, {})
    # Times and paths would make every refresh a change.
    del notebook.metadata["papermill"]
    for cell in notebook.cells:
        cell.metadata = {"tags": cell.metadata["tags"]} if cell.metadata.get("tags") else {}
    for data in run_pages.displays(notebook):
        data.pop(MIME_TYPE, None)
    add_pictures(notebook)
    run_pages.write_notebook(notebook, path)


def claims_page() -> str:
    """The text of docs/claims.md."""
    records = load_records()
    table, run = claims_table(records), records["00"]
    rows = [list(table.columns), ["---"] * table.shape[1], *table.to_numpy()]
    lines = [
        "# Which claims hold",
        "",
        f"The recorded `full` run: {run.model} in float32 on a CPU, seed {run.seed}. The thesis is",
        f"tested on {run.data}. Notebooks 06 and 08 use {records['06'].model}.",
        "The thesis's claims about Llama, and GKnow's and LEVEE's, are about larger models, so",
        "ours can only be analogues.",
        "",
        "`make notebooks` writes this page from [the run's records](../data/results/full), which",
        "hold every other figure too. [Methods](methods.md#verdicts) explains the verdicts.",
        "",
        *(f"| {' | '.join(row)} |" for row in rows),
    ]
    return "\n".join(lines) + "\n"


def _headline_figure() -> go.Figure:
    return Comparison(recorded_report("compare")).draw()


def main(only: str = "") -> None:
    for path in runner.select(only):
        print(path.name, file=sys.stderr)
        _refresh(path)
    write_atomically(ROOT / "docs" / "claims.md", claims_page().encode())
    write_atomically(ROOT / "docs" / "headline.png", picture(_headline_figure(), "png", 2))


if __name__ == "__main__":
    main(*sys.argv[1:])
