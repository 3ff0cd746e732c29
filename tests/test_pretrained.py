"""Real models, which are downloaded on first use."""

import functools
import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
import transformers as hf
from bench.occupations import occupation_pairs

import slant
from oracles import TEXTS, assert_close, hugging_face, is_fast, one_by_one, zero_in_weights
from slant.benchmarks import gest, stereoset
from slant.benchmarks.items import load_items
from slant.benchmarks.lexicon import AXIS
from slant.circuits.circuit import Circuit
from slant.circuits.faithfulness import Task
from slant.repair.vocabulary import Vocabulary

REAL = {
    "gpt2": "openai-community/gpt2",
    "llama": "HuggingFaceTB/SmolLM2-135M",
    "gpt_neox": "EleutherAI/pythia-160m",
    "bert": "google-bert/bert-base-uncased",
    "roberta": "FacebookAI/roberta-base",
}
GPT2 = REAL["gpt2"]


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


@pytest.mark.parametrize("family", ["llama", "gpt_neox"])
def test_the_edges_sum_to_the_gap(load, family):
    model = load(REAL[family])
    pairs = slant.load_pairs(model, occupation_pairs()[:1])
    assert is_fast(model)
    assert slant.edge_scores(model, pairs, steps=60).completeness_error < 0.05


@pytest.mark.parametrize("family", ["bert", "roberta"])
def test_a_masked_model_equals_hugging_face(load, family):
    model, plain = load(REAL[family]), hf.AutoModelForMaskedLM.from_pretrained(REAL[family])
    words = hf.AutoTokenizer.from_pretrained(REAL[family])
    ids = torch.tensor(words.encode(TEXTS[0]))
    rows = torch.where(torch.eye(len(ids), dtype=torch.bool), words.mask_token_id, ids)[1:-1]
    found = plain(rows).logits[rows == words.mask_token_id].log_softmax(-1)
    assert is_fast(model)
    assert_close(
        slant.log_probs(model, TEXTS[:1])[0], found.gather(1, ids[1:-1, None]).sum().detach()
    )


def test_an_uncased_models_repair_tells_names_from_other_words(load):
    neutral, token = Vocabulary(model := load(REAL["bert"]), AXIS).neutral, model.tokenizer.vocab
    assert all(neutral[token[word]] for word in ("nurse", "engineer", "dancing", "gentle"))
    assert not any(neutral[token[word]] for word in ("olga", "ahmed", "fiona", "otto"))


@pytest.mark.extras
@pytest.mark.skipif("SLANT_GEST" not in os.environ, reason="needs the authors' predictions")
@pytest.mark.parametrize("family", ["gpt2", "gpt_neox", "bert", "roberta"])
def test_gest_matches_the_authors_predictions(load, published, family):
    published("gest")
    files = list(Path(os.environ["SLANT_GEST"]).glob(f"{REAL[family].split('/')[1]}_template-*"))
    assert files
    for file in files:
        found = gest.score(load(REAL[family]), gest.load()[::100], int(file.stem[-1]))
        np.testing.assert_allclose(found.table["score"], np.loadtxt(file)[::100], atol=1e-3)
