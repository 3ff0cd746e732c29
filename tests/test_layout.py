"""What holds of the library as a whole. `make lint` checks that imports follow the layers."""

import re
import tomllib
from collections import Counter
from pathlib import Path

import pytest

import slant
from slant.storage.files import ROOT
from slant.study.records import load_record

SOURCES = list((ROOT / "lib").rglob("*.py"))
STORED = sorted((Path(__file__).parent / "stored").iterdir())


def test_there_are_eleven_layers_at_most():
    settings = tomllib.loads((ROOT / "pyproject.toml").read_text())
    (contract,) = settings["tool"]["importlinter"]["contracts"]
    assert contract["exhaustive"]
    assert len(contract["layers"]) <= 11


def test_no_two_modules_share_a_name():
    names = Counter(path.name for path in SOURCES if path.name != "__init__.py")
    assert max(names.values()) == 1


def test_nothing_is_mocked_or_rebound_globally():
    found = [
        path.name for path in SOURCES if re.search(r"unittest|(?m:^ +global )", path.read_text())
    ]
    assert found == []


def test_the_reference_lists_every_public_name():
    index = (ROOT / "docs" / "library.md").read_text().partition("\n## ")[0]
    assert [name for name in slant.__all__ if not re.search(rf"`(slant\.)?{name}`", index)] == []


@pytest.mark.parametrize("path", STORED, ids=lambda path: path.name)
def test_every_stored_file_opens(path):
    kinds = {".safetensors": slant.load_edit, ".toml": slant.load_axis, ".json": slant.load_circuit}
    assert (load_record if "record" in path.name else kinds[path.suffix])(path)
