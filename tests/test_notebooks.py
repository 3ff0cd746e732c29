"""The committed notebooks keep to one form. nbval checks their outputs."""

import ast
import re
from collections import defaultdict

import nbformat
import pytest

from slant.storage.files import ROOT
from slant.study import run_pages
from slant.study.claims import load_claims
from slant.study.profiles import load_profile
from slant.study.records import load_records, number_of, recorded
from slant.study.refresh import claims_page
from slant.study.runner import select
from slant.study.setting import PARAMETERS


@pytest.fixture(params=select(), ids=lambda path: path.stem)
def notebook(request):
    return nbformat.read(request.param, 4)


def code(notebook, tag=None):
    cells = [cell for cell in notebook.cells if cell.cell_type == "code"]
    return [cell for cell in cells if tag is None or tag in cell.metadata.get("tags", [])]


def nodes(notebook):
    """Of the lesson. An exercise's answer is given its tokens."""
    lesson = [cell for cell in code(notebook) if cell not in code(notebook, "answer")]
    return [node for cell in lesson for node in ast.walk(ast.parse(cell.source))]


def calls(notebook, *names):
    every = [node for node in nodes(notebook) if isinstance(node, ast.Call)]
    return [call for call in every if ast.unparse(call.func).rpartition(".")[2] in names]


def test_it_is_a_valid_notebook(notebook):
    nbformat.validate(notebook)


def test_it_has_one_parameters_cell_of_literals(notebook):
    (cell,) = code(notebook, "parameters")
    values = {
        line.targets[0].id: ast.literal_eval(line.value) for line in ast.parse(cell.source).body
    }
    assert values.pop("TUNED", "") == ""
    assert values == dict(zip(PARAMETERS, ["quick", "", 0, ""], strict=True))


def test_it_asks_a_question_and_has_every_section(notebook):
    assert notebook.cells[0].source.splitlines()[0].endswith("?")
    prose = "\n".join(cell.source for cell in notebook.cells if cell.cell_type == "markdown")
    for section in "Short answer", "Run time", "Beside the paper", "does not show", "### Exercise":
        assert section in prose
    assert len(code(notebook, "try-your-own")) == 1


def test_its_code_cells_are_short(notebook):
    steps = [
        re.sub(r"(?m)^(import|from) .*\n*", "", cell.source)
        for cell in code(notebook)
        if "answer" not in cell.metadata.get("tags", [])
    ]
    assert [step for step in steps if len(step.splitlines()) >= 12] == []


def test_it_asserts_its_claim_and_closes_with_a_short_table_and_a_sentence(notebook):
    assert any(
        re.search(r"\.lesson", ast.unparse(x)) for x in nodes(notebook) if isinstance(x, ast.Assert)
    )
    (at,) = (
        i for i, cell in enumerate(notebook.cells) if re.search(r"(?m)^conclude\(", cell.source)
    )
    table = notebook.cells[at].outputs[-1].data["text/html"].partition("<tbody>")[2]
    assert 1 <= table.count("<tr>") <= 10
    assert "recorded run" in notebook.cells[at + 1].source.splitlines()[0]


def test_no_figure_of_builtin_data_names_a_benchmark(notebook):
    for data in run_pages.displays(notebook):
        if run_pages.PLOTLY in data and "recorded" not in (text := str(data[run_pages.PLOTLY])):
            assert not re.search("StereoSet|DiFair", text)


def test_every_figure_has_a_picture_for_github(notebook):
    figures = [data for data in run_pages.displays(notebook) if run_pages.PLOTLY in data]
    assert figures
    assert all("image/png" in data for data in figures)


def test_every_text_gets_a_start_token_whatever_the_model(notebook):
    for call in calls(notebook, "to_tokens"):
        assert "prepend_bos" in [keyword.arg for keyword in call.keywords], ast.unparse(call)


def test_only_tokens_on_the_models_device_go_to_the_model(notebook):
    """On a CPU any tensor would do, and a string would get no start token in some models."""
    made = defaultdict(list)
    for node in nodes(notebook):
        if isinstance(node, ast.Assign | ast.comprehension):
            own = (
                (node.targets[0], node.value)
                if hasattr(node, "value")
                else (node.target, node.iter)
            )
            for name in re.findall(r"\w+", ast.unparse(own[0])):
                made[name].append(own[1])

    def placed(value):
        if isinstance(value, ast.Name):
            return made[value.id] and all(map(placed, made[value.id]))
        return re.search(r"to_tokens\(|device=", ast.unparse(value))

    runs = calls(notebook, "model", "run_with_cache", "run_with_hooks")
    assert runs
    assert [ast.unparse(call) for call in runs if not placed(call.args[0])] == []


def test_the_recorded_runs_are_of_todays_profiles_and_decide_every_claim():
    runs = {name: recorded(name) for name in ("full", "large")}
    assert list(runs["full"]) == [number_of(path) for path in select()]
    assert list(runs["large"]) == load_profile("large").notebooks
    judged = defaultdict(list)
    for name, records in runs.items():
        for record in records.values():
            unused = (
                () if record.notebook == "08" else ("levee", "own", "own_sweeps", "own_tunings")
            )
            used = {k: v for k, v in record.provenance["profile"].items() if k not in unused}
            assert used.items() <= vars(load_profile(name)).items()
            judged[record.notebook] += [record, *record.parts().values()]
    for claim in load_claims():
        verdicts = [claim.verdict(record) for record in judged[claim.notebook]]
        assert all(verdict.startswith("not run") for verdict in verdicts) == bool(claim.needs)


def test_the_claims_page_is_what_the_recorded_run_gives():
    assert (ROOT / "docs" / "claims.md").read_text(encoding="utf-8") == claims_page()


def test_the_recorded_mediation_is_the_published_one():
    claims = [claim for claim in load_claims() if claim.notebook == "00b"]
    assert [claim.verdict(load_records()["00b"]) for claim in claims] == ["reproduced"] * 4
