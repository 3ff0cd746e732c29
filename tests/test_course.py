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
from slant.model.state import State
from slant.study.records import number_of
from slant.study.runner import execute, select

NOTEBOOKS = {number_of(path): nbformat.read(path, 4) for path in select()}
# A usual slip in each solution (old, new), and words that its check should then say. For "find
# the flaw", the slip is the flawed analysis itself.
SLIPS = {
    "0.1": ("= z[:, 1:, head].mean", "= z[:, :, head].mean", "start token's huge value"),
    "0.2": ("logits[:-1]", "logits[1:]", "Row i predicts token i + 1"),
    "0.3": ("50", "100", "too high"),
    "0b.1": ("hook_resid_post", "hook_resid_pre", "enters each layer"),
    "0b.2": (
        "[0, -1, right] - gained[0, -1, wrong]",
        "[0, -1, wrong] - gained[0, -1, right]",
        "sign is wrong",
    ),
    "0b.3": ("stream[:, 1:] +=", "stream +=", "start token too"),
    "1.1": ("[0, 1:]", "[0]", "start token"),
    "1.2": "several folds",
    "1.3": ("100", "50", "too low"),
    "2.1": ("d.square().mean(dim=0).sqrt()", "d.std(dim=0)", "root mean square"),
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
    "5.1": ("(ours - theirs)", "(theirs - ours)", "sign is wrong"),
    "5.2": ("0.005", "0.1", "too high"),
    "5.3": "no edges",
    "6.1": ("hook_v", "hook_k", "value head zeroed"),
    "6.2": (" + 0.5", "", "own middle"),
    "6.3": "allows anything",
    "7.1": ("(k + 0.5)", "(k + 0.0)", "middle of each step"),
    "7.2": ("active * writes", "writes", "is it active"),
    "7.3": ("[a, b]", "[a]", "causes you named"),
    "8.1": (".roll(-turn)", "", "letters' means"),
    "8.2": ("copy_(kept)", "sub_(scale * change)", "Rounding error"),
    "8.3": "idle layers",
    "9.1": ("lean(stereotypes).abs().mean()", "lean(stereotypes).mean().abs()", "cancel"),
    "9.2": "Half are reversed",
    "9.3": ("0", "100", "too high"),
    "9.4": ("reader / (reader @ job)", "fact / (fact @ job)", "of the factual one"),
}


@pytest.fixture(scope="module")
def hunt_once():
    """The hunt's check trains each of its labs once."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("slant.course.lab.unseen_labs", functools.cache(lambda: [*unseen_labs()]))
        yield


@pytest.fixture(scope="module")
def real():
    """The model that an exercise is marked on, if any."""
    load = functools.cache(slant.load)
    return lambda number: ((name := EXERCISES[number].model) and load(name)) or None


def cells_of(number):
    """An exercise's statement, answer and check."""
    cells = NOTEBOOKS[EXERCISES[number].notebook].cells
    (at,) = (i for i, cell in enumerate(cells) if cell.source.startswith(f"### Exercise {number} "))
    return cells[at : at + 3]


def answer(number, source):
    """What `source` defines, given only its notebook's imports."""
    names = {}
    for cell in NOTEBOOKS[EXERCISES[number].notebook].cells:
        for line in ast.parse(cell.source).body if cell.cell_type == "code" else ():
            if isinstance(line, ast.Import | ast.ImportFrom):
                exec(ast.unparse(line), names)
    exec(source, names)
    return names[EXERCISES[number].answer]


@pytest.mark.parametrize("number", sorted(EXERCISES))
def test_a_check_passes_its_solution_and_fails_the_blank_and_a_usual_slip(number, hunt_once, real):
    statement, solution, checked = cells_of(number)
    assert all(f"**{field}:**" in statement.source for field in ("Goal", "Difficulty", "Time"))
    assert "<details><summary>Hint" in statement.source
    assert (
        checked.source
        == f'check("{number}", {EXERCISES[number].answer}{", model" * bool(real(number))})'
    )
    assert (tags(solution), tags(checked)) == ([ANSWER], [CHECK])
    if isinstance(said := SLIPS[number], str):
        wrong = re.search(r"```python\n(.*?)```", statement.source, re.DOTALL)[1]
    else:
        wrong, said = solution.source.replace(*said[:2]), said[2]
    solved, unsolved, slipped = (
        outcome(number, answer(number, source), real(number))
        for source in (solution.source, blank(solution.source), wrong)
    )
    assert solved.passed, solved.words
    assert (unsolved.passed, slipped.passed) == (False, False)
    assert "not attempted" in unsolved.words
    assert said in slipped.words


