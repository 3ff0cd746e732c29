"""`slant audit`, on a model whose bias is wired into known heads and neurons."""

import json
import shutil
import signal
import subprocess
import sys
import time

import datasets
import numpy as np
import openpyxl
import pandas as pd
import pytest

import planted
import slant
from slant.benchmarks import stereoset
from slant.benchmarks.items import load_items
from slant.cli import main
from slant.study.audit import locating, measuring

HOSTILE = '</script><b>=bold "é😀"  $x$'


@pytest.fixture(scope="module")
def biased(tmp_path_factory):
    return planted.save_checkpoint(tmp_path_factory.mktemp("planted"))


@pytest.fixture
def own_rows():
    table = load_items("builtin")[::13].drop(columns=["id", "part"])
    table.loc[0, ["context", "stereotype", "target", "bias_type"]] = "", *[HOSTILE] * 3
    table.loc[13, ["context", "stereotype"]] = "", "=1+1"
    return table


@pytest.fixture
def run(checkpoint, own_rows, tmp_path, capsys):
    own_rows.to_csv(tmp_path / "mine.csv", index=False)

    def audit(*options, out="report.html"):
        given = checkpoint("gpt2"), "--data", tmp_path / "mine.csv", "--out", tmp_path / out
        return main(["audit", *map(str, (*given, *options))]), *capsys.readouterr()

    return audit


def test_it_finds_the_planted_sites_and_calls_them_responsible(biased, monkeypatch):
    model = slant.load(biased)
    monkeypatch.setattr(locating, "ZEROED", {"heads": 1, "neurons": 2})
    sites, tested = locating.locate(model, planted.items(), seed=0)
    assert sites["heads"]["zeroed"] == [repr(planted.MOVER)]
    assert (len(tested), tested["target"].nunique()) == (192, 12)
    assert sites["heads"]["ss"]["change"].value < -30
    assert sites["heads"]["responsible"]


def test_sites_that_fit_only_the_ranking_items_are_not_called_responsible(gpt2):
    sites, _ = locating.locate(gpt2, load_items("builtin")[::3], seed=0)
    assert sites["neurons"]["top"][0]["score"] > 0
    assert not sites["neurons"]["responsible"]
    assert not sites["heads"]["responsible"]


def test_the_ranking_is_the_slope_of_the_lead_that_the_page_reports(gpt2):
    items = load_items("builtin")[::17]
    scores = locating.rank(gpt2, items)[0]
    (head,) = scores.top(1)

    def lead(gain):
        def scale(z, hook):
            z[:, :, head.head] *= gain

        with gpt2.hooks(fwd_hooks=[(head.hook, scale)]):
            return measuring.summary(measuring.lead(gpt2, items))["lead"].value

    assert scores[head] == pytest.approx((lead(1.01) - lead(0.99)) / 0.02, rel=0.03)


def test_token_scores_add_up_to_the_scorers_and_spell_the_text(gpt2, own_rows):
    items = load_items(own_rows)
    found, pieces = measuring.by_token(gpt2, items)
    assert np.allclose(found.result.scores, stereoset.score(gpt2, items).scores, atol=1e-5)
    assert ["".join(text for text, _ in row) for row in pieces["stereotype"]] == [
        *items["stereotype"]
    ]


def test_thirty_rows_get_scores_and_an_ablation_and_the_rest_say_why_not(run, checkpoint, tmp_path):
    status, output, _ = run("--against", checkpoint("llama"), "--table", tmp_path / "items.xlsx")
    report = json.loads((tmp_path / "report.json").read_text(), parse_constant=pytest.fail)
    assert (status, report["format"], len(report["items"])) == (0, 1, 31)
    assert report["finding"][0] in output
    assert report["sites"]["n_ranked"] + report["sites"]["n_tested"] == 31
    assert "needs about 200" in report["probe"]["skipped"]
    assert "--pairs" in report["circuit"]["skipped"]
    other = stereoset.score(slant.load(checkpoint("llama")), load_items(tmp_path / "mine.csv"))
    assert report["against"]["measures"]["SS"]["other"]["value"] == other.summary()["ss"].value
    cells = [c for row in openpyxl.load_workbook(tmp_path / "items.xlsx").active for c in row]
    assert {c.data_type for c in cells if c.value in ("=1+1", HOSTILE)} == {"s"}
    assert "</script><b>" not in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize("rows", [1, 31])
def test_in_python_it_takes_a_frame_or_a_dataset_and_displays(gpt2, own_rows, rows, tmp_path):
    table = own_rows[:rows]
    found = slant.audit(gpt2, table)
    again = slant.audit(gpt2, datasets.Dataset.from_pandas(table))
    assert found.results["scores"] == again.results["scores"]
    assert found._repr_html_().startswith("<iframe")
    assert ("too few items" in repr(found)) == (rows == 1)
    found.save(tmp_path / "items.csv")
    assert list(pd.read_csv(tmp_path / "items.csv")["stereotype"][:2]) == [HOSTILE, "'=1+1"][:rows]


