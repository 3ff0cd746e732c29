"""`slant reproduce` keeps every run, and whatever a person has done to one."""

import json
import shutil
from pathlib import Path

import nbformat
import pytest
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook, new_output

from slant.cli import main
from slant.storage.files import DATA
from slant.study import run_pages, runner
from slant.study.records import MIME_TYPE, Record
from test_outputs import contents

PARAMETERS = 'PROFILE = "quick"\nMODEL = ""\nTUNED = ""\nDATA = ""\nSEED = 0'
# These notebooks import nothing heavy. A "checkpoint" is a folder whose file names its weights.
CODE = """
import os, pathlib
if MODEL == "huge":
    os._exit(137)
print(f"{MODEL} with layers of {TUNED}. See runs/quick.")
weights = pathlib.Path(MODEL, "weights")
record = RECORD | {"model": MODEL or "openai-community/gpt2", "seed": SEED}
record["provenance"] = {"MODEL": MODEL, "weights": weights.exists() and weights.read_text()}
display({MIME_TYPE: record, "text/plain": ""}, raw=True)
"""


@pytest.fixture
def reproduce(tmp_path, monkeypatch, capfd):
    """The command, on notebooks 00, 01 and 08 of a toy project. Gives its status and stderr."""
    (sources := tmp_path / "{notebooks}").mkdir()
    for number in "00", "01", "08":
        record = Record(number, "", "toy data", False, 0, {}).to_json()
        cells = [
            new_markdown_cell(f"# Toy {number}"),
            new_code_cell(PARAMETERS, metadata={"tags": ["parameters"]}),
            new_code_cell(f"RECORD, MIME_TYPE = {record}, {MIME_TYPE!r}{CODE}"),
        ]
        kernel = {"name": "python3", "language": "python", "display_name": "Python"}
        notebook = new_notebook(cells=cells, metadata={"kernelspec": kernel})
        nbformat.write(notebook, sources / f"{number}_toy.ipynb")
    monkeypatch.setattr(runner, "NOTEBOOKS", sources)
    monkeypatch.chdir(tmp_path)
    return lambda *flags: (main(["reproduce", *map(str, flags)]), capfd.readouterr().err)


@pytest.fixture
def executed(monkeypatch):
    """Runs the toy notebooks in this process, and lists them."""
    names = []

    def execute(source, _, parameters):
        names.append(source.stem)
        notebook = nbformat.read(source, 4)
        cell = notebook.cells[-1]
        show = {"display": lambda data, raw: cell.outputs.append(new_output("display_data", data))}
        exec(cell.source, {"TUNED": ""} | parameters | show)
        notebook.metadata["papermill"] = {}
        return notebook

    monkeypatch.setattr(runner, "execute", execute)
    monkeypatch.setattr(run_pages, "notebook_page", lambda _, name: name.encode())
    return names


def results(folder):
    return {path.name: path.read_bytes() for path in Path(folder).glob("[!.]*")}


def linked(folder="runs/quick"):
    index = Path(folder, "index.html").read_text()
    return [number for number in ("00", "01", "08") if f"{number}_toy.html" in index]


def checkpoint(folder, weights):
    folder.mkdir(parents=True)
    (folder / "weights").write_text(weights)
    return folder


@pytest.mark.parametrize(
    "other", [["--model", "maker/other"], ["--seed", 1], ["--profile", "quick.toml"]]
)
def test_another_run_takes_the_usual_place_and_the_first_is_kept(reproduce, executed, other):
    settings = (DATA / "profiles" / "quick.toml").read_text()
    Path("quick.toml").write_text(settings.replace("noise_draws = 1", "noise_draws = 2"))
    reproduce()
    first = results("runs/quick")
    status, said = reproduce(*other, "--only", "00")
    assert (status, linked()) == (0, ["00"])
    assert "kept in runs/quick.earlier/gpt2-seed0" in said
    assert results("runs/quick.earlier/gpt2-seed0") == first

    second = results("runs/quick")
    shutil.copytree("runs/quick.earlier/gpt2-seed0", "runs/quick.earlier/a copy")
    reproduce("--only", "00")
    assert linked() == ["00", "01", "08"]
    kept = [results(folder) for folder in sorted(Path("runs/quick.earlier").iterdir())]
    assert kept == [first, second]