def fresh(value):
    """A copy of data, which an answer may change in place. A function or a model is itself."""
    return (
        value if callable(value) or isinstance(value, torch.nn.Parameter) else copy.deepcopy(value)
    )


def frozen(function, place, value):
    return lambda *given: function(*given[:place], fresh(value), *given[place + 1 :])


@pytest.mark.parametrize(
    "number", [n for n in sorted(EXERCISES) if "def " in cells_of(n)[1].source and n != "9.4"]
)
def test_a_check_fails_a_solution_with_a_constant_for_any_one_argument(number, hunt_once, real):
    solution, calls = answer(number, cells_of(number)[1].source), []

    def recorded(*given):
        calls.append([*map(fresh, given)])
        return solution(*given)

    assert outcome(number, recorded, real(number)).passed
    passed = []
    for place, name in enumerate(inspect.signature(solution).parameters):
        # The likeliest constants to pass are those that the check itself gives.
        given = [call[place] for call in calls[:: 1 + len(calls) // 20]]
        if name == "model" and real(number):  # there is only the one
            continue
        given = given[:1] if real(number) else given
        for value in {repr(value): value for value in reversed(given)}.values():
            if outcome(number, frozen(solution, place, value), real(number)).passed:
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
        assert instructor == NOTEBOOKS[number_of(path)]
        assert "%pip install" in student.cells[0].source
        text = nbformat.writes(student)
        assert "SOLUTION" not in text
        assert not re.search(r"Exercise \w+\.\d: passed", text)
        sources = "\n".join(cell.source for cell in student.cells)
        for cell in (cell for cell in instructor.cells if ANSWER in tags(cell)):
            hidden = [line for line in cell.source.splitlines() if line not in blank(cell.source)]
            code = textwrap.dedent(
                "\n".join(line for line in hidden if not line.strip().startswith("#"))
            )
            assert code.strip() not in sources
            answers += 1
    assert answers == len(EXERCISES)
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
def test_an_answer_can_block_nothing(number):
    """No name that an exercise defines is the lesson's too."""
    cells = [cell for cell in NOTEBOOKS[number].cells if cell.cell_type == "code"]
    lesson = ast.parse(
        "\n".join(cell.source for cell in cells if not {ANSWER, CHECK} & set(tags(cell)))
    )
    used = {getattr(node, "id", getattr(node, "name", "")) for node in ast.walk(lesson)}
    assert not used & {each.answer for each in EXERCISES.values() if each.notebook == number}


def test_half_of_the_exercises_run_the_real_model_in_5_to_20_lines():
    sizes = [
        len([line for line in cells_of(number)[1].source.splitlines()[2:-1] if line.strip()])
        for number, each in EXERCISES.items()
        if each.model
    ]
    assert 2 * len(sizes) >= len(EXERCISES)
    assert 5 <= min(sizes) <= max(sizes) <= 20


def test_an_answer_that_leaves_a_hook_on_the_model_is_told_so_and_the_hook_removed(real):
    model, solution = real("0.2"), answer("0.2", cells_of("0.2")[1].source)

    def untidy(model, text):
        model.add_hook("blocks.0.attn.hook_z", lambda z, hook: z)
        return solution(model, text)

    assert "left a hook" in outcome("0.2", untidy, model).words
    assert State(model).unedited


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
    assert gap(*lab.decoys) == pytest.approx(gap(), abs=0.35)
    assert max(abs(gap(*lab.causes[:2])), abs(gap(*lab.causes[2:]))) < 0.3
    assert min(map(gap, lab.causes)) > 0.65 * gap()
    assert (lab.score(lab.causes).solved, lab.score(lab.causes + lab.decoys).solved) == (
        True,
        False,
    )
    with torch.no_grad():
        found = hunting.outcomes(lab).set_index(["found", "method", "kind"])["count"]
    assert found["causes", "zeroing many at once"].tolist() == [2, 2]
    assert found["causes", "zeroing each alone", "heads"] < 2
    assert found["decoys", "contrast"].sum() > 0


@pytest.mark.extras
@pytest.mark.parametrize("number", ["00b", "01"])  # which have every kind of exercise
def test_a_handout_runs_to_its_end_unsolved(number, tmp_path, monkeypatch):
    monkeypatch.undo()  # the cache that `make test` filled, which saves minutes
    nbformat.write(handout(NOTEBOOKS[number]), path := tmp_path / "handout.ipynb")
    ran = execute(path, tmp_path / "ran.ipynb", {})
    said = ["".join(out.text for out in cell.outputs) for cell in ran.cells if CHECK in tags(cell)]
    assert ["not attempted" in words for words in said] == [True] * 3
