"""What nbval lets pass, by the rules in notebooks/conftest.py."""

import re
import runpy
import shutil
import subprocess
import sys

import nbformat
import pytest
from nbformat.v4 import new_code_cell, new_notebook, new_output

from slant.storage.files import NOTEBOOKS
from slant.study.runner import select

RULES = runpy.run_path(str(NOTEBOOKS / "conftest.py"))


def printed(text):
    return [new_output("stream", text=text)]


@pytest.mark.parametrize(
    ("stored", "fresh", "tags", "passes"),
    [
        ("she: 0.19", "she:  0.20", [], True),
        ("she: 0.19", "she: 0.21", [], False),
        ("she: 0.19", "he: 0.19", [], False),
        ("+2.12 when clean", "-2.12 when clean", [], False),
        ("-0.00", "+0.00", [], True),
        ("1,983 tokens", "1,984 tokens", [], False),
        ("L10H9", "L10H8", ["drifts"], False),
        ("p 3e-14", "p 4e-14", [], True),
        ("p 3e-14", "p 3e-13", ["drifts"], False),
        ("0.19", "nan", ["drifts"], False),
        ("0.19", "0.19\n0.19", ["drifts"], False),
        ("464 edges", "470 edges", ["drifts"], True),
        ("464 edges", "484 edges", ["drifts"], False),
        # The same cell on two processors:
        ("1.07 [0.89, 1.27]", "1.03 [0.83, 1.25]", ["drifts"], True),
        ("1.07 [0.89, 1.27]", "1.03 [0.83, 1.25]", [], False),
        ("1.07 [0.89, 1.27]", "1.22 [0.89, 1.27]", ["drifts"], False),
        ("1.07 [0.89, 1.27]", "1.07 [0.50, 1.27]", ["drifts"], False),
        ("1.07 [0.89, 1.27]", "1.07", ["drifts"], False),
        ("MLP 54.7\nlinear 59.7", "MLP 49.0\nlinear 59.7", ["varies:MLP"], True),
        ("MLP 54.7\nlinear 59.7", "MLP 54.7\nlinear 49.0", ["varies:MLP"], False),
    ],
)
def test_drift_passes_and_a_wrong_output_fails(stored, fresh, tags, passes):
    assert (RULES["differences"](printed(stored), printed(fresh), tags) == []) == passes


def test_nbval_applies_the_rules(tmp_path):
    def cell(source, stored, *tags):
        outputs = printed(stored)
        return new_code_cell(source, outputs=outputs, execution_count=1, metadata={"tags": [*tags]})

    cells = [
        cell("import sys; print(6 * 7); print('A warning', file=sys.stderr)", "42\n"),
        cell("print(6 * 7)", "43\n"),
        cell("print(42.5)", "42.0\n", "drifts"),
        cell("print(42.5)", "42.0\n"),
        cell("assert 6 * 7 == 43", "43\n", "varies"),
    ]
    nbformat.write(new_notebook(cells=cells), tmp_path / "planted.ipynb")
    shutil.copy(NOTEBOOKS / "conftest.py", tmp_path)
    command = [sys.executable, "-m", "pytest", "-q", "--nbval", "--nbval-current-env"]
    report = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout
    assert report.split()[0] == ".F.FF"
    assert "stored: 43\nfresh:  42" in report


@pytest.fixture(params=select(), ids=lambda path: path.stem)
def cells(request):
    return [cell for cell in nbformat.read(request.param, 4).cells if cell.cell_type == "code"]


def test_no_cell_goes_unchecked(cells):
    for cell in cells:
        tags = cell.metadata.get("tags", [])
        assert not re.search("nbval|raises.exception", f"{tags} {cell.source}", re.I), cell.source
        if cell.outputs and not RULES["compared"](cell.outputs, tags):
            assert re.search(r"^ *assert ", cell.source, re.M), cell.source


def test_a_wrong_number_fails_in_every_cell_that_compares_one(cells):
    planted = 0
    for cell in cells:
        tags = cell.metadata.get("tags", [])
        text = "\n".join(RULES["compared"](cell.outputs, tags))
        if found := re.search(r"(?<![\w.])\d+\.\d+", text):
            wrong = f"{text[: found.start()]}{2 * float(found[0]) + 50}{text[found.end() :]}"
            assert RULES["differences"](printed(wrong), cell.outputs, tags), cell.source
            planted += 1
    assert planted >= 2
