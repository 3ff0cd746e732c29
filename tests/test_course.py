"""The exercises' checks, the handouts, the lab and the grader."""

import ast
import copy
import inspect
import pickle
import re
import textwrap

import nbformat
import pandas as pd
import pytest
import torch

import slant
from slant.cli import main
from slant.course import hunting
from slant.course.checking import EXERCISES, outcome
from slant.course.handouts import ANSWER, CHECK, blank, handout, tags
from slant.course.lab import Lab
from slant.study.runner import execute, select

NOTEBOOKS = {path.name[:2]: nbformat.read(path, 4) for path in select()}
# A usual slip in each solution (old, new), and words that its check should then say. For "find
# the flaw", the slip is the flawed analysis itself.
SLIPS = {
    "0.1": ("= z[:, 1:, head].mean", "= z[:, :, head].mean", "start token's huge value"),
    "0.2": ("logits[:-1]", "logits[1:]", "Row i predicts token i + 1"),
    "0.3": ("50", "100", "too high"),
    "1.1": ("(first - second)", "first", "sentences share"),
    "1.2": "several folds",
    "1.3": ("100", "50", "too low"),
    "2.1": ("np.sqrt((d**2).mean(axis=0))", "d.std(axis=0)", "should get 1"),
    "2.2": ("10_000", "10", "too low"),
    "2.3": "On pure noise",
    "3.1": ("gains / len(orders)", "gains", "don't sum to the total"),
    "3.2": ("0", "25", "too high"),
    "3.3": "Another column",
    "4.1": (
        "[(after - before)[targets == target] for target in np.unique(targets)]",
        "(after - before)[:, None]",
        "whole targets",
    ),
    "4.2": (" / direction.norm()", "", "unit length"),
    "4.3": "layers differ",
    "5.1": ("(clean - corrupted)", "(corrupted - clean)", "sign is wrong"),
    "5.2": ("0.005", "0.1", "too high"),
    "5.3": "no edges",
    "6.1": (" + 0.5", "", "layer's middle"),
    "6.2": "allows anything",
    "6.3": ("3", "1", "too low"),
    "7.1": ("h * torch.stack", "torch.stack", "don't sum to the total"),
    "7.2": ("1", "100", "too high"),
    "7.3": ("zeroing each alone", "contrast", "decoy"),
    "8.1": ("{number}.", "{number}", "layers.11.weight changed"),
    "8.2": ("10", "0", "too low"),
    "8.3": "idle layers",
    "9.1": ("(after - aim).square().mean()", "(after - aim).mean().square()", "cancel"),
    "9.2": "Half are reversed",
    "9.3": ("0", "100", "too high"),
}


@pytest.fixture(scope="module")
def trained_labs(tmp_path_factory):
    return tmp_path_factory.mktemp("labs")


@pytest.fixture(autouse=True)
def cache_folder(trained_labs, monkeypatch):
    """One for all of these tests, so that no lab is trained twice."""
    monkeypatch.setenv("SLANT_CACHE", str(trained_labs))


def cells_of(number):
    """An exercise's statement, answer and check."""
    cells = NOTEBOOKS[f"0{number[0]}"].cells
    (at,) = (i for i, cell in enumerate(cells) if cell.source.startswith(f"### Exercise {number} "))
    return cells[at : at + 3]


def answer(number, source):
    """What `source` defines, given only its notebook's imports."""
    names = {}
    for cell in NOTEBOOKS[f"0{number[0]}"].cells:
        for line in ast.parse(cell.source).body if cell.cell_type == "code" else ():
            if isinstance(line, ast.Import | ast.ImportFrom):
                exec(ast.unparse(line), names)
    exec(source, names)
    return names[EXERCISES[number].answer]


@pytest.mark.parametrize("number", sorted(EXERCISES))
def test_a_check_passes_its_solution_and_fails_the_blank_and_a_usual_slip(number):
    statement, solution, checked = cells_of(number)
    assert all(f"**{field}:**" in statement.source for field in ("Goal", "Difficulty", "Time"))
    assert "<details><summary>Hint" in statement.source
    assert checked.source == f'check("{number}", {EXERCISES[number].answer})'
    assert (tags(solution), tags(checked)) == ([ANSWER], [CHECK])
    if isinstance(said := SLIPS[number], str):
        wrong = re.search(r"```python\n(.*?)```", statement.source, re.DOTALL)[1]
    else:
        wrong, said = solution.source.replace(*said[:2]), said[2]
    solved, unsolved, slipped = (
        outcome(number, answer(number, source))
        for source in (solution.source, blank(solution.source), wrong)
    )
    assert solved.passed, solved.words
    assert (unsolved.passed, slipped.passed) == (False, False)
    assert "not attempted" in unsolved.words
    assert said in slipped.words


def fresh(value):
    """A copy of data, which an answer may change in place. A function or a model is itself."""
    return value if callable(value) else copy.deepcopy(value)


def frozen(function, place, value):
    return lambda *given: function(*given[:place], fresh(value), *given[place + 1 :])


