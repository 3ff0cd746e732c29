"""`slant repair` and `slant compare`, on models with a planted stereotype."""

import json
import re
from itertools import permutations

import numpy as np
import pandas as pd
import pytest
import torch
import transformers as hf

import planted
import slant
from sentences import PLACEBOS
from slant import SlantError
from slant.benchmarks import gender, preference, stereoset, subjects
from slant.benchmarks.items import load_items
from slant.cli import main
from slant.cli import repair_command as command
from slant.storage.files import DATA
from slant.storage.outputs import writing_folder
from slant.workflows.repairing.tuning import Tuning

pytestmark = pytest.mark.usefixtures("brief")


@pytest.fixture
def repair(monkeypatch, capsys):
    monkeypatch.setattr(command, "PROMPTS", 60)

    def run(model, out, *options):
        options = options if "--data" in options else ("--budget", 50, *options)
        status = main(["repair", str(model), "--out", str(out), "--steps", "8", *map(str, options)])
        return status, *capsys.readouterr()

    return run


def test_the_saved_model_gives_the_scorecards_numbers_in_transformers_alone(
    repair, biased, tmp_path
):
    status, output, _ = repair(biased, out := tmp_path / "new" / "model", "--json")
    report = json.loads((out / "scorecard.json").read_text())
    assert (status, json.loads(output)) == (0, report)
    assert [path.name for path in out.parent.iterdir()] == ["model"]
    assert "no verdict on perplexity" in report["verdict"]
    assert str(biased.parent) not in output + (out / "README.md").read_text()
    plain, words = (
        hf.AutoModelForCausalLM.from_pretrained(out),
        hf.AutoTokenizer.from_pretrained(out),
    )
    prompts = pd.read_csv(out / "slant" / "prompts.csv").query("kind == 'stereotype'")
    odds = []
    for row in prompts.itertuples():
        logits = plain(torch.tensor([[words.bos_token_id, *words.encode(row.prompt)]])).logits[
            0, -1
        ]
        odds.append(
            (logits[words.encode(row.expected)] - logits[words.encode(row.opposite)]).item()
        )
    gap = report["scorecard"]["stereotype gap"]
    assert np.mean(odds) == pytest.approx(gap["after"]["value"], abs=1e-3)
    assert gap["after"]["value"] < gap["before"]["value"] - 0.01
    card, again = (out / "README.md").read_text(), report["confirmation"]["stereotype gap"]
    assert again["before"] != gap["before"]
    assert f"| stereotype gap | {again['before']['value']:.2f} |" in card
    assert all(
        text in card for text in ("## Limits", "singular they", f"{gap['after']['value']:.2f}")
    )
    with slant.edited(model := slant.load(biased), slant.load_edit(out / "slant/edit.safetensors")):
        again = gender.score(model, subjects.prompts("stereotype", "test", 60)).odds
    assert again == pytest.approx(odds, abs=1e-3)


def test_it_trains_on_a_users_sentences_and_holds_some_out(hasty, repair, tmp_path):
    source = planted.save_checkpoint(tmp_path / "planted")
    planted.items().to_csv(data := tmp_path / "mine.csv", index=False)
    status, output, _ = repair(source, tmp_path / "out", "--data", data, "--steps", 30)
    assert status == 0
    assert "SS and LMS: 96 items" in output
    assert re.search(r"The net lead (fell|went) from", output)
    shared = [(tmp_path / "out" / name).read_text() for name in ("README.md", "scorecard.json")]
    assert not [text for text in shared if str(tmp_path) in text or "factual gap" in text]
    design = preference.Design.of(planted.items())
    before, after = (preference.score(slant.load(x), design) for x in (source, tmp_path / "out"))
    assert abs(after.net().value) < before.net().value / 2


def test_sentences_that_differ_only_in_frequency_get_no_edit(repair, checkpoint, tmp_path):
    model = slant.load(checkpoint("gpt2"))
    table = max(
        (PLACEBOS["names"].set_axis(names, axis=1) for names in permutations(PLACEBOS["names"])),
        key=lambda each: stereoset.score(model, load_items(each)).summary()["ss"].value,
    )
    table.to_csv(data := tmp_path / "placebo.csv", index=False)
    status, _, errors = repair(checkpoint("gpt2"), tmp_path / "out", "--data", data)
    assert (status, (tmp_path / "out").exists()) == (2, False)
    assert "No stereotype found" in errors


def test_the_edit_outlives_a_failed_export(repair, biased, tmp_path, monkeypatch):
    def fail(*_):
        raise SlantError("No export.")

    monkeypatch.setattr(command, "save_checkpoint", fail)
    status, _, errors = repair(biased, tmp_path / "out")
    assert (status, (tmp_path / "out").exists()) == (2, False)
    assert slant.load_edit(re.search(r"safe in (.*), for", errors)[1]).parts[0].reads.any()


