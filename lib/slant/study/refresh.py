"""`make notebooks`: refresh the committed files that runs produce. For a checkout; needs Chromium.

    python -m slant.study.refresh [NUMBERS]

It runs the notebooks under `quick` and stores their outputs, then rewrites docs/claims.md and the
README's figure from the recorded runs.
"""

import base64
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path

import pandas as pd
import plotly.graph_objects as go
from nbformat import NotebookNode

from slant.figures.offline import picture
from slant.storage.files import ROOT, write_atomically
from slant.study import run_pages, runner
from slant.study.claims import Claim, claims_table, load_claims
from slant.study.records import MIME_TYPE, Record, recorded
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
    full, large = recorded("full"), recorded("large")
    table, run = claims_table(full), full["00"]
    llamas = {_short(each["06"].model): each["06"] for each in (full, large)}
    pairs = {f"{_short(full['08'].model)}-Instruct": full["08"], **large["08"].parts()}
    lines = [
        "# Which claims hold",
        "",
        "`make notebooks` writes this page from [the recorded runs](../data/results), which hold",
        "every other figure too. [Methods](methods.md#verdicts) explains the verdicts.",
        "",
        "## GPT-2",
        "",
        f"The `full` run: {run.model} in float32 on a CPU, seed {run.seed}. The thesis is tested",
        f"on {run.data}. GKnow's claims are about larger models, so ours can only be analogues.",
        "",
        *_markdown(table[~table["notebook"].isin(large)]),
        "",
        "## The thesis on Llama (notebook 06)",
        "",
        "From the `full` run and the [`large`](layers.md#the-recorded-run) one.",
        "",
        *_markdown(_by_model("06", llamas)),
        "",
        "## LEVEE (notebook 08)",
        "",
        "Each column is a pair. Ours are SmolLM2-135M and a tuning by `slant tune`, and each",
        "Instruct is beside its base. The first is from the `full` run, and the rest from `large`.",
        "",
        *_markdown(_by_model("08", pairs)),
    ]
    return "\n".join(lines) + "\n"


def _by_model(notebook: str, records: Mapping[str, Record]) -> pd.DataFrame:
    def cell(claim: Claim, record: Record) -> str:
        found = record.findings.get(claim.finding)
        return f"{found}: {claim.verdict(record).partition(':')[0]}" if found else "not run"

    return pd.DataFrame(
        {"claim": claim.statement, "holds if": claim.condition}
        | {name: cell(claim, record) for name, record in records.items()}
        for claim in load_claims()
        if claim.notebook == notebook
    )


def _markdown(table: pd.DataFrame) -> list[str]:
    rows = [list(table.columns), ["---"] * table.shape[1], *table.to_numpy()]
    return [f"| {' | '.join(row)} |" for row in rows]


def _short(model: str) -> str:
    return model.rpartition("/")[2]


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
