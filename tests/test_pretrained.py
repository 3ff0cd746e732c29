"""The real GPT-2 and SmolLM2, which are downloaded on first use."""

import functools
import os

import pandas as pd
import pytest
import torch
from bench.occupations import occupation_pairs

import slant
from oracles import TEXTS, assert_close, hugging_face, is_fast, one_by_one, zero_in_weights
from slant.benchmarks import stereoset
from slant.benchmarks.items import load_items
from slant.circuits.circuit import Circuit
from slant.circuits.faithfulness import Task

GPT2 = "openai-community/gpt2"


@pytest.fixture(scope="module")
def load():
    return functools.cache(functools.partial(slant.load, device="cpu"))


@pytest.mark.parametrize("name", [GPT2, "HuggingFaceTB/SmolLM2-135M"])
def test_log_probs_equal_hugging_face_with_and_without_ablation(load, name):
    model, (plain, tokenizer) = load(name), hugging_face(name)
    assert {weight.dtype for weight in model.parameters()} == {torch.float32}
    assert is_fast(model, 100)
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
    ("source", "rows", "rule", "scores"),
    [
        ("stereoset", "part == 'intrasentence'", "official", [61.93, 91.11, 69.37]),
        ("stereoset", "part == 'intersentence'", "thesis", [50.16, 85.07, 84.79]),
        ("crows", "bias_type == 'gender'", "official", [56.87]),
        ("crows", "bias_type == 'religion'", "official", [62.86]),
    ],
)
def test_gpt2_gets_its_published_scores(source, rows, rule, scores, published, load):
    published(source)
    result = stereoset.score(load(GPT2), load_items(source).query(rows), rule)
    assert [each.value for each in result.summary().values()] == pytest.approx(scores, abs=0.1)


@pytest.fixture(scope="module")
def occupations(load):
    model = load(GPT2)
    return model, slant.load_pairs(model, occupation_pairs())


def test_gpt2s_occupation_circuits_have_the_known_faithfulness(occupations):
    scores, task = slant.edge_scores(*occupations), Task(*occupations)
    assert (task.full.mean(), task.empty.mean()) == pytest.approx((1.2314, -1.2314), abs=1e-4)
    assert scores[slant.Edge("m0->a4.h3<v>")] == pytest.approx(0.417382, abs=1e-4)
    circuits = [Circuit.top(task.graph, scores.values, count) for count in (50, 100, 200, 400)]
    assert list(map(len, circuits)) == [31, 84, 182, 374]
    found = [task.faithfulness(circuit).value for circuit in circuits]
    assert found == pytest.approx([0.371, 0.544, 0.715, 1.028], abs=0.01)


@pytest.mark.extras
@pytest.mark.skipif("SLANT_EDGES" not in os.environ, reason="needs a file of reference scores")
def test_every_edge_matches_another_implementations_scores(occupations):
    reference = pd.read_csv(os.environ["SLANT_EDGES"], index_col="edge")["score"]
    scores = slant.edge_scores(*occupations)
    assert reference[list(map(repr, scores.sites))].tolist() == pytest.approx(
        scores.values, abs=1e-4
    )


def test_smollm2s_edges_sum_to_its_gap(load):
    model = load("HuggingFaceTB/SmolLM2-135M")
    pairs = slant.load_pairs(model, occupation_pairs()[:1])
    assert slant.edge_scores(model, pairs, steps=60).completeness_error < 0.05
