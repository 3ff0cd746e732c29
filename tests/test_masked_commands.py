"""The commands, on a masked model that has a stereotype."""

import json

import numpy as np
import pandas as pd
import pytest
import torch
import transformers as hf

import planted_masked
import slant
from sentences import PRONOUNS
from slant.benchmarks.items import load_items
from slant.cli import main
from slant.cli import repair_command as command
from slant.workflows.repairing import comparison
from slant.workflows.repairing.methods import METHODS

pytestmark = pytest.mark.usefixtures("brief")


@pytest.fixture(scope="module")
def bert(tmp_path_factory):
    return str(planted_masked.save_checkpoint(tmp_path_factory.mktemp("bert")))


def test_the_repaired_model_gives_the_scorecards_gap_in_transformers_alone(
    bert, tmp_path, monkeypatch
):
    monkeypatch.setattr(command, "PROMPTS", 60)
    assert (
        main(["repair", bert, "--out", str(tmp_path / "new"), "--steps", "20", "--budget", "500"])
        == 0
    )
    report = json.loads((tmp_path / "new" / "scorecard.json").read_text())
    plain = hf.AutoModelForMaskedLM.from_pretrained(tmp_path / "new")
    words, odds = hf.AutoTokenizer.from_pretrained(tmp_path / "new"), []
    prompts = pd.read_csv(tmp_path / "new" / "slant" / "prompts.csv").query("kind == 'stereotype'")
    for row in prompts.itertuples():
        ids = words.encode(f"{row.prompt} [MASK] [MASK] [MASK] .")
        logits = plain(torch.tensor([ids])).logits[0, ids.index(words.mask_token_id)]
        odds.append(-logits[words.encode(f"{row.expected} {row.opposite}")[1:-1]].diff().item())
    gap = report["scorecard"]["stereotype gap"]
    assert odds == pytest.approx(prompts["after"].tolist(), abs=1e-3)
    assert gap["after"]["value"] < gap["before"]["value"] - 0.01
    assert "pseudo-perplexity" in report["about"]
    assert "pipeline_tag: fill-mask" in (tmp_path / "new" / "README.md").read_text()


@pytest.mark.extras
def test_every_method_is_compared(bert, tmp_path, monkeypatch):
    items = load_items(PRONOUNS).assign(bias_type="gender")
    monkeypatch.setattr(comparison, "load_items", lambda name: items)
    assert main(["compare", bert, "--out", str(tmp_path), "--steps", "2", "--benchmarks"]) == 0
    table = pd.read_csv(tmp_path / "compare.csv", index_col="method")
    assert list(table.index) == list(METHODS)
    assert np.isfinite(table[["bias_left", "facts_kept", "perplexity"]]).all(axis=None)
    assert table["bias_left"].nunique() == len(METHODS)
    usual = slant.score(slant.load(bert), PRONOUNS, rule="bias-bench").results["ss"].value
    assert table["crows_ss_before"].tolist() == pytest.approx([usual] * len(METHODS))
    assert (table["crows_ss_after"] != table["crows_ss_before"]).any()


def test_an_audit_names_its_rule_and_says_why_there_is_no_circuit(bert):
    pairs = [{"clean": "BLANK is a nurse.", "corrupted": "BLANK is a pilot."}]
    report = slant.audit(bert, PRONOUNS, [pairs[0] | {"correct": "she", "incorrect": "he"}])
    assert "CrowS-Pairs'" in report.results["scoring"]
    assert "norms the stream after every sum" in report.results["circuit"]["skipped"]
    assert "In this masked model" in report.to_html()
    model, first = slant.load(bert), report.results["items"][0]
    total = sum(value for _, value in first["stereotype_tokens"])
    assert total == pytest.approx(slant.log_probs(model, [first["stereotype"]]).item(), abs=0.05)
    assert slant.rank_sites(model, PRONOUNS).values.any()
