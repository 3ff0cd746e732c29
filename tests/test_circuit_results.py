"""What `slant circuit` leaves: its page, its files, and nothing where there is no circuit."""

import html
import json
import re
import shutil

import pandas as pd
import pytest

import planted_gender
import slant
from slant import SlantError
from slant.benchmarks import gknow
from slant.cli import circuit_command as command
from slant.cli import main
from slant.storage.files import DATA
from slant.values.pairs import COLUMNS
from slant.workflows.discovery import Discovery
from test_outputs import contents, room_for

ONE = [("The nurse said that", "The pilot said that", "she", "he")]
ALIKE = [("The cat said that", "The dog said that", "early", "late")]
CANCELLING = [*ONE, ("The pilot said that", "The nurse said that", "she", "he")]


@pytest.fixture(scope="module")
def planted(tmp_path_factory):
    folder = planted_gender.save_checkpoint("llama", tmp_path_factory.mktemp("private"))
    return slant.load(folder, device="cpu")


@pytest.fixture(scope="module")
def rows(planted):
    pairs = gknow.pairs(planted, "train", "pronoun_prediction_based_on_stereo", 40)
    return list(pairs.to_pandas()[list(COLUMNS)].itertuples(index=False))


def table(rows):
    return pd.DataFrame(rows, columns=list(COLUMNS))


def run(model, folder, rows, *options, status=0):
    table(rows).to_csv(folder / "pairs.csv", index=False)
    places = model.cfg.model_name, folder / "pairs.csv", "--out", folder / "out"
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SLANT_CACHE", str(folder / "cache"))
        patch.setattr(command, "load_privately", lambda name: model)
        assert main(["circuit", *map(str, (*places, *options))]) == status
    return folder / "out"


@pytest.fixture(scope="module")
def finished(planted, rows, tmp_path_factory):
    return run(planted, tmp_path_factory.mktemp("private"), rows)


@pytest.fixture
def earlier(finished, tmp_path):
    return shutil.copytree(finished, tmp_path / "out")


def summary(out):
    return json.loads((out / "summary.json").read_text())


def scores(out):
    return pd.read_csv(out / "edges.csv", index_col="edge")["score"]


def discover(model, table):
    return Discovery(model, slant.load_pairs(model, table), "pairs", "eap", 1, 0.8)


def test_an_edge_has_one_score_in_every_file(finished):
    written, report = scores(finished), summary(finished)
    assert report["evaluation"] == "held-out"
    saved = slant.load_circuit(finished / "circuit.json").to_pandas().set_index("edge")["score"]
    assert saved.tolist() == pytest.approx(written[saved.index].tolist(), rel=1e-6)
    assert saved.abs().is_monotonic_decreasing
    assert report["top_edges"][0]["score"] == pytest.approx(written.iloc[0], rel=1e-6)

    page = (finished / "circuit.html").read_text()
    listed = re.findall(r'<td><code>(.*?)</code></td><td class="figure">(.*?)<', page)
    assert listed == [(html.escape(edge), f"{written[edge]:+.3g}") for edge in saved.index]
    assert f"held-out faithfulness {report['faithfulness']['value']:.2f}</h1>" in page
    assert re.search(r"<title>slant: circuit of \S+ on pairs.csv</title>", page)


def test_no_file_names_a_local_folder(finished, planted, tmp_path):
    found = slant.find_circuit(planted, slant.load_pairs(planted, table(ONE)))
    texts = [
        found.to_json(),
        *(path.read_text() for path in finished.glob("*.*") if path.is_file()),
    ]
    assert len(texts) == 5
    assert not [text[:80] for text in texts if str(tmp_path.parent) in text]


@pytest.mark.extras
@pytest.mark.parametrize(("width", "shown"), [(1280, "wide"), (375, "narrow")])
def test_the_page_fits_its_screen_and_edges_answer_to_a_pointer_or_a_finger(finished, width, shown):
    from playwright.sync_api import sync_playwright

    problems, address, phone = [], (finished / "circuit.html").as_uri(), shown == "narrow"
    with sync_playwright() as driver:
        browser = driver.chromium.launch(
            executable_path=shutil.which("chromium") or shutil.which("google-chrome")
        )
        size = {"width": width, "height": 800}
        page = browser.new_page(viewport=size, offline=True, has_touch=phone, is_mobile=phone)
        page.on("console", lambda said: said.type == "error" and problems.append(said.text))
        page.on("pageerror", problems.append)
        page.on("request", lambda asked: asked.url != address and problems.append(asked.url))
        page.goto(address, timeout=120_000)
        figure = page.locator(".js-plotly-plot:visible")
        box = figure.bounding_box()
        assert figure.get_attribute("id") == f"figure-{shown}"
        assert 0 <= box["x"] < box["x"] + box["width"] <= width
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert not page.locator(".modebar-btn").count()

        point = figure.locator(".scatterlayer .trace:has(.point)").first.locator(".point").last
        (point.tap if phone else point.hover)(force=True)
        edge = page.locator(".edges code").first.text_content()
        assert figure.locator(".hovertext").text_content() == f"{edge}{scores(finished)[edge]:+.3g}"
    assert not problems


@pytest.mark.parametrize("alike", [ALIKE, CANCELLING])
def test_pairs_that_score_alike_get_edge_scores_and_the_reason_in_place_of_an_earlier_circuit(
    planted, earlier, tmp_path, capsys, alike
):
    before = scores(earlier)
    out = run(planted, tmp_path, alike)
    assert sorted(path.name for path in out.glob("[!.]*")) == ["edges.csv", "summary.json"]
    assert sorted(scores(out).index) == sorted(before.index)
    assert not scores(out).equals(before)
    report = summary(out)
    assert (report["faithfulness"], report["cpr"], report["edges"]) == (None, None, 0)
    assert "score alike" in report["no_circuit"]
    assert report["no_circuit"] in capsys.readouterr().out


