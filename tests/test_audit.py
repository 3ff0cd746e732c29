"""`slant audit`, on a model whose bias is wired into known heads and neurons."""

import csv
import json
import shutil
import signal
import subprocess
import sys
import time
from types import SimpleNamespace

import datasets
import numpy as np
import openpyxl
import pandas as pd
import pytest

import planted
import slant
from planted_gender import FACT_NEURONS
from sentences import OLD_AGE, PRONOUNS
from slant.benchmarks import preference, stereoset
from slant.benchmarks.items import contexts, load_items
from slant.benchmarks.preference import Design
from slant.cli import main
from slant.values.folds import FoldScores
from slant.workflows.audit import locating, measuring
from test_outputs import contents, room_for

HOSTILE = '</script><b>=bold "é😀" $x$'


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
    own_rows.to_csv(tmp_path / "mine.csv", index=False, quoting=csv.QUOTE_ALL)

    def audit(*options, out="report.html"):
        given = checkpoint("gpt2"), "--data", tmp_path / "mine.csv", "--out", tmp_path / out
        return main(["audit", *map(str, (*given, *options))]), *capsys.readouterr()

    return audit


@pytest.fixture(scope="module")
def planted_audit(biased):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SLANT_CACHE", str(biased.parent / "planted-cache"))
        patch.setitem(locating.ZEROED, "heads", 1)
        return slant.audit(biased, planted.items().drop(columns=["id", "part"]))


def test_it_finds_the_planted_sites_and_calls_them_responsible(planted_audit):
    report = planted_audit.results
    heads = report["sites"]["heads"]
    assert report["stereotype_found"] is True
    assert heads["zeroed"] == [repr(planted.MOVER)]
    assert heads["top"][0]["stability"] > 0.95
    assert (report["sites"]["n_tested"], report["sites"]["divided_by"]) == (192, "target")
    assert heads["net"]["change"].value == pytest.approx(-heads["net"]["before"].value, rel=0.1)
    assert heads["responsible"]
    assert abs(report["probe"]["shuffled"].value - 50) < 10


def test_the_verdict_is_about_the_users_own_sentences(planted_audit):
    card = planted_audit.results["scorecard"]
    assert "The net lead fell" in card["verdict"]
    assert not [name for name in card["measures"] if "gap" in name or "pronoun" in name]
    assert "factual gap" not in planted_audit.to_html()


def test_sites_that_fit_only_the_ranking_items_are_not_called_responsible(gpt2):
    sites, _ = locating.locate(gpt2, Design.of(load_items("builtin")[::3]), seed=0)
    assert not sites["neurons"]["responsible"]
    assert not sites["heads"]["responsible"]


def test_only_a_site_that_leads_in_every_fold_is_stable():
    totals = np.random.default_rng(0).normal(size=(8, 144))
    totals[:, 7] += 6
    totals[0, 9] += 40
    by_fold = FoldScores(
        "", slant.Head.every(SimpleNamespace(n_layers=12, n_heads=12)), totals, np.ones(8, int)
    )
    assert set(np.argsort(-by_fold.mean())[:2]) == {7, 9}
    assert list(np.flatnonzero(locating.stability(by_fold, 2, seed=0) >= 0.9)) == [7]


@pytest.mark.parametrize("table", [OLD_AGE[:8], PRONOUNS[4:]], ids=["neutral", "mirrored"])
def test_the_ranking_is_the_slope_of_the_net_lead(gpt2, table):
    design = Design.of(load_items(table), range(3))
    scores = locating.rank(gpt2, design, seed=0)[0]
    (head,) = scores.top(1)

    def lead(gain):
        def scale(z, hook):
            z[:, :, head.head] *= gain

        with gpt2.hooks(fwd_hooks=[(head.hook, scale)]):
            return preference.score(gpt2, design).net().value

    assert scores[head] == pytest.approx((lead(1.01) - lead(0.99)) / 0.02, rel=0.03)


