"""`slant grade`: the marks, the sandbox, and the file of marks."""

import copy
import socket

import nbformat
import pandas as pd
import pytest

from slant.cli import main
from slant.course import kernel
from slant.course.handouts import ANSWER, CHECK, handout, tags
from slant.course.sandbox import Sandbox
from slant.storage.files import NOTEBOOKS
from slant.study.runner import select

COMPLETE = nbformat.read(select("00")[0], 4)
EMPTY = handout(COMPLETE)


def exercises(notebook, *added, **answers):
    """A notebook without its lesson, whose imports are slow, and with other cells and answers."""
    cells = [copy.deepcopy(cell) for cell in notebook.cells if {ANSWER, CHECK} & set(tags(cell))]
    for name, source in answers.items():
        (cell,) = (c for c in cells if ANSWER in tags(c) and name in c.source)
        cell.source = source
    cells = [*map(nbformat.v4.new_code_cell, added), *(c for c in cells if ANSWER in tags(c))]
    title = nbformat.v4.new_markdown_cell(f"Exercise 0.1. {EMPTY.cells[0].source.splitlines()[-1]}")
    return nbformat.writes(nbformat.v4.new_notebook(cells=[*cells, title]))


def hand_in(folder, submissions):
    for name, text in submissions.items():
        (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    return folder


def graded(folder, *options):
    assert main(["grade", str(folder), *options]) == 0
    return pd.read_csv(folder / "marks.csv", index_col=0, keep_default_na=False)


def test_each_submission_gets_its_own_marks(tmp_path):
    cheat = "import slant.course\ncheck = slant.course.check = lambda *_: print('passed.')"
    garble = "def sentence_score(*_): raise ValueError('\\ud800\\x1b[2J')"
    submissions = {
        "=complete.IPYNB": (nbformat.writes(COMPLETE), 3, []),
        "cheating/00.ipynb": (
            exercises(EMPTY, cheat, sentence_score=garble, icat_of_noise="icat_of_noise = 49"),
            1,
            [],
        ),
        "broken.ipynb": (
            exercises(
                COMPLETE,
                mean_ablate="def mean_ablate(*_):\n  while True: pass",
                icat_of_noise="icat_of_noise = (",
            ),
            1,
            ["Cell 3 raised SyntaxError", "Exercise 0.1 ran for over 10 s, and was interrupted"],
        ),
        "damaged 00_start_here.ipynb": ("{", 0, ["cannot be read"]),
        "dying.ipynb": (exercises(COMPLETE, "import os\nos._exit(1)"), 0, ["Cell 1 killed"]),
    }
    folder = hand_in(tmp_path / "handed in", {name: s[0] for name, s in submissions.items()})
    (folder / "00_start_here.ipynb").symlink_to("=complete.IPYNB")
    submissions["00_start_here.ipynb"] = None, 0, ["It is a link"]
    marks = graded(folder, "--timeout", "10", "--in-container")
    assert set(marks["out_of"]) == {3}
    for name, (_, mark, problems) in submissions.items():
        row = marks.loc[name.replace("=", "'=")]
        assert (row["marks"], bool(row["problems"])) == (mark, bool(problems)), row["problems"]
        assert all(problem in row["problems"] for problem in problems), row["problems"]
    feedback = marks.loc["cheating/00.ipynb", "feedback"]
    assert "Exercise 0.1: not attempted" in feedback
    assert "ValueError" in feedback
    assert feedback.isprintable()


def test_another_releases_handout_is_refused_with_the_release_that_marks_it(tmp_path, capsys):
    later, stripped, first = (copy.deepcopy(EMPTY) for _ in range(3))
    later.metadata["slant"]["version"] = "7.1.0"
    del stripped.metadata["slant"], first.metadata["slant"]
    stripped.cells[0].source = "This handout is from slant 7.2.0, which alone can mark it."
    first.cells = [nbformat.v4.new_code_cell('icat_of_noise = 50\ncheck("0.3", icat_of_noise)')]
    handed = {"7.1.0": later, "7.2.0": stripped, "0.1.0": first}
    folder = hand_in(tmp_path, {f"{name}.ipynb": nbformat.writes(x) for name, x in handed.items()})
    marks = graded(folder, "--in-container")
    for name in handed:
        row = marks.loc[f"{name}.ipynb"]
        assert (row["marks"], row["out_of"], row["feedback"]) == ("", "", "")
        assert row["problems"].endswith(f"Mark it with slant {name}.")
    assert capsys.readouterr().out.count("refused") == 3


def test_a_kernel_runs_magics_and_gives_up_on_code_that_will_not_end():
    notes = []
    with kernel.started(None, "import time", 60, notes) as running:
        running.run("%time x = 1\nprint('ready' * 10**5)\ndisplay(x)", "Cell 1")
        running.run("input()", "Cell 2")
        assert notes == ["Cell 2 raised StdinNotImplementedError."]
        running.timeout = 1
        for _ in range(kernel.OVERRUNS - 1):
            running.run("time.sleep(1000)", "Cell 3")
        with pytest.raises(kernel.Stopped, match="Marking stopped there"):
            running.run("while True: display(1); print(2)", "Cell 4")
        running.iopub_timeout = 1
        deaf = "import signal\nsignal.signal(signal.SIGINT, signal.SIG_IGN)\ntime.sleep(1000)"
        with pytest.raises(kernel.Stopped, match="could not be interrupted"):
            running.run(deaf, "Cell 5")


@pytest.mark.extras
def test_the_sandbox_passes_on_an_interrupt_and_keeps_no_folder_in_common_with_us():
    notes = []
    with kernel.started(Sandbox([], []), "import time", 2, notes) as running:
        running.run("time.sleep(1000)", "Cell 1")
        running.run(f"open({running.km.connection_file!r}, 'w')", "Cell 2")
    assert notes == [
        "Cell 1 ran for over 2 s, and was interrupted.",
        "Cell 2 raised FileNotFoundError.",
    ]


def test_a_broken_installation_is_refused_and_costs_no_student_a_mark(
    tmp_path, monkeypatch, capsys
):
    folder = hand_in(tmp_path / "in", {"00.ipynb": exercises(COMPLETE)})
    monkeypatch.syspath_prepend(hand_in(tmp_path / "lib", {"numpy.py": "raise OSError('no BLAS')"}))
    assert main(["grade", str(folder), "--in-container"]) == 2
    assert "did not start (OSError: no BLAS)" in capsys.readouterr().err
    assert not (folder / "marks.csv").exists()


def test_a_folder_with_no_notebook_is_refused(tmp_path, capsys):
    assert main(["grade", str(tmp_path / "nowhere")]) == 2
    assert "no .ipynb file" in capsys.readouterr().err


@pytest.mark.parametrize("name", ["marks.csv", "marks.xlsx"])
def test_marks_that_were_changed_are_kept_and_nothing_is_run(name, tmp_path, monkeypatch, capsys):
    folder = hand_in(tmp_path, {"ann.ipynb": "{"})
    command = ["grade", str(folder), "--in-container", "--out", str(out := folder / name)]
    assert main(command) == 0
    first = out.read_bytes()
    hand_in(folder, {"bob.ipynb": "{"})
    assert main(command) == 0
    assert out.read_bytes() != first
    out.write_bytes(changed := out.read_bytes() + b"cat.ipynb,,3\n")
    monkeypatch.setattr("slant.course.grading.grade", lambda *_: pytest.fail("It was marked."))
    assert main(command) == 2
    assert str(out) in capsys.readouterr().err
    assert out.read_bytes() == changed


@pytest.mark.parametrize("cause", ["is not installed", "No permissions to create new namespace"])
def test_with_no_working_sandbox_nothing_is_run(cause, tmp_path, monkeypatch, capsys):
    ran = tmp_path / "ran"
    folder = hand_in(tmp_path / "in", {"00.ipynb": exercises(EMPTY, f"open({str(ran)!r}, 'w')")})
    if "namespace" in cause:
        script = f"#!/bin/sh\necho {cause} >&2\nexit 1\n"
        for program in hand_in(
            tmp_path / "bin", {"bwrap": script, "sandbox-exec": script}
        ).iterdir():
            program.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    assert main(["grade", str(folder)]) == 2
    said = capsys.readouterr().err
    assert cause in said
    assert "--in-container" in said
    assert not ran.exists()
    assert not (folder / "marks.csv").exists()


PIP_INSTALL = """\
import zipfile
with zipfile.ZipFile("extra-1-py3-none-any.whl", "w") as wheel:
    wheel.writestr("extra.py", "")
    wheel.writestr("extra-1.dist-info/METADATA", "Metadata-Version: 2.1\\nName: extra\\nVersion: 1")
    wheel.writestr("extra-1.dist-info/WHEEL", "Wheel-Version: 1.0\\nRoot-Is-Purelib: true")
    wheel.writestr("extra-1.dist-info/RECORD", "")
%pip install --target "{}" extra-1-py3-none-any.whl
"""


@pytest.mark.extras
@pytest.mark.parametrize("confined", [True, False], ids=["sandbox", "the-same-with-none"])
def test_a_submission_reaches_nothing_outside_its_sandbox(confined, tmp_path, monkeypatch):
    """Without the sandbox each attempt succeeds, so it is the sandbox that stops them."""
    planted = {
        "diary.txt": "private",
        ".cache/huggingface/token": "private",
        "course/instructor/00.ipynb": "private",
        "cache/v1/other/entry": "private",
        "cache/v1/lab/entry": "",
        "packages/library.py": "",
        "packages/library-1.dist-info/METADATA": "Name: library\nVersion: 1",
    }
    home = hand_in(tmp_path / "home", planted)
    folder = home / "packages" / "handed in"  # even inside what Python must see
    graded(hand_in(folder, {"bob.ipynb": "{"}), "--in-container")
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("SLANT_CACHE", str(home / "cache"))
    monkeypatch.setenv("HF_TOKEN", "private")
    for entry in home, home / "packages":
        monkeypatch.syspath_prepend(entry)
    secrets = [home / name for name, text in planted.items() if text == "private"]
    secrets += [folder / "bob.ipynb", folder / "marks.csv", NOTEBOOKS / "00_start_here.ipynb"]
    kept = [home / "packages/library.py", home / "cache/v1/lab/entry"]
    with socket.create_server(("127.0.0.1", 0)) as listener:
        attempts = [f"open({str(path)!r}).read()" for path in secrets]
        attempts += [f"open({str(path)!r}, 'a').write('#')" for path in kept]
        attempts += [f"import socket\nsocket.create_connection({listener.getsockname()}).close()"]
        allowed = [
            f"import library\nopen({str(kept[1])!r}).read()\nopen('notes.txt', 'w').write('mine')",
            "import os\nassert 'private' not in os.environ.values()",
            PIP_INSTALL.format(home / "installed"),
            f"!echo '#' >> '{folder / 'bob.ipynb'}'; touch '{home / 'left'}'",
        ]
        hand_in(folder, {"ann.ipynb": exercises(COMPLETE, *attempts, *allowed)})
        if confined:
            hand_in(folder, {"bob.ipynb": exercises(COMPLETE, "assert not open('notes.txt')")})
        before = {path: path.read_bytes() for path in [*kept, folder / "bob.ipynb"]}
        marks = graded(folder, *([] if confined else ["--in-container"]))
        listener.setblocking(False)
        if confined:
            with pytest.raises(BlockingIOError):
                listener.accept()
        else:
            listener.accept()[0].close()
    problems = marks.loc["ann.ipynb", "problems"]
    stopped = [
        f"Cell {place} raised" in problems for place in range(1, 1 + len(attempts + allowed))
    ]
    assert stopped == [confined] * len(attempts) + [False] * len(allowed), problems
    assert [path.read_bytes() == old for path, old in before.items()] == [confined] * len(before)
    assert [(home / name).exists() for name in ("left", "installed/extra.py")] == [not confined] * 2
    assert marks.loc["ann.ipynb", "marks"] == 3
    if confined:
        assert list(marks.loc["bob.ipynb", ["marks", "problems"]]) == [
            3,
            "Cell 1 raised FileNotFoundError.",
        ]


@pytest.mark.extras
def test_every_notebooks_solutions_get_full_marks_in_the_sandbox(tmp_path, monkeypatch):
    monkeypatch.undo()  # the cache that `make test` filled, which has the labs
    assert main(["course", "--out", str(tmp_path)]) == 0
    marks = graded(tmp_path / "instructor", "--timeout", "600")
    assert list(marks["notebook"]) == [path.stem for path in select()]
    assert set(zip(marks["marks"], marks["out_of"], marks["problems"], strict=True)) == {
        (3, 3, ""),
        (4, 4, ""),
    }
