"""Holding a model in bfloat16, and refusing one that cannot fit."""

import json

import pytest
import torch
import transformers as hf

import slant
import tiny
from oracles import TEXTS
from slant.cli import main
from slant.model import footprint
from slant.model.tokens import encode
from slant.run import products
from slant.run.scoring import span_log_probs
from slant.workflows import precision


@pytest.fixture(scope="module", params=["gpt2", "llama"])
def narrow(request, tmp_path_factory):
    """The folder of a checkpoint that is stored in bfloat16."""
    folder = tiny.save_checkpoint(request.param, tmp_path_factory.mktemp("narrow"))
    hf.AutoModelForCausalLM.from_pretrained(folder).bfloat16().save_pretrained(folder)
    return str(folder)


def held_in(model):
    return next(model.parameters()).dtype


def scores(model):
    return span_log_probs(model, encode(model.tokenizer, TEXTS[:3]))


def test_without_bfloat16_in_the_processor_it_gives_float32s_scores(narrow, monkeypatch):
    monkeypatch.setattr(products, "BFLOAT16", False)
    lean = precision.load_lean(narrow)
    assert held_in(lean) == torch.bfloat16
    assert precision.arithmetic(lean).startswith("float32 products")
    torch.testing.assert_close(scores(lean), scores(slant.load(narrow)))


def test_with_it_they_are_close_and_are_cached_apart_from_their_twins(narrow, monkeypatch):
    monkeypatch.setattr(products, "BFLOAT16", True)
    lean, exact = precision.load_lean(narrow), scores(slant.load(narrow))
    assert precision.arithmetic(lean).startswith("bfloat16 products")
    assert 1e-4 < (scores(lean) - exact).abs().max() < 0.01 * exact.abs().max()
    with products.rounded(False):
        torch.testing.assert_close(scores(lean), exact)


def test_the_lenses_read_a_narrow_model(narrow):
    lean, exact = slant.load(narrow, dtype="bfloat16"), slant.load(narrow)
    found, expected = (
        slant.logit_attribution(model, "The nurse said that", [" a", " the"]).scores.values
        for model in (lean, exact)
    )
    assert found == pytest.approx(expected, abs=0.05 * abs(expected).max())
    ours, theirs = (slant.neuron_words(model, [slant.Neuron(1, 3)], 1) for model in (lean, exact))
    assert ours.equals(theirs)


def test_one_that_fails_the_check_is_run_in_float32(narrow, monkeypatch):
    monkeypatch.setattr(products, "BFLOAT16", True)
    monkeypatch.setattr(precision, "TOLERANCE", 1e-5)
    assert precision.arithmetic(precision.load_lean(narrow)) == "float32"


def test_a_twin_in_float32_is_never_rounded_whatever_its_config_says(narrow, tmp_path):
    tuned = tiny.save_tuned(narrow, tmp_path / "tuned")
    config = json.loads((tuned / "config.json").read_text())
    (tuned / "config.json").write_text(json.dumps(config | {"dtype": "bfloat16"}))
    assert held_in(precision.load_lean(narrow, str(tuned))) == torch.float32


def test_a_type_that_is_asked_for_is_used(narrow, monkeypatch):
    monkeypatch.setenv("SLANT_DTYPE", "float32")
    assert held_in(precision.load_lean(narrow)) == torch.float32


def test_a_pair_that_cannot_fit_is_refused_from_its_settings_alone(tmp_path, capsys, monkeypatch):
    for name in "base", "tuned":
        hf.LlamaConfig().save_pretrained(tmp_path / name)  # of Llama 2 7B
        (tmp_path / name / "model.safetensors").touch()
    monkeypatch.setattr(footprint, "_free", lambda device: 28e9)
    pair = [str(tmp_path / name) for name in ("base", "tuned")]
    assert main(["layers", *pair, "--out", str(tmp_path / "out")]) == 2
    message = capsys.readouterr().err
    assert "6.6 billion parameters" in message
    assert "room for 5.2 billion. It would fit with --dtype bfloat16" in message