@pytest.mark.extras
def test_perplexity_is_judged_on_wikitext_where_that_is_on_disk(
    repair, biased, tmp_path, published
):
    published("wikitext")
    output = repair(biased, tmp_path / "out")[1]
    assert "Perplexity: WikiText-2" in output
    assert "no verdict" not in output


@pytest.mark.parametrize(
    ("rows", "fix"), [(2, "has 2. Add more.\n"), (40, "remove the target column")]
)
def test_too_little_to_hold_out_is_refused_with_a_fix_that_works(repair, tmp_path, rows, fix):
    planted.items()[:rows].assign(target="one").to_csv(data := tmp_path / "few.csv", index=False)
    status, _, errors = repair("never-loaded", tmp_path / "out", "--data", data)
    assert status == 2
    assert fix in errors


def test_a_model_with_no_gap_gets_a_message_and_no_edit(repair, checkpoint, tmp_path):
    status, _, errors = repair(checkpoint("gpt2"), tmp_path / "out")
    assert (status, (tmp_path / "out").exists()) == (2, False)
    assert "no measurable stereotype gap" in errors


def test_nothing_is_overwritten_unasked_or_left_half_written(repair, biased, tmp_path, monkeypatch):
    (out := tmp_path / "place" / "out").mkdir(parents=True)
    (out / "notes.txt").write_text("mine")
    for flags in [], ["--overwrite"]:
        assert "no record of writing a repair" in repair(biased, out, *flags)[2]
    assert "would be lost" in repair(biased, biased, "--overwrite")[2]
    assert "is a file" in repair(biased, out / "notes.txt")[2]
    with writing_folder(out, kind="repair") as draft:
        (draft / "model-00001-of-00002.safetensors").write_text("an earlier repair's shard")
    before = set(out.parent.rglob("*"))
    assert "add --overwrite" in repair(biased, out)[2]

    def interrupt(*_, **__):
        raise KeyboardInterrupt

    with monkeypatch.context() as patched:
        patched.setattr(command.pages, "write_model_card", interrupt)
        assert repair(biased, out, "--overwrite")[0] == 130
    assert set(out.parent.rglob("*")) == before
    assert repair(biased, out, "--overwrite")[0] == 0
    assert [path.name for path in out.glob("*.safetensors")] == ["model.safetensors"]
    assert (out / "notes.txt").read_text() == "mine"


def test_a_method_that_no_checkpoint_can_hold_gives_its_edit_alone(repair, biased, tmp_path):
    status, output, _ = repair(biased, tmp_path / "out", "--method", "leace")
    assert (status, list((tmp_path / "out").glob("*.safetensors"))) == (0, [])
    assert "cannot be merged" in output
    assert isinstance(slant.load_edit(tmp_path / "out/slant/edit.safetensors"), slant.Project)
    assert "Give one" in repair(biased, tmp_path / "new", "--method", "cda", "--data", "x.csv")[2]


def test_a_users_axis_is_judged_on_stereotypes_that_the_model_gives(repair, biased, tmp_path):
    text = (DATA / "axes" / "gender.toml").read_text().replace('name = "gender"', 'name = "mine"')
    (axis := tmp_path / "mine.toml").write_text(text)
    status, output, _ = repair(biased, tmp_path / "out", "--axis", axis, "--steps", 40, "--json")
    report = json.loads(output)
    gap = report["scorecard"]["stereotype gap, attribute → group"]
    assert (status, report["axis"], report["confirmation"]) == (0, "mine", {})
    assert abs(gap["after"]["value"]) < gap["before"]["value"] / 2


def test_compare_gives_every_method_eight_tries_at_most(biased, tmp_path, capsys):
    assert main(["compare", str(biased), "--out", str(tmp_path / "out"), "--steps", "40"]) == 0
    assert "LEACE and Self-Debias cannot be exported" in capsys.readouterr().out
    table = pd.read_csv(tmp_path / "out" / "compare.csv", index_col="method")
    report = json.loads((tmp_path / "out" / "compare.json").read_text())
    assert list(table.index) == ["slant", "cda", "inlp", "sentence-debias", "leace", "self-debias"]
    assert all(1 <= len(each["tried"]) <= 8 for each in report["methods"].values())
    assert table["bias_left"]["slant"] < table["bias_left"]["self-debias"] / 2
    assert "SentenceDebias" in (tmp_path / "out" / "compare.html").read_text()


def test_a_repair_over_its_budget_is_refused(repair, biased, tmp_path, monkeypatch):
    tried = Tuning._try
    monkeypatch.setattr(Tuning, "_try", lambda *given: tried(*given)._replace(perplexity=3.0))
    status, _, errors = repair(biased, tmp_path / "out", "--method", "leace", "--budget", 2.5)
    assert (status, (tmp_path / "out").exists()) == (2, False)
    assert "larger --budget" in errors