@pytest.mark.parametrize(("ours", "theirs"), [(ONE, ALIKE), (ALIKE, ONE)])
def test_nothing_is_compared_with_a_circuit_that_does_not_exist(planted, tmp_path, ours, theirs):
    table(theirs).to_csv(other := tmp_path / "other.csv", index=False)
    compared = summary(run(planted, tmp_path, ours, "--compare", other))["compare"]
    assert bool(compared["no_circuit"]) == (theirs is ALIKE)
    names = "edge_jaccard", "node_jaccard", "this_circuit_there", "that_circuit_here"
    assert {compared[name] for name in names} == {None}


def test_an_audit_of_pairs_that_score_alike_has_their_scores_and_no_circuit(planted):
    items = [{"stereotype": "The nurse said she", "anti_stereotype": "The nurse said he"}]
    report = slant.audit(planted, pd.DataFrame(items), table(CANCELLING))
    section, page = report.results["circuit"], report.to_html()
    assert report.circuit is None
    assert "figure-circuit" not in page
    assert "score alike" in page
    assert html.escape(section["top_edges"][0]["edge"]) in page


def test_a_circuit_that_the_held_out_pairs_cannot_judge_is_not_given(planted, rows):
    pairs = table(rows).assign(cluster=[f"c{i % 6}" for i in range(len(rows))])
    pairs.loc[pairs["cluster"].isin(["c0", "c2", "c5"]), ["correct", "incorrect"]] = "early", "late"
    found = discover(planted, pairs)
    assert found.circuit is None
    assert "of the held-out pairs score alike" in found.no_circuit


@pytest.mark.parametrize(("clusters", "withheld"), [(2, True), (5, True), (6, False)])
def test_few_clusters_still_give_a_circuit(planted, rows, clusters, withheld):
    labels = [f"c{i % clusters}" for i in range(len(rows))]
    found = discover(planted, table(rows).assign(cluster=labels)).report()["faithfulness"]
    assert found.value > 0.8
    assert bool(found.withheld) == withheld


def test_copies_of_a_row_are_never_held_out_from_each_other(planted, rows):
    copies = table(rows[:4] * 10).assign(cluster=range(40))
    assert not discover(planted, copies).held_out
    found = discover(planted, table(rows[:21] * 2).assign(cluster=range(42)))
    assert found.held_out
    assert len(found.test.pairs) == 2 * len(set(found.test.pairs.rows))


def test_a_circuit_without_heads_is_not_its_own_control(planted):
    found = discover(planted, table(ONE))
    found.circuit = type(found.circuit)(found.circuit.graph, {slant.Edge("input->logits"): 1.0})
    report = found.report()
    assert str(report["random_circuit"]) == "undefined" != str(report["faithfulness"])


@pytest.mark.parametrize("name", command.OUTPUTS)
@pytest.mark.parametrize("obstacle", ["theirs", "edited", "folder", "dangling"])
def test_a_place_that_is_taken_is_refused_before_the_model_is_loaded(
    earlier, tmp_path, capsys, name, obstacle
):
    if obstacle == "theirs":
        shutil.rmtree(earlier / ".slant")
        for other in set(command.OUTPUTS) - {name}:
            (earlier / other).unlink()
    (path := earlier / name).unlink()
    if obstacle == "folder":
        path.mkdir()
    elif obstacle == "dangling":
        path.symlink_to(tmp_path / "gone")
    else:
        path.write_text('{"mine": 1}')
    table(ONE).to_csv(pairs := tmp_path / "pairs.csv", index=False)
    before = contents(earlier)
    assert main(["circuit", str(tmp_path / "no-model"), str(pairs), "--out", str(earlier)]) == 2
    assert str(path) in capsys.readouterr().err
    assert contents(earlier) == before


def test_a_full_disk_leaves_the_earlier_run_whole(planted, earlier, tmp_path, capsys):
    before = contents(earlier)
    with room_for(1_000_000):
        run(planted, tmp_path, ONE, status=2)
    assert f"{earlier / 'circuit.html'} could not be written" in capsys.readouterr().err
    assert contents(earlier) == before


def test_a_circuit_is_saved_as_json_and_over_nothing_but_a_circuit(finished, tmp_path):
    circuit = slant.load_circuit(finished / "circuit.json")
    with pytest.raises(SlantError, match=r"c\.pdf.*ends in \.json"):
        circuit.save(tmp_path / "c.pdf")
    (mine := tmp_path / "mine.json").write_text("{}")
    with pytest.raises(SlantError, match="will not replace"):
        circuit.save(mine)
    assert contents(tmp_path) == {mine: b"{}"}

    circuit.shuffled(0).save(path := tmp_path / "c.json")
    with room_for(100), pytest.raises(SlantError, match=r"c\.json could not be written"):
        circuit.save(path)
    assert slant.load_circuit(path) == circuit.shuffled(0)
    circuit.save(path)
    assert slant.load_circuit(path) == circuit


def test_the_recorded_pythia_circuit_opens_and_is_the_one_summarised():
    folder = DATA / "results" / "circuits"
    circuit = slant.load_circuit(folder / "pythia-160m.json")
    assert circuit.graph.parallel
    assert len(circuit) == json.loads((folder / "pythia-160m-summary.json").read_text())["edges"]
