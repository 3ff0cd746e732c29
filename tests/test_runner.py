import json
import re
import shutil
import subprocess
import sys

import nbformat
import papermill
import pytest
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook

from sentences import PRONOUNS
from slant import SlantError
from slant.study import runner
from slant.study.refresh import add_pictures

CODE = """
import sys
from slant import figures
from slant.values import stats
from slant.study import Study, conclude
study = Study(PROFILE, MODEL, SEED, DATA)
print("some progress", file=sys.stderr)
print(sys.executable)
found = {"SS, thesis rule, both parts": stats.Estimate(56, 55, 57, 9)}
figures.intervals(stats.tidy(found, "row"), "row", title="</script><b>", data="", axis="SS").show()
conclude(study, "00", found, list(found))
"""


@pytest.fixture
def notebook(tmp_path, monkeypatch):
    """A one-notebook project whose kernel name belongs to no installed kernel."""
    monkeypatch.setattr(runner, "NOTEBOOKS", tmp_path)
    cells = [
        new_markdown_cell("# Is <b> a tag?"),
        new_code_cell(
            'PROFILE = "quick"\nMODEL = ""\nDATA = ""\nSEED = 0', metadata={"tags": ["parameters"]}
        ),
        new_code_cell(CODE),
    ]
    kernel = {"name": "someone-elses", "language": "python", "display_name": "Other"}
    nbformat.write(
        new_notebook(cells=cells, metadata={"kernelspec": kernel}), tmp_path / "00_toy.ipynb"
    )
    return tmp_path / "00_toy.ipynb"


def test_a_run_leaves_pages_and_verdicts_and_a_failed_one_loses_nothing(
    notebook, checkpoint, tmp_path, monkeypatch, capfd
):
    (impostor := tmp_path / "kernels" / "python3").mkdir(parents=True)
    (impostor / "kernel.json").write_text(
        json.dumps({"argv": ["false"], "language": "python", "display_name": ""})
    )
    monkeypatch.setenv("JUPYTER_PATH", str(tmp_path))

    folder, records = runner.reproduce(model=str(checkpoint("gpt2")), out=tmp_path / "runs")
    written = {path.name: path.read_text() for path in folder.glob("[!.]*")}
    assert set(written) == {"00_toy.ipynb", "00_toy.html", "00_toy.json", "index.html"}
    assert sys.executable in written["00_toy.ipynb"]
    assert not any(str(checkpoint("gpt2")) in text for text in written.values())
    assert "some progress" in capfd.readouterr().err
    assert '"stderr"' not in written["00_toy.ipynb"]
    assert {"weights", "profile", "versions", "date"} <= set(records["00"].provenance)
    for text in "Is &lt;b&gt; a tag?", "analogue agrees", "not run: needs notebook 01":
        assert text in written["index.html"]

    with pytest.raises(SlantError, match=r"^There is no folder"):
        runner.reproduce(model=str(tmp_path / "no" / "model"), out=tmp_path / "runs")
    assert all((folder / name).read_text() == text for name, text in written.items())


def test_a_users_sentences_make_a_run_of_their_own_and_skip_what_they_cannot_feed(
    notebook, checkpoint, tmp_path
):
    hungry = nbformat.read(notebook, 4)
    hungry.cells[-1].source = CODE.replace('print("some', 'study.require(500, 2)\nprint("some')
    nbformat.write(hungry, tmp_path / "00b_hungry.ipynb")
    PRONOUNS.to_csv(mine := tmp_path / "mine.csv", index=False)
    settings = {"model": str(checkpoint("gpt2")), "out": tmp_path / "runs"}
    runner.reproduce(only="00", **settings)
    folder, records = runner.reproduce(data=str(mine), **settings)
    assert (list(records), records["00"].data) == (["00"], "mine.csv")
    assert len(list(tmp_path.glob("runs/quick.earlier/*/00_toy.json"))) == 1
    assert not any(str(mine) in path.read_text() for path in folder.glob("[!.]*"))
    with pytest.raises(SlantError, match=r"mine\.csv needs 500 rows"):
        runner.reproduce(only="00b", data=str(mine), **settings)
    with pytest.raises(SlantError, match="missing"):
        runner.reproduce(data=str(tmp_path / "missing.csv"), **settings)


def test_a_misspelt_parameter_stops_even_plain_papermill(notebook):
    with pytest.raises(papermill.PapermillExecutionError, match="Did you mean 'PROFILE'"):
        papermill.execute_notebook(
            notebook,
            None,
            {"PROFIL": "full"},
            kernel_name="python3",
            kernel_manager_class=runner._ThisInterpreter,
        )


@pytest.mark.parametrize(
    ("only", "numbers"), [("3", ["03"]), ("04, 01", ["01", "04"]), ("0B,0", ["00", "00b"])]
)
def test_only_selects_notebooks_by_number(only, numbers):
    assert [path.name.partition("_")[0] for path in runner.select(only)] == numbers


@pytest.mark.extras
def test_figures_draw_in_a_browser_with_no_network(notebook, checkpoint, tmp_path):
    folder, _ = runner.reproduce(model=str(checkpoint("gpt2")), out=tmp_path / "runs")
    browser = shutil.which("chromium") or shutil.which("google-chrome")
    assert browser, "These tests need Chromium or Chrome on the PATH."
    flags = ["--headless", "--no-sandbox", "--disable-gpu", "--disable-background-networking"]
    offline = "--host-resolver-rules=MAP * ~NOTFOUND"
    command = [browser, *flags, offline, f"--user-data-dir={tmp_path / 'browser'}", "--dump-dom"]
    page = subprocess.run(
        [*command, (folder / "00_toy.html").as_uri()], capture_output=True, text=True, timeout=120
    ).stdout
    assert re.search(r'<path class="point[^>]* transform=', page)
    assert re.search(r'class="gtitle"[^>]*>&lt;/script&gt;&lt;b&gt;</text>', page)

    executed = nbformat.read(folder / "00_toy.ipynb", 4)
    add_pictures(executed)
    assert '"image/png": "iVBOR' in nbformat.writes(executed)
