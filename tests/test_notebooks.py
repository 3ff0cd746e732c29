"""The committed notebooks keep to one form. nbval checks their outputs."""

import ast
import shutil
import subprocess
import sys

import nbformat
import pytest

from slant.files import NOTEBOOKS, ROOT
from slant.study import pages
from slant.study.claims import load_claims
from slant.study.profiles import load_profile
from slant.study.records import load_records
from slant.study.refresh import claims_page
from slant.study.runner import select
from slant.study.setting import PARAMETERS


@pytest.fixture(params=select(), ids=lambda path: path.stem)
def notebook(request):
    return nbformat.read(request.param, 4)


def code(notebook, tag=None):
    cells = [cell for cell in notebook.cells if cell.cell_type == "code"]
    return [cell for cell in cells if tag is None or tag in cell.metadata.get("tags", [])]


def test_it_has_one_parameters_cell_of_literals(notebook):
    (cell,) = code(notebook, "parameters")
    values = {
        line.targets[0].id: ast.literal_eval(line.value) for line in ast.parse(cell.source).body
    }
    assert values.pop("TUNED", "") == ""
    assert values == dict(zip(PARAMETERS, ["quick", "", 0], strict=True))


def test_it_asks_a_question_and_has_every_section(notebook):
    assert notebook.cells[0].source.splitlines()[0].endswith("?")
    prose = "\n".join(cell.source for cell in notebook.cells if cell.cell_type == "markdown")
    for section in "Short answer", "Run time", "Beside the paper", "does not show", "Exercises":
        assert section in prose
    assert len(code(notebook, "try-your-own")) == 1


def test_its_code_cells_are_short(notebook):
    assert [cell.source for cell in code(notebook) if len(cell.source.splitlines()) >= 12] == []


def test_nbval_has_numbers_to_compare(notebook):
    compared = [
        cell for cell in code(notebook) if cell not in code(notebook, "nbval-ignore-output")
    ]
    outputs = [
        out.get("text") or out.data.get("text/plain", "") for c in compared for out in c.outputs
    ]
    assert (
        sum(
            any(
                a.isdigit() and b == "." and c.isdigit()
                for a, b, c in zip(t, t[1:], t[2:], strict=False)
            )
            for t in outputs
        )
        >= 3
    )


def test_every_figure_has_a_picture_for_github(notebook):
    figures = [data for data in pages.displays(notebook) if pages.PLOTLY in data]
    assert figures
    assert all("image/png" in data for data in figures)


@pytest.mark.parametrize(("stored", "passes"), [("42\n", True), ("43\n", False)])
def test_nbval_fails_a_planted_wrong_number(tmp_path, stored, passes):
    outputs = [nbformat.v4.new_output("stream", text=stored)]
    cell = nbformat.v4.new_code_cell("print(6 * 7)", outputs=outputs, execution_count=1)
    nbformat.write(nbformat.v4.new_notebook(cells=[cell]), tmp_path / "planted.ipynb")
    shutil.copy(NOTEBOOKS / "conftest.py", tmp_path)
    command = [sys.executable, "-m", "pytest", "--nbval", "--nbval-current-env"]
    assert subprocess.run(command, cwd=tmp_path, capture_output=True).returncode == (
        0 if passes else 1
    )


def test_the_recorded_run_is_of_todays_full_profile_and_decides_every_claim():
    records = load_records()
    assert list(records) == [path.name[:2] for path in select()]
    for record in records.values():
        assert record.provenance["profile"].items() <= vars(load_profile("full")).items()
    unrun = [c for c in load_claims() if c.verdict(records[c.notebook]).startswith("not run")]
    assert unrun == [claim for claim in load_claims() if claim.needs]


def test_the_claims_page_is_what_the_recorded_run_gives():
    assert (ROOT / "docs" / "claims.md").read_text(encoding="utf-8") == claims_page()