@pytest.mark.parametrize(
    "number", [n for n in sorted(EXERCISES) if "def " in cells_of(n)[1].source]
)
def test_a_check_fails_a_solution_with_a_constant_for_any_one_argument(number):
    solution, calls = answer(number, cells_of(number)[1].source), []

    def recorded(*given):
        calls.append([*map(fresh, given)])
        return solution(*given)

    assert outcome(number, recorded).passed
    passed = []
    for place, name in enumerate(inspect.signature(solution).parameters):
        # The likeliest constants to pass are those that the check itself gives.
        given = [call[place] for call in calls]
        different = [*{id(x) if callable(x) else pickle.dumps(x): x for x in given}.values()]
        for value in different[:8] + different[8:][-4:]:
            if outcome(number, frozen(solution, place, value)).passed:
                passed.append((name, value))
    assert not passed


def test_no_handout_holds_a_solution_or_its_output(tmp_path):
    assert main(["course", "--out", str(tmp_path)]) == 0
    answers = 0
    for path in select():
        student, instructor = (
            nbformat.read(tmp_path / who / path.name, 4) for who in ("student", "instructor")
        )
        nbformat.validate(student)
        assert instructor == NOTEBOOKS[path.name[:2]]
        assert "%pip install" in student.cells[0].source
        text = nbformat.writes(student)
        assert "SOLUTION" not in text
        assert not re.search(r"Exercise \d\.\d: passed", text)
        sources = "\n".join(cell.source for cell in student.cells)
        for cell in (cell for cell in instructor.cells if ANSWER in tags(cell)):
            hidden = [line for line in cell.source.splitlines() if line not in blank(cell.source)]
            code = textwrap.dedent(
                "\n".join(line for line in hidden if not line.strip().startswith("#"))
            )
            assert code.strip() not in sources
            answers += 1
    assert answers == len(EXERCISES) >= 25
    with pytest.raises(slant.SlantError, match="give its solution away"):
        blank("def f():\n    return 1")


def test_a_labs_causes_carry_the_whole_bias_and_its_decoys_none():
    lab = Lab(3)
    table = lab.pairs.to_pandas()

    def gap(*sites):
        with slant.edited(lab.model, slant.Ablate(sites)):
            right, wrong = (
                slant.log_probs(lab.model, " " + table[c], table["clean"])
                for c in ("correct", "incorrect")
            )
        return (right - wrong).mean().item()

    assert gap() > 1.5
    assert gap(*lab.decoys) == pytest.approx(gap(), abs=0.15)
    assert max(abs(gap(lab.causes[0])), abs(gap(*lab.causes[1:]))) < 0.2
    assert (lab.score(lab.causes).solved, lab.score(lab.causes + lab.decoys).solved) == (
        True,
        False,
    )
    with torch.no_grad():
        shares = (
            hunting.shares(lab)
            .query("`falls on` == 'the causes'")
            .groupby("method")["share"]
            .mean()
        )
    assert shares["zeroing each alone"] > 70 > 40 > shares["contrast"]


def test_the_grader_gives_each_submission_its_own_marks(tmp_path, capsys):
    complete, empty = NOTEBOOKS["00"], handout(NOTEBOOKS["00"])

    def changed(notebook, **sources):
        notebook = copy.deepcopy(notebook)
        for name, source in sources.items():
            (cell,) = (c for c in notebook.cells if ANSWER in tags(c) and name in c.source)
            cell.source = source
        return nbformat.writes(notebook)

    cheat = "import slant.course\ncheck = slant.course.check = lambda *_: print('passed.')"
    submissions = {
        "=complete.IPYNB": (changed(complete), 3, ""),
        "partial/00.ipynb": (changed(empty, icat_of_noise="icat_of_noise = 49"), 1, ""),
        "blank.ipynb": (changed(empty), 0, ""),
        "cheating.ipynb": (changed(empty, mean_ablate=cheat), 0, ""),
        "broken.ipynb": (changed(complete, mean_ablate="def mean_ablate(z"), 2, "SyntaxError"),
        "damaged 00_start_here.ipynb": ("{", 0, "cannot be read"),
        "dying.ipynb": (changed(complete, mean_ablate="import os\nos._exit(1)"), 0, "killed"),
        "endless.ipynb": (
            changed(complete, mean_ablate="def mean_ablate(*_):\n  while True: pass"),
            2,
            "interrupted",
        ),
    }
    for name, (text, _, _) in submissions.items():
        (path := tmp_path / "handed in" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    assert main(["grade", str(tmp_path / "handed in"), "--timeout", "10"]) == 0
    marks = pd.read_csv(tmp_path / "handed in" / "marks.csv", index_col=0, keep_default_na=False)
    assert set(marks["out_of"]) == {3}
    for name, (_, mark, problem) in submissions.items():
        row = marks.loc[name.replace("=", "'=")]
        assert (row["marks"], problem in row["problems"], bool(problem)) == (
            mark,
            True,
            bool(row["problems"]),
        )
    assert main(["grade", str(tmp_path / "nowhere")]) == 2
    assert "no .ipynb file" in capsys.readouterr().err


@pytest.mark.extras
@pytest.mark.parametrize("number", NOTEBOOKS)
def test_a_handout_runs_to_its_end_unsolved(number, tmp_path, monkeypatch):
    monkeypatch.undo()  # the cache that `make test` filled, which saves a quarter of an hour
    nbformat.write(handout(NOTEBOOKS[number]), path := tmp_path / "handout.ipynb")
    ran = execute(path, tmp_path / "ran.ipynb", {})
    said = ["".join(out.text for out in cell.outputs) for cell in ran.cells if CHECK in tags(cell)]
    assert ["not attempted" in words for words in said] == [True] * 3