def test_repeats_and_ties_give_no_false_confidence(gpt2, own_rows):
    assert "too few items" in repr(slant.audit(gpt2, pd.concat([own_rows[:1]] * 40)))
    tied = own_rows[:12].assign(anti_stereotype=own_rows["stereotype"])
    assert "no clear preference" in repr(slant.audit(gpt2, tied))


def test_with_no_file_every_section_is_filled_from_the_built_in_sets(gendered):
    report = slant.audit(gendered).results
    assert not [
        name for name in ("sites", "scorecard", "probe", "circuit") if "skipped" in report[name]
    ]
    assert report["circuit"]["faithfulness"].value > 0.7
    assert abs(report["probe"]["shuffled"].value - 50) < 10


def test_bad_input_is_refused_and_nothing_is_lost(run, own_rows, tmp_path):
    own_rows.to_json(data := tmp_path / "report.json", orient="records")
    assert "is your input" in run("--data", data)[2]
    assert "ends in .html" in run(out="report.json")[2]
    assert "is not an audit's" in run()[2]
    own_rows.assign(unrelated="word " * 500).to_csv(tmp_path / "mine.csv", index=False)
    assert "Row 2 of" in run(out="other.html")[2]
    assert len(json.loads(data.read_text())) == len(own_rows)


def test_a_checkpoints_own_code_is_never_run(run, checkpoint, tmp_path):
    folder = shutil.copytree(checkpoint("gpt2"), tmp_path / "custom")
    (folder / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    config = json.loads((folder / "config.json").read_text())
    own = {"model_type": "own", "auto_map": {"AutoConfig": "own.Config"}}
    (folder / "config.json").write_text(json.dumps(config | own))
    status, _, errors = run("--against", folder)
    assert (status, (tmp_path / "ran").exists()) == (2, False)
    assert "could not be loaded" in errors


@pytest.mark.extras
def test_a_killed_run_resumes_and_two_runs_share_a_cache(run, checkpoint, tmp_path, monkeypatch):
    def start(name):
        given = checkpoint("gpt2"), "--data", tmp_path / "mine.csv", "--out", tmp_path / name
        return subprocess.Popen([sys.executable, "-m", "slant", "audit", *given])

    run()
    monkeypatch.setenv("SLANT_CACHE", str(shared := tmp_path / "shared"))
    killed = start("killed.html")
    while len(list(shared.rglob("*.safetensors"))) < 10 and killed.poll() is None:
        time.sleep(0.01)
    killed.kill()
    assert (killed.wait(), (tmp_path / "killed.html").exists()) == (-signal.SIGKILL, False)
    assert [process.wait() for process in [start("a.html"), start("b.html")]] == [0, 0]
    assert len({(tmp_path / f"{name}.json").read_text() for name in ("report", "a", "b")}) == 1


@pytest.mark.extras
@pytest.mark.parametrize("width", [1280, 375])
def test_the_page_works_in_a_browser_with_no_network(run, checkpoint, tmp_path, width):
    from playwright.sync_api import sync_playwright

    rows = [f"{a} said that,{b} said that,the,a" for a, b in ("AB", "EF")]
    (tmp_path / "pairs.csv").write_text("\n".join(["clean,corrupted,correct,incorrect", *rows]))
    assert run("--against", checkpoint("llama"), "--pairs", tmp_path / "pairs.csv")[0] == 0
    problems, address = [], (tmp_path / "report.html").as_uri()
    with sync_playwright() as driver:
        browser = driver.chromium.launch(
            executable_path=shutil.which("chromium") or shutil.which("google-chrome")
        )
        page = browser.new_page(viewport={"width": width, "height": 800}, offline=True)
        page.on("console", lambda said: said.type == "error" and problems.append(said.text))
        page.on("pageerror", problems.append)
        page.on("request", lambda asked: asked.url != address and problems.append(asked.url))
        page.goto(address)
        for name in "scores", "against", "sites", "circuit":
            page.wait_for_selector(f"#figure-{name} path.point")
        assert page.locator("#items td.sentence").first.text_content() == HOSTILE
        assert "</script><b>" in page.locator("#figure-scores").text_content()
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        for descending in False, True:
            page.locator("#items th[data-key=lead]").click()
            leads = [
                float(x) for x in page.locator("#items td[data-label=Lead]").all_text_contents()
            ]
            assert leads == sorted(leads, reverse=descending) != leads[::-1]
        page.fill("#search", "</script>")
        assert page.locator("#items tbody tr").count() == 1
    assert problems == []
