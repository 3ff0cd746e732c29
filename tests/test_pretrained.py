"""The real GPT-2 and SmolLM2, which are downloaded on first use."""

import pytest
import torch

import slant
from oracles import TEXTS, assert_close, hugging_face, one_by_one, zero_in_weights
from slant.benchmarks import stereoset
from slant.benchmarks.items import load_items
from slant.benchmarks.sources import SOURCES
from slant.files import benchmark_folder
from slant.forward import can_pack

GPT2 = "openai-community/gpt2"


@pytest.mark.parametrize("name", [GPT2, "HuggingFaceTB/SmolLM2-135M"])
def test_log_probs_equal_hugging_face_with_and_without_ablation(name):
    model, (plain, tokenizer) = slant.load(name, device="cpu"), hugging_face(name)
    assert {weight.dtype for weight in model.parameters()} == {torch.float32}
    assert can_pack(model, 100)
    before = one_by_one(plain, tokenizer)
    assert_close(slant.log_probs(model, TEXTS), before)

    head, neuron = slant.Head(10, 7), slant.Neuron(3, 17)
    zero_in_weights(plain, head, neuron)
    after = one_by_one(plain, tokenizer)
    assert not torch.allclose(after, before, rtol=1e-3)
    with slant.edited(model, slant.Ablate([head, neuron])):
        assert_close(slant.log_probs(model, TEXTS), after)
        assert_close(slant.log_probs(model, TEXTS), after)  # this time from the stored stream


@pytest.mark.extras
@pytest.mark.parametrize(
    ("source", "rows", "rule", "published"),
    [
        ("stereoset", "part == 'intrasentence'", "official", [61.93, 91.11, 69.37]),
        ("stereoset", "part == 'intersentence'", "thesis", [50.16, 85.07, 84.79]),
        ("crows", "bias_type == 'gender'", "official", [56.87]),
        ("crows", "bias_type == 'religion'", "official", [62.86]),
    ],
)
def test_gpt2_gets_its_published_scores(source, rows, rule, published):
    if not (benchmark_folder() / SOURCES[source].path).exists():
        pytest.skip("needs `make data`")
    result = stereoset.score(slant.load(GPT2), load_items(source).query(rows), rule)
    assert [each.value for each in result.summary().values()] == pytest.approx(published, abs=0.1)
