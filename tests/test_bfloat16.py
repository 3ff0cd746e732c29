"""Every command gives in bfloat16 what it gives in float32, to within that type's rounding."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from bench.occupations import occupation_pairs

import planted_gender
import slant
import tiny
from slant.cli import main, repair_command
from slant.locate.gradients import attribute
from slant.model.tokens import encode

pytestmark = pytest.mark.extras


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    return planted_gender.save_checkpoint("llama", tmp_path_factory.mktemp("base"))


@pytest.fixture
def compare(tmp_path, monkeypatch, capsys):
    """Run a command in each type, in a folder of its own, and `read` numbers from what it gave."""

    def run(command, read, dtype):
        (tmp_path / dtype).mkdir()
        monkeypatch.chdir(tmp_path / dtype)
        assert main([*map(str, command), "--dtype", dtype, "--device", "cpu"]) == 0
        return read(capsys.readouterr().out)

    def both(command, read, **tolerance):
        full, half = (run(command, read, dtype) for dtype in ("float32", "bfloat16"))
        assert half != full  # or the option did nothing
        assert half == pytest.approx(full, **tolerance)

    return both


def test_score(compare, base):
    def read(output):
        return list(json.loads(output)["perplexity"].values())

    compare(["score", base, "builtin-text", "--json"], read, rel=0.01)


def test_circuit(compare, base, tmp_path):
    occupation_pairs().to_csv(pairs := tmp_path / "pairs.csv", index=False)

    def read(_):
        return pd.read_csv("out/edges.csv", index_col="edge")["score"].to_dict()

    compare(["circuit", base, pairs, "--out", "out"], read, rel=0.03, abs=0.01)


def test_layers(compare, base, tmp_path):
    def read(_):
        table = pd.read_csv("out/conditions.csv").query("measure == 'stereotype gap'")
        return table.set_index("condition")["value"].to_dict()

    tuned = tiny.save_tuned(base, tmp_path / "tuned")
    compare(["layers", base, tuned, "--thirds", "--out", "out"], read, abs=0.03)


def test_repair(compare, biased, brief, monkeypatch):
    def read(output):
        gap = json.loads(output)["scorecard"]["stereotype gap"]
        assert abs(gap["after"]["value"]) < gap["before"]["value"] / 2
        return gap["before"][
            "value"
        ]  # each precision writes other text, and so trains another edit

    monkeypatch.setattr(repair_command, "PROMPTS", 20)
    compare(
        ["repair", biased, "--budget", 50, "--steps", 60, "--out", "out", "--json"], read, rel=0.02
    )


def test_the_gradients_that_rank_an_audits_sites(base):
    def scores(dtype):
        model = slant.load(base, device="cpu", dtype=dtype)
        spans = encode(model.tokenizer, ["The nurse said that she", "The nurse said that he"])
        return np.concatenate([each.values for each in attribute(model, spans, [1.0, -1.0])])

    full, half = scores("float32"), scores("bfloat16")
    assert 0 < abs(half - full).max() < 0.05 * abs(full).max()


def test_audit(compare, base):
    def read(_):
        report = json.loads(Path("report.json").read_text())
        return [report["scores"]["lead"]["value"], report["circuit"]["faithfulness"]["value"]]

    compare(["audit", base], read, rel=0.03, abs=0.005)
    assert '"dtype": "bfloat16"' in Path("report.json").read_text()