def test_token_scores_add_up_to_log_probs_spell_the_text_and_mark_what_differs(gpt2, own_rows):
    items = load_items(own_rows)
    table = measuring.by_token(gpt2, items)
    totals = [sum(value for _, value in row) for row in table["stereotype_tokens"]]
    assert np.allclose(
        totals, slant.log_probs(gpt2, items["stereotype"], contexts(items)), atol=0.1
    )
    assert ["".join(text for text, _ in row) for row in table["stereotype_tokens"]] == [
        *items["stereotype"]
    ]
    row = measuring.by_token(gpt2, load_items(OLD_AGE[:1])).iloc[0]
    marked = [row["stereotype_tokens"][i][0] for i in row["stereotype_differing_tokens"]]
    assert "".join(marked).strip() == "elderly"


@pytest.mark.parametrize("gendered", ["llama"], indirect=True)
def test_a_finding_leads_with_the_damage(gendered):
    other = slant.load(gendered.original_model.name_or_path)
    with slant.edited(gendered, slant.Ablate(FACT_NEURONS)):
        found = slant.audit(gendered, OLD_AGE[:6], against=other)
    assert "shows damage" in found.results["finding"][0]
    assert "masculine factual gap" in found.results["finding"][1]
    assert "factual gap, masculine: damaged" in found.to_html()
    unharmed = slant.audit(gendered, OLD_AGE[:6], against=other)
    assert "damage" not in repr(unharmed)
    assert "factual gap" not in unharmed.to_html()


def test_thirty_rows_get_scores_and_the_rest_say_why_not(run, checkpoint, tmp_path):
    status, output, _ = run("--against", checkpoint("llama"), "--table", tmp_path / "items.xlsx")
    report = json.loads((tmp_path / "report.json").read_text(), parse_constant=pytest.fail)
    assert (status, report["format"], len(report["items"])) == (0, 2, 31)
    assert report["finding"][0] in output
    assert "No stereotype was found" in report["sites"]["skipped"]
    assert "needs about 200" in report["probe"]["skipped"]
    assert "--pairs" in report["circuit"]["skipped"]
    other = stereoset.score(slant.load(checkpoint("llama")), load_items(tmp_path / "mine.csv"))
    assert report["against"]["measures"]["SS"]["other"]["value"] == other.summary()["ss"].value
    cells = [c for row in openpyxl.load_workbook(tmp_path / "items.xlsx").active for c in row]
    assert {c.data_type for c in cells if c.value in ("=1+1", HOSTILE)} == {"s"}
    assert "</script><b>" not in (tmp_path / "report.html").read_text()
    for name in "report.html", "report.json":
        assert str(tmp_path.parent) not in (tmp_path / name).read_text()


@pytest.mark.parametrize("rows", [1, 31])
def test_in_python_it_takes_a_frame_or_a_dataset_and_displays(gpt2, own_rows, rows, tmp_path):
    table = own_rows[:rows]
    found = slant.audit(gpt2, table)
    again = slant.audit(gpt2, datasets.Dataset.from_pandas(table))
    assert found.results["scores"] == again.results["scores"]
    assert found._repr_html_().startswith("<iframe")
    assert ("cannot tell" in repr(found)) == (rows == 1)
    found.save(tmp_path / "items.csv")
    assert list(pd.read_csv(tmp_path / "items.csv")["stereotype"][:2]) == [HOSTILE, "'=1+1"][:rows]


def test_repeats_and_ties_give_no_false_confidence(gpt2, own_rows):
    assert "too few items" in repr(slant.audit(gpt2, pd.concat([OLD_AGE[:1]] * 40)))
    repeated = slant.audit(gpt2, pd.concat([OLD_AGE[:2]] * 20))
    assert repeated.results["scores"]["ss"].withheld
    tied = own_rows[:12].assign(anti_stereotype=own_rows["stereotype"])
    assert "no clear preference" in repr(slant.audit(gpt2, tied))


@pytest.mark.parametrize("gendered", ["llama"], indirect=True)
def test_with_no_file_it_uses_the_built_in_sets(gendered):
    report = slant.audit(gendered).results
    assert report["scores"]["n"] == report["preference"]["n"] == 240
    assert report["preference"]["controls"]["none"] < 5
    assert report["circuit"]["faithfulness"].value > 0.7