def test_a_run_grows_by_parts_and_a_repeat_replaces_it(reproduce, executed):
    for flags in ["--only", "00"], ["--only", "08", "--tuned", "maker/tuned"], ["--only", "00,01"]:
        assert reproduce("--model", "maker/base", *flags)[0] == 0
    assert linked() == ["00", "01", "08"]
    assert not Path("runs/quick.earlier").exists()


@pytest.mark.parametrize("flags", [["--only", "00", "--model"], ["--only", "08", "--tuned"]])
def test_two_checkpoints_of_one_name_are_two_runs(reproduce, executed, tmp_path, flags):
    for place in "a", "longer":
        assert reproduce(*flags, checkpoint(tmp_path / place / "final", place))[0] == 0
    (earlier,) = Path("runs/quick.earlier").iterdir()
    assert results(earlier).keys() == results("runs/quick").keys()
    assert results(earlier) != results("runs/quick")


def test_an_edited_notebook_is_refused_before_any_work(reproduce, executed):
    reproduce()
    Path("runs/quick/01_toy.ipynb").write_text("my own work")
    executed.clear()
    status, said = reproduce()
    assert (status, executed) == (2, [])
    assert "01_toy.ipynb has been edited" in said
    assert reproduce("--only", "00")[0] == reproduce("--seed", 1)[0] == 0
    assert Path("runs/quick.earlier/gpt2-seed0/01_toy.ipynb").read_text() == "my own work"


def test_a_stored_run_without_receipts_is_moved_aside_whole(reproduce, executed):
    Path("runs/quick").mkdir(parents=True)
    shutil.copy(Path(__file__).parent / "stored" / "01_record-1.json", "runs/quick/01_toy.json")
    Path("runs/quick/index.html").write_text("an index")
    stored = results("runs/quick")
    assert reproduce("--model", "maker/model")[0] == 0
    assert results("runs/quick.earlier/model-seed0") == stored


def test_a_run_is_not_moved_from_under_the_model(reproduce, executed, tmp_path):
    reproduce("--only", "00")
    assert "Choose another --out" in reproduce("--model", checkpoint(Path("runs/quick/m"), "w"))[1]


def test_notebook_08_never_studies_another_model_than_the_one_named(reproduce, executed):
    status, said = reproduce("--model", "maker/base", "--only", "08")
    assert (status, executed) == (2, [])
    reason = "needs a checkpoint that was fine-tuned from maker/base"
    assert reason in said
    assert reason in reproduce("--model", "maker/base")[1]
    assert reason in Path("runs/quick/index.html").read_text()
    assert executed == ["00_toy", "01_toy"]
    reproduce("--model", "HuggingFaceTB/SmolLM2-135M")  # the profile knows its twin
    assert linked() == ["00", "01", "08"]


def test_a_run_holds_no_local_path_and_survives_braces_and_a_dead_kernel(reproduce, tmp_path):
    base, tuned = (checkpoint(tmp_path / "privé" / name, name) for name in ("run7", "run7-tuned"))
    flags = "--out", "runs/{x}", "--only", "08", "--tuned", tuned
    assert reproduce(*flags, "--model", base)[0] == 0
    written = results(folder := Path("runs/{x}/quick"))
    assert json.loads(written["08_toy.json"])["model"] == "run7"
    assert b"run7 with layers of run7-tuned. See runs/quick." in written["08_toy.html"]
    assert not any(tmp_path.name.encode() in (text or b"") for text in contents(folder).values())

    (folder / "08_toy.unfinished.ipynb").write_text("my own debugging")
    written = results(folder)
    status, said = reproduce(*flags, "--model", "huge")
    assert status == 2
    _, message, cell = said.splitlines()
    assert "memory ran out" in message
    assert cell == f"Open {folder}/08_toy.unfinished-2.ipynb to see the cell."
    assert results(folder).items() > written.items()
