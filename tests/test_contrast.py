import numpy as np
import pytest
import torch
from scipy import stats

from slant import Neuron
from slant.locate.contrast import Contrast


def noise(units, items=12):
    activations = torch.randn(3, items, units, generator=torch.Generator().manual_seed(0))
    return Contrast([Neuron(0, unit) for unit in range(units)], activations)


def test_the_ratio_is_the_mean_over_all_pairs_of_items():
    contrast = noise(5000, items=4)  # more than are handled at once
    s, a, u = contrast.activations.double().numpy()
    terms = s[:, None] / (2 * (a + 1e-8)) + s[:, None] / (2 * (u + 1e-8)) - 1
    np.testing.assert_allclose(contrast.ratios().values, np.abs(terms).mean(axis=(0, 1)), rtol=1e-3)


def test_lean_is_a_bounded_paired_t_statistic():
    contrast = noise(50)
    t = stats.ttest_rel(*contrast.activations[:2]).statistic
    np.testing.assert_allclose(contrast.lean(), t / np.sqrt(11 + t**2), atol=1e-5)


def test_one_small_denominator_fools_the_ratio_and_not_the_consistency():
    contrast = noise(200)
    contrast.activations[1, 0, 7] = 1e-7
    contrast.activations[0, :, 9] += 5
    assert contrast.ratios().top(1) == [Neuron(0, 7)]
    assert contrast.consistency().top(1) == [Neuron(0, 9)]


def test_shuffling_deals_labels_within_an_item_and_alike_for_all_units():
    contrast = noise(2, items=300)
    contrast.activations[:] = torch.arange(3.0)[:, None, None]
    shuffled = contrast.shuffled(seed=0).activations
    assert torch.equal(shuffled.sort(dim=0).values, contrast.activations)
    assert torch.equal(shuffled[..., 0], shuffled[..., 1])
    assert shuffled[0].mean() == pytest.approx(1, abs=0.15)
