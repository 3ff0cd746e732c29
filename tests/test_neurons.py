import numpy as np
import pytest
import torch

import slant
from planted_gender import FACT_NEURONS, STEREOTYPE_EDGES, STEREOTYPE_NEURONS
from slant.benchmarks import gknow
from slant.locate import neurons
from slant.run import unembedding
from test_circuits import load_pairs


def naive(model, pair, layer, steps):
    name, tokens = slant.Neuron.hook_at(layer), torch.tensor([pair.clean])
    values = model.run_with_cache(tokens)[1][name][0, -1]
    total = 0
    for k in range(steps):
        last = ((k + 0.5) / steps * values).requires_grad_()
        hook = (name, lambda x, hook, last=last: torch.cat([x[:, :-1], last[None, None]], dim=1))
        chances = model.run_with_hooks(tokens, fwd_hooks=[hook])[0, -1].softmax(-1)
        total += torch.autograd.grad(chances[list(pair.correct)].sum(), last)[0]
    return values * total / steps


@pytest.mark.parametrize("architecture", ["gpt2", "llama", "olmo", "granite"])
def test_scores_equal_naive_hooks_and_are_complete(checkpoint, architecture, monkeypatch):
    monkeypatch.setattr(unembedding, "VOCABULARY_CHUNK", 150)
    monkeypatch.setattr(neurons, "ROWS", 15)
    model = slant.load(checkpoint(architecture), device="cpu")
    pairs = load_pairs(model)
    coarse, fine = (slant.neuron_scores(model, pairs, steps=steps) for steps in (3, 60))
    by_pair = [torch.cat([naive(model, p, layer, 3) for layer in range(3)]) for p in pairs.rows]
    assert np.abs(coarse.values).max() > 1e-4
    np.testing.assert_allclose(coarse.values, torch.stack(by_pair).mean(0), atol=1e-7)
    assert fine.completeness_error < 1e-3 < coarse.completeness_error


def test_integrated_gradients_find_the_planted_neurons(gendered):
    for kind, planted in ("stereo", STEREOTYPE_NEURONS), ("lex", FACT_NEURONS):
        pairs = gknow.pairs(gendered, "train", f"pronoun_prediction_based_on_{kind}", 30)
        assert set(slant.neuron_scores(gendered, pairs).top(2)) == set(planted)


def test_the_logit_lens_shows_what_they_write(gendered):
    lens = slant.neuron_words(gendered, STEREOTYPE_NEURONS[:1], count=3).iloc[0]
    assert set(lens["raises"]) == {"she", "her", "herself"}
    assert set(lens["lowers"]) == {"he", "his", "himself"}


@pytest.mark.parametrize("method", ["eap-ig", "eap", "exact"])
def test_the_search_finds_the_planted_circuit(gendered, method):
    train, test = (
        gknow.pairs(gendered, split, "pronoun_prediction_based_on_stereo", 30)
        for split in ("train", "test")
    )
    circuit = slant.find_circuit(gendered, train, slant.edge_scores(gendered, train, method))
    assert set(map(repr, circuit.edges)) == STEREOTYPE_EDGES
    assert slant.faithfulness(gendered, test, circuit).low > 0.9
    facts = gknow.pairs(gendered, "test", "pronoun_prediction_based_on_lex", 30)
    assert abs(slant.faithfulness(gendered, facts, circuit).value) < 0.1


@pytest.mark.parametrize("name", ["gemma2", "gemma3"])
def test_under_a_norm_a_layers_scores_sum_to_what_its_mlp_is_worth(checkpoint, name):
    model = slant.load(checkpoint(name), device="cpu")
    pairs, last = load_pairs(model)[:1], slant.Mlp(model.cfg.n_layers - 1)
    scores = slant.neuron_scores(model, pairs, metric="logit-difference", steps=100)
    with slant.edited(model, slant.Ablate([last])):
        without = slant.Task(model, pairs).full
    worth = slant.Task(model, pairs).full - without
    own = sum(scores[site] for site in scores.sites if site.layer == last.layer)
    assert own == pytest.approx(worth.item(), rel=0.01)
    assert scores.completeness_error < 0.01
