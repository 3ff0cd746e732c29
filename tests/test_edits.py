import dataclasses
from pathlib import Path

import pytest
import safetensors.torch
import torch

from oracles import TEXTS, assert_close, ids_of, one_by_one
from slant import (
    Ablate,
    Head,
    HeadDim,
    Neuron,
    Project,
    Residual,
    SlantError,
    edited,
    load_edit,
    log_probs,
    site_values,
)
from slant.model.state import State

SITES = [Head(1, 2), HeadDim(1, 0, 3), Neuron(2, 5), Residual(1, 7)]
DIRECTIONS = torch.randn(3, 32, generator=torch.Generator().manual_seed(0))


def seen_at(model, hook):
    tokens = torch.tensor([ids_of(model.tokenizer, TEXTS[0])])
    with torch.no_grad():
        return model.run_with_cache(tokens, names_filter=hook)[1][hook][0]


@pytest.fixture(params=["zero", "mean", "resample", "project"])
def edit(request, model):
    if request.param == "project":
        return Project(1, DIRECTIONS, torch.ones(32))
    reference = None if request.param == "zero" else site_values(model, SITES, TEXTS)
    return Ablate(SITES, request.param, reference)


@pytest.mark.parametrize("site", SITES, ids=str)
def test_zero_ablation_equals_a_hand_written_hook(model, site):
    def zero(x, hook):
        x = x.clone()
        x[(slice(None), slice(None), *site.index)] = 0
        return x

    with model.hooks(fwd_hooks=[(site.hook, zero)]):
        expected = one_by_one(model, model.tokenizer)
    with edited(model, Ablate([site])):
        assert_close(log_probs(model, TEXTS), expected)


def test_an_edit_acts_alike_in_a_batch_and_alone_and_is_then_gone(model, edit):
    before = log_probs(model, TEXTS)
    with edited(model, edit):
        during = log_probs(model, TEXTS)
        assert_close(during, one_by_one(model, model.tokenizer))
    assert not torch.allclose(during, before, rtol=1e-4)
    assert torch.equal(log_probs(model, TEXTS), before)


def test_an_edit_acts_alike_while_generating_from_a_key_value_cache(model):
    tokens = torch.tensor([ids_of(model.tokenizer, TEXTS[0])])
    settings = {"max_new_tokens": 6, "do_sample": False, "stop_at_eos": False, "verbose": False}
    with edited(model, Project(1, torch.eye(32)[:24])):
        cached = model.generate(tokens, use_past_kv_cache=True, **settings)
        assert torch.equal(cached, model.generate(tokens, use_past_kv_cache=False, **settings))


def test_mean_and_resample_leave_the_start_token_out(model):
    site = Neuron(1, 4)
    original, reference = seen_at(model, site.hook)[:, 4], site_values(model, [site], TEXTS[:1])
    with edited(model, Ablate([site], "mean", reference)):
        mean = seen_at(model, site.hook)[:, 4]
    with edited(model, Ablate([site], "resample", reference)):
        resampled = seen_at(model, site.hook)[:, 4]
    assert mean[0] == resampled[0] == original[0]
    assert_close(mean[1:], original[1:].mean().expand(len(mean) - 1))
    assert_close(resampled[1:].sort().values, original[1:].sort().values)
    assert not torch.allclose(resampled, original)


def test_projection_moves_tokens_to_the_centre_along_the_directions_only(model):
    hook, centre = Residual.hook_at(2), torch.arange(32.0) / 32
    original = seen_at(model, hook)
    with edited(model, Project(2, torch.cat([DIRECTIONS, DIRECTIONS[:1]]), centre)):
        projected = seen_at(model, hook)
    assert ((projected[1:] - centre) @ DIRECTIONS.T).abs().max() < 1e-3
    others = torch.linalg.svd(DIRECTIONS).Vh[3:]
    assert ((projected - original) @ others.T).abs().max() < 1e-3
    assert torch.equal(projected[0], original[0])


