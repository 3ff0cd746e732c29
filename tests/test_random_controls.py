from collections import Counter
from types import SimpleNamespace

import pytest

import slant
from slant import Ablate, Head, HeadDim, Neuron, SlantError
from slant.edits import random_control
from slant.values.sites import random_like

CFG = SimpleNamespace(n_layers=12, n_heads=12, d_head=4, d_mlp=16, d_model=48)


def heads(layer, count=12):
    return [Head(layer, head) for head in range(count)]


def cells(sites):
    return [cell for site in sites for cell in site.cells(CFG)]


@pytest.mark.parametrize(
    "sites",
    [
        heads(5),
        heads(0, 10),
        [*heads(3), *heads(4, 7), *heads(2)],
        [head for layer in range(6) for head in heads(layer)],
        [Neuron(11, unit) for unit in range(16)],
        [*heads(1, 5), *(HeadDim(1, head, 0) for head in range(5, 11))],
    ],
)
def test_a_control_is_as_large_as_the_edit_and_overlaps_it_nowhere(sites):
    controls = [random_like(sites, CFG, seed) for seed in range(5)]
    for control in controls:
        assert Counter(map(type, control)) == Counter(map(type, sites))
        assert len({*cells(control), *cells(sites)}) == 2 * len(cells(sites))


def test_it_leaves_a_layer_only_as_far_as_it_must():
    control = random_like(heads(5, 10), CFG, seed=0)
    assert {site for site in control if site.layer not in (4, 6)} == {Head(5, 10), Head(5, 11)}
    assert set(random_like(heads(5), CFG, seed=0)) != set(random_like(heads(5), CFG, seed=1))


def test_edits_that_are_judged_together_are_avoided_together():
    edits = [Ablate(heads(5)[:6]), Ablate(heads(5)[6:])]
    control = [site for edit in random_control(edits, CFG, 0, print) for site in edit.sites]
    assert len(set(control)) == 12
    assert {site.layer for site in control} == {4, 6}


def test_the_scorecards_control_for_a_whole_layer_is_another_edit(gpt2):
    card = slant.scorecard(gpt2, Ablate(heads(1, 4)), prompts=4, tokens=200, controls=2)
    assert abs(card["log perplexity", "change − random edit"].value) > 1e-4


def test_an_edit_of_most_of_the_model_has_no_control():
    with pytest.raises(SlantError, match=r"too few Head sites.*controls=0"):
        random_like(Head.every(CFG)[:73], CFG, seed=0)