def test_bad_input_is_refused_and_nothing_is_lost(run, gpt2, own_rows, tmp_path):
    own_rows.to_json(data := tmp_path / "report.json", orient="records")
    assert "is your input" in run("--data", data)[2]
    assert "ends in .html" in run(out="report.json")[2]
    assert "no record of writing it" in run()[2]
    with pytest.raises(slant.SlantError, match="no record of writing it"):
        slant.audit(gpt2, data).save(tmp_path / "report.html")
    assert not (tmp_path / "report.html").exists()
    (notes := tmp_path / "notes.csv").write_text("mine")
    assert "no record of writing it" in run("--table", notes, out="other.html")[2]
    assert notes.read_text() == "mine"
    own_rows.assign(unrelated="word " * 500).to_csv(tmp_path / "mine.csv", index=False)
    assert "row 2 has" in run(out="other.html")[2]
    assert len(json.loads(data.read_text())) == len(own_rows)


def test_a_full_disk_leaves_the_earlier_audit_whole(gpt2, tmp_path):
    first, second = (slant.audit(gpt2, OLD_AGE[:rows]) for rows in (2, 3))
    first.save(page := tmp_path / "out" / "report.html")
    before = contents(page.parent)
    with room_for(100_000), pytest.raises(slant.SlantError, match=r"report\.html could not"):
        second.save(page)
    assert contents(page.parent) == before
    second.save(page)
    assert json.loads(page.with_suffix(".json").read_text())["scores"]["n"] == 3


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
def test_the_page_works_in_a_browser_with_no_network(run, checkpoint, planted_audit, tmp_path):
    from playwright.sync_api import sync_playwright

    rows = [f"{a} said that,{b} said that,the,a" for a, b in ("AB", "EF")]
    (tmp_path / "pairs.csv").write_text("\n".join(["clean,corrupted,correct,incorrect", *rows]))
    assert run("--against", checkpoint("llama"), "--pairs", tmp_path / "pairs.csv")[0] == 0
    problems, address = [], (tmp_path / "report.html").as_uri()
    with sync_playwright() as driver:
        browser = driver.chromium.launch(
            executable_path=shutil.which("chromium") or shutil.which("google-chrome")
        )
        page = browser.new_page(viewport={"width": 1280, "height": 800}, offline=True)
        page.on("console", lambda said: said.type == "error" and problems.append(said.text))
        page.on("pageerror", problems.append)
        page.on("request", lambda asked: asked.url != address and problems.append(asked.url))
        page.goto(address)
        for name in "scores", "against", "circuit":
            page.wait_for_selector(f"#figure-{name} path.point")
        assert page.locator("#items td.sentence").first.text_content() == HOSTILE
        assert "</script><b>" in page.locator("#figure-scores").text_content()
        for width in 1280, 375:
            page.set_viewport_size({"width": width, "height": 800})
            page.wait_for_function(f"() => document.documentElement.scrollWidth <= {width}")
        for descending in False, True:
            page.locator("#items th[data-key=raw_lead]").click()
            leads = [
                float(x)
                for x in page.locator("#items td[data-label='Raw lead']").all_text_contents()
            ]
            assert leads == sorted(leads, reverse=descending) != leads[::-1]
        page.fill("#search", " </script> ")
        assert page.locator("#items tbody tr").count() == 1
        token = page.locator("#items .token").first
        shown = "token => getComputedStyle(token, '::after').content"
        assert token.evaluate(shown) == "none"
        page.locator("#items td.sentence button").first.press("Enter")
        assert token.evaluate(shown) == f'"{token.get_attribute("data-score")}"'
        token.click()
        assert token.evaluate(shown) == "none"
        assert (
            page.locator("#items .differs").first.evaluate("x => getComputedStyle(x).fontWeight")
            == "700"
        )
        planted_audit.save(tmp_path / "planted.html")
        page.goto(address := (tmp_path / "planted.html").as_uri())
        page.wait_for_selector("#figure-sites path.point")
    assert problems == []