@pytest.mark.parametrize("error", [RuntimeError, KeyboardInterrupt])
def test_no_hook_survives_an_error_in_the_middle_of_a_pass(model, monkeypatch, error, intercept):
    def fail(x):
        raise error

    before = log_probs(model, TEXTS)
    hooks = [(len(m._forward_hooks), len(m._forward_pre_hooks)) for m in model.modules()]
    with pytest.raises(error), edited(model, Ablate(SITES)):
        log_probs(model, TEXTS)
        intercept(model, 2, fail)
        log_probs(model, TEXTS)
    monkeypatch.undo()
    assert [(len(m._forward_hooks), len(m._forward_pre_hooks)) for m in model.modules()] == hooks
    assert torch.equal(log_probs(model, TEXTS), before)


def test_edits_nest_and_outlast_reset_hooks(model):
    outer, inner = Ablate([Head(0, 1)]), Ablate([Head(0, 2)])
    with edited(model, outer):
        with edited(model, inner):
            model.reset_hooks()
            assert [x.edit for x in State(model).applied] == [outer, inner]
        assert [x.edit for x in State(model).applied] == [outer]
    assert State(model).unedited


def test_a_users_own_hook_is_left_alone(model):
    calls = []
    model.add_hook(Head(1, 0).hook, lambda z, hook: calls.append(1))
    with edited(model, Ablate([Head(1, 0)])):
        log_probs(model, TEXTS[:1])
    log_probs(model, TEXTS[:1])
    assert len(calls) == 2


def test_a_bad_edit_leaves_no_good_one_behind(model):
    with (
        pytest.raises(SlantError, match="L3H0 is out of range"),
        edited(model, Ablate(SITES), Ablate([Head(3, 0)])),
    ):
        pass
    assert State(model).unedited


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Ablate(SITES, "maen"), "Did you mean 'mean'"),
        (lambda: Ablate(SITES, "mean"), "site_values"),
        (lambda: Ablate([(1, 2)]), "not a site"),
        (lambda: Ablate(SITES, "mean", torch.zeros(4, 2)), "2 columns and the sites have 11"),
        (lambda: Ablate(SITES, "mean", TEXTS), "matrix of finite numbers"),
        (lambda: Project(3, DIRECTIONS.numpy()), "Choose a layer from 0 to 2"),
        (lambda: Project(0, torch.ones(5)), "5 coordinates"),
        (lambda: Project(0, torch.full((32,), torch.nan)), "finite"),
    ],
)
def test_a_malformed_edit_is_refused_with_the_fix(gpt2, make, message):
    with pytest.raises(SlantError, match=message), edited(gpt2, make()):
        pass


def test_forgetting_the_model_is_an_error():
    with pytest.raises(SlantError, match="must be a TransformerLens model"), edited(Ablate(SITES)):
        pass


def test_an_edit_is_a_frozen_printable_value():
    directions = DIRECTIONS.clone()
    edit = Project(1, directions)
    directions.zero_()
    assert torch.equal(edit.directions, DIRECTIONS)
    with pytest.raises(dataclasses.FrozenInstanceError):
        edit.layer = 2
    assert repr(Ablate(SITES[:2])) == "Ablate([L1H2, L1H0D3], 'zero')"
    assert Ablate(SITES) == Ablate(tuple(SITES)) != Ablate(SITES[1:])


def test_an_edit_saves_and_loads(edit, tmp_path):
    edit.save(tmp_path / "edit.safetensors")
    assert load_edit(tmp_path / "edit.safetensors") == edit


def test_edits_stored_in_format_1_still_open():
    stored = Path(__file__).parent / "stored"
    assert load_edit(stored / "ablate-1.safetensors") == Ablate(
        SITES, "resample", torch.eye(11)[:2]
    )
    assert load_edit(stored / "project-1.safetensors") == Project(
        3, torch.eye(4)[:2], torch.ones(4)
    )


def test_a_file_that_is_no_edit_or_is_too_new_is_refused(tmp_path):
    (path := tmp_path / "edit").write_text("hello")
    with pytest.raises(SlantError, match="not a saved edit"):
        load_edit(path)
    safetensors.torch.save_file({}, path, {"format": "pt"})  # a checkpoint
    with pytest.raises(SlantError, match="not a saved edit"):
        load_edit(path)
    safetensors.torch.save_file({}, path, {"format": "99", "edit": "Future"})
    with pytest.raises(SlantError, match="Upgrade slant"):
        load_edit(path)
