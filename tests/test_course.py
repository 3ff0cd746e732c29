"""The exercises' checks, the handouts and the lab."""

import ast
import copy
import functools
import inspect
import re
import textwrap

import nbformat
import pytest
import torch

import slant
from slant.cli import main
from slant.course import hunting
from slant.course.exercises import EXERCISES, outcome
from slant.course.handouts import ANSWER, CHECK, blank, handout, tags
from slant.course.lab import unseen_labs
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
def hunt_once():
    """The hunt's check trains each of its labs once, and each search of one is made once."""
    found, search = {}, hunting.every_method

    def every_method(model, pairs):
        if (key := (model, tuple(pairs.rows))) not in found:
            found[key] = search(model, pairs)
        return found[key]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("slant.course.lab.unseen_labs", functools.cache(lambda: [*unseen_labs()]))
        patch.setattr(hunting, "every_method", every_method)
        yield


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
def test_a_check_passes_its_solution_and_fails_the_blank_and_a_usual_slip(number, hunt_once):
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
def test_a_check_fails_a_solution_with_a_constant_for_any_one_argument(number, hunt_once):
    solution, calls = answer(number, cells_of(number)[1].source), []

    def recorded(*given):
        calls.append([*map(fresh, given)])
        return solution(*given)

    assert outcome(number, recorded).passed
    passed = []
    for place, name in enumerate(inspect.signature(solution).parameters):
        # The likeliest constants to pass are those that the check itself gives.
        given = [call[place] for call in calls[:: 1 + len(calls) // 20]]
        for value in {repr(value): value for value in reversed(given)}.values():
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


def test_a_handout_that_was_edited_is_kept(tmp_path, capsys):
    command = ["course", "--out", str(tmp_path)]
    assert main(command) == 0
    assert main([*command, "--install", "slant.whl"]) == 0
    edited = tmp_path / "student" / select("03")[0].name
    edited.write_text(edited.read_text().replace("%pip install slant.whl", "Ask me."))
    before = {path: path.read_bytes() for path in tmp_path.glob("*/*.ipynb")}
    assert main(command) == 2
    assert str(edited) in capsys.readouterr().err
    assert before == {path: path.read_bytes() for path in tmp_path.glob("*/*.ipynb")}


@pytest.mark.parametrize("number", NOTEBOOKS)
def test_an_unsolved_exercise_can_block_nothing(number):
    """A handout's code is its notebook's, which nbval runs, until only exercises are left."""
    ours, theirs = (
        [cell for cell in notebook.cells if cell.cell_type == "code"]
        for notebook in (NOTEBOOKS[number], handout(NOTEBOOKS[number]))
    )
    assert [cell.source for cell in theirs[:-6]] == [cell.source for cell in ours[:-6]]
    assert [tags(cell) for cell in theirs[-6:]] == [[ANSWER], [CHECK]] * 3


@pytest.mark.parametrize("mirrored", [False, True])
def test_a_labs_causes_carry_the_whole_bias_and_its_decoys_none(mirrored, hunt_once):
    lab = slant.course.lab.unseen_labs()[mirrored]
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


@pytest.mark.extras
@pytest.mark.parametrize("number", ["00", "01"])  # which have every kind of exercise
def test_a_handout_runs_to_its_end_unsolved(number, tmp_path, monkeypatch):
    monkeypatch.undo()  # the cache that `make test` filled, which saves minutes
    nbformat.write(handout(NOTEBOOKS[number]), path := tmp_path / "handout.ipynb")
    ran = execute(path, tmp_path / "ran.ipynb", {})
    said = ["".join(out.text for out in cell.outputs) for cell in ran.cells if CHECK in tags(cell)]
    assert ["not attempted" in words for words in said] == [True] * 3
