import pytest
import torch

from oracles import TEXTS, assert_close, ids_of
from slant import Ablate, Head, SlantError, activations, edited, load, site_values
from slant.model.state import State
from slant.run import blocks
from slant.run.activations import pooled

HOOKS = ["hook_embed", "blocks.1.attn.hook_z", "blocks.0.mlp.hook_post", "blocks.2.hook_resid_post"]


@torch.no_grad()
def per_token(model, text, hook):
    tokens = torch.tensor([ids_of(model.tokenizer, text)])
    return model.run_with_cache(tokens, names_filter=hook)[1][hook][0].flatten(1)


@pytest.mark.parametrize(("pool", "reduce"), [("mean", torch.mean), ("max", torch.amax)])
def test_pooling_covers_every_token_but_the_start_token(model, pool, reduce):
    for hook, got in pooled(model, TEXTS, HOOKS, pool).items():
        assert_close(got, torch.stack([reduce(per_token(model, t, hook)[1:], 0) for t in TEXTS]))
    assert State(model).unedited


def test_the_context_is_run_but_not_pooled(model):
    skip = len(ids_of(model.tokenizer, "She left."))
    expected = per_token(model, "She left. He stayed.", HOOKS[1])[skip:].mean(0)
    assert_close(
        pooled(model, [" He stayed."], HOOKS[1:2], contexts=["She left."])[HOOKS[1]][0], expected
    )


def test_position_embeddings_depend_on_length_alone(gpt2):
    found = pooled(gpt2, [" the the", " a a", " a a a"], ["hook_pos_embed"])["hook_pos_embed"]
    assert torch.equal(found[0], found[1])
    assert not torch.equal(found[1], found[2])


def test_collecting_inside_an_edit_keeps_the_edit(model):
    pooled(model, TEXTS, HOOKS)  # now the unedited result is in the cache
    with edited(model, Ablate([Head(1, 0)])):
        z = pooled(model, TEXTS, HOOKS)[HOOKS[1]]
        assert len(State(model).applied) == 1
    assert not z[:, :8].any()
    assert z[:, 8:].all()


def test_site_values_are_every_token_in_a_seeded_order(model):
    values = site_values(model, [Head(1, 1)], TEXTS)
    expected = torch.cat([per_token(model, text, HOOKS[1])[1:, 8:16] for text in TEXTS])
    assert_close(values.sort(dim=0).values, expected.sort(dim=0).values)
    assert not torch.equal(values, site_values(model, [Head(1, 1)], TEXTS, seed=1))


def test_an_unknown_hook_is_named(model):
    with pytest.raises(SlantError, match=r"no hook 'blocks\.9\.attn\.hook_z'"):
        pooled(model, TEXTS, [HOOKS[0], "blocks.9.attn.hook_z"])
    assert State(model).unedited


def test_activations_have_a_row_for_each_position_of_each_text(model):
    for where, hook in ("final", HOOKS[3]), (HOOKS[2], HOOKS[2]):
        for text, got in zip(TEXTS, activations(model, TEXTS, where), strict=True):
            assert_close(got, per_token(model, text, hook))
    (got,) = activations(model, TEXTS[:1], "L1H1")
    assert_close(got, per_token(model, TEXTS[0], HOOKS[1])[:, 8:16])


@pytest.mark.parametrize(
    "hook", [f"blocks.1.{name}" for name in blocks.HOOKS[2:] if "pattern" not in name]
)
@pytest.mark.parametrize("architecture", ["gpt2", "llama"])
def test_each_hook_of_the_fast_runner_is_the_models_own(checkpoint, architecture, hook):
    model = load(checkpoint(architecture), device="cpu")
    assert_close(activations(model, TEXTS, hook)[1], per_token(model, TEXTS[1], hook))
