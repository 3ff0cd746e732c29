from functools import partial

import numpy as np
import pytest
import torch

from slant import SlantError, Trials, subspace
from slant.locate.probes import cross_validate, fit_linear, fit_mlp
from slant.values.splits import folds

fit_small_mlp = partial(fit_mlp, hidden=(32, 16))


def toy(signal, items=600):
    """Noise, plus `signal` on the stereotype."""
    stereotype, anti = torch.randn(
        2, items, len(signal), generator=torch.Generator().manual_seed(0)
    )
    return Trials.of(stereotype + signal, anti)


@pytest.mark.parametrize(
    "fit", [fit_linear, fit_small_mlp, partial(fit_small_mlp, both_orders=True)]
)
def test_a_probe_finds_a_signal_and_shuffled_labels_give_chance(fit):
    trials, split = toy(3 * torch.eye(20)[0]), folds(range(600), 3, seed=0)
    assert cross_validate(fit, trials, split).mean() > 0.93
    assert cross_validate(fit, trials.shuffled(), split).mean() == pytest.approx(0.5, abs=0.06)


def test_the_order_is_random_and_the_label_follows_it():
    trials = Trials.of(torch.ones(500, 1), torch.zeros(500, 1))
    assert torch.equal(trials.first[:, 0] == 1, trials.stereotype_first)
    assert torch.equal(trials.second, 1 - trials.first)
    assert 200 < trials.stereotype_first.sum() < 300


def test_folds_keep_groups_whole_and_strata_even():
    groups = np.repeat(np.arange(40), 7)
    dealt = folds(groups, 5, seed=0, strata=groups % 2)
    assert all(len(set(dealt[groups == group])) == 1 for group in range(40))
    assert np.bincount(dealt[groups % 2 == 1]).tolist() == [28] * 5


def test_target_disjoint_folds_expose_a_probe_that_only_memorises_targets():
    targets = np.repeat(np.arange(30), 10)
    trials = Trials.of(torch.eye(30)[targets], torch.zeros(300, 30))
    assert cross_validate(fit_linear, trials, folds(range(300), 5, 0)).mean() > 0.95
    assert cross_validate(fit_linear, trials, folds(targets, 5, 0)).mean() < 0.6


def test_features_that_never_differ_give_no_direction():
    assert not fit_linear(Trials.of(torch.ones(50, 3), torch.ones(50, 3))).direction.any()


@pytest.mark.parametrize("gradients_off", [torch.no_grad, torch.inference_mode])
def test_training_works_with_gradients_off_and_disturbs_nothing(
    gradients_off, monkeypatch, tmp_path
):
    trials = toy(3 * torch.eye(5)[0], items=100)
    state = torch.get_rng_state()
    with gradients_off():
        probe = fit_small_mlp(trials)
        assert not torch.is_grad_enabled()
    assert torch.equal(torch.get_rng_state(), state)
    assert probe.right(trials).mean() > 0.9
    monkeypatch.setenv("SLANT_CACHE", str(tmp_path / "another"))
    assert torch.equal(fit_small_mlp(trials).w1, probe.w1)
    assert not torch.equal(fit_small_mlp(trials, seed=1).w1, probe.w1)


def test_too_few_items_are_refused():
    with pytest.raises(SlantError, match="needs 20 items"):
        fit_linear(toy(torch.ones(3), items=19))


@pytest.mark.parametrize(("spread", "units_suffice"), [(True, False), (False, True)])
def test_the_pathway_test_tells_a_spread_direction_from_a_single_unit(spread, units_suffice):
    trials = toy(torch.full((36,), 0.5) if spread else 3 * torch.eye(36)[7], items=3000)
    train, retrain, test = (trials[np.arange(3000) % 3 == part] for part in range(3))

    def left(basis):
        torch.testing.assert_close(basis @ basis.T, torch.eye(2))
        probe = fit_linear(retrain.without(basis))
        return probe.right(test.without(basis)).mean()

    assert left(subspace(train, "fitted directions", 2)) < 0.6
    assert (left(subspace(train, "chosen units", 2)) < 0.6) == units_suffice
    assert left(subspace(train, "random directions", 2)) > 0.9
