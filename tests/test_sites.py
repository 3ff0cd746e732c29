from types import SimpleNamespace

import numpy as np
import pytest
import torch

from slant import Head, HeadDim, Neuron, Residual, SlantError
from slant.values.scores import Scores
from slant.values.sites import parse_site, random_like

CFG = SimpleNamespace(n_layers=12, n_heads=12, d_head=64, d_mlp=3072, d_model=768)


@pytest.mark.parametrize(
    ("site", "label", "hook", "columns"),
    [
        (Head(10, 9), "L10H9", "blocks.10.attn.hook_z", range(576, 640)),
        (HeadDim(1, 2, 3), "L1H2D3", "blocks.1.attn.hook_z", range(131, 132)),
        (Neuron(0, 17), "L0N17", "blocks.0.mlp.hook_post", range(17, 18)),
        (Residual(4, 5), "L4R5", "blocks.4.hook_resid_pre", range(5, 6)),
    ],
)
def test_a_site_knows_its_name_and_place(site, label, hook, columns):
    assert (str(site), site.hook, site.columns(CFG)) == (label, hook, columns)
    assert parse_site(label.lower()) == site


@pytest.mark.parametrize("site", [Head(12, 0), Head(0, 12), HeadDim(0, 0, 64), Neuron(0, 3072)])
def test_a_site_out_of_range_is_named_with_the_range(site):
    with pytest.raises(SlantError, match=rf"{site} is out of range.*from 0 to \d+"):
        site.check(CFG)


def test_a_negative_coordinate_does_not_wrap_around():
    with pytest.raises(SlantError, match="counting from 0"):
        Head(0, -1)


@pytest.mark.parametrize("site", [Head(3, 7), HeadDim(1, 2, 3), Neuron(0, 17), Residual(4, 5)])
def test_coordinates_may_be_torchs_or_numpys_integers(site, unchecked):
    kind, shape = type(site), site.shape(CFG)
    flat = np.ravel_multi_index((site.layer, *site.index), shape)
    for index in torch.unravel_index(torch.tensor(flat), shape), np.unravel_index(flat, shape):
        assert {kind(*index)} == {site}
    with pytest.raises(SlantError, match="whole number"):
        kind(torch.tensor(1.5), *site.index)


def test_sites_of_different_kinds_differ():
    assert len({Head(1, 2), Neuron(1, 2), Residual(1, 2), Head(1, 2)}) == 3


def test_a_random_control_matches_in_kind_and_layer_and_avoids_the_originals():
    sites = [*(Head(3, head) for head in range(6)), Neuron(7, 0)]
    control = random_like(sites, CFG, seed=1)
    assert set(control[:6]) == {Head(3, head) for head in range(6, 12)}
    assert (type(control[6]), control[6].layer) == (Neuron, 7)
    assert control == random_like(sites, CFG, seed=1) != random_like(sites, CFG, seed=2)


def test_scores_rank_best_first_with_ties_to_the_earlier_site():
    sites = [Head(2, 0), Head(1, 5), Head(1, 3), Head(0, 0), Head(9, 9)]
    scores = Scores(np.array([1.0, 1.0, 1.0, -1.0, 2.0]), sites)
    assert scores.top(5) == [Head(9, 9), Head(1, 3), Head(1, 5), Head(2, 0), Head(0, 0)]
    assert list(scores.to_pandas().index) == list(map(repr, scores.top(5)))
    with pytest.raises(SlantError, match="0 to 5"):
        scores.top(6)
