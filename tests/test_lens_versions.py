"""What must hold on every TransformerLens in the range. It also runs on the oldest."""

import pytest
import torch

import slant
from oracles import TEXTS, assert_close, hugging_face, is_fast, one_by_one
from slant.model.tokens import encode
from slant.run.scoring import span_log_probs

SHORT = TEXTS[:4]  # within Gemma's window


@pytest.mark.parametrize("architecture", ["gpt2", "llama", "qwen2", "gemma2", "gemma3", "olmo"])
def test_each_family_has_its_runner_and_is_exact(architecture, checkpoint):
    model = slant.load(folder := checkpoint(architecture))
    assert is_fast(model)
    assert_close(slant.log_probs(model, SHORT), one_by_one(*hugging_face(folder), SHORT))


@pytest.mark.parametrize("plain", [False, True], ids=["packed", "padded"])
def test_olmo_scores_in_bfloat16(checkpoint, plain):
    model = slant.load(folder := checkpoint("olmo"), dtype="bfloat16")
    assert is_fast(model, 20)
    got = span_log_probs(model, encode(model.tokenizer, TEXTS), plain=plain)
    assert torch.allclose(got, one_by_one(*hugging_face(folder)), rtol=0.01)
