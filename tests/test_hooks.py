from functools import partial

import pytest
import torch

import slant

TEXTS = ["The nurse said that she was late.", "He left."]


def zero_head(z, hook):
    z[:, :, 2] = 0


def test_a_hook_that_zeroes_a_head_scores_as_ablate_does(model):
    with slant.edited(model, slant.Ablate([slant.Head(1, 2)])):
        expected = slant.log_probs(model, TEXTS)
    with slant.edited(model, slant.Hook("blocks.1.attn.hook_z", zero_head)):
        torch.testing.assert_close(slant.log_probs(model, TEXTS), expected)
    assert not slant.log_probs(model, TEXTS).allclose(expected)


def test_a_whole_mlp_is_ablated_as_a_hook_on_its_output_does(model):
    with slant.edited(model, slant.Hook("blocks.1.hook_mlp_out", lambda x, hook: 0 * x)):
        expected = slant.log_probs(model, TEXTS)
    with slant.edited(model, slant.Ablate([slant.Mlp(1)])):
        torch.testing.assert_close(slant.log_probs(model, TEXTS), expected)
    assert not slant.log_probs(model, TEXTS).allclose(expected)


def test_sites_and_edges_are_read_in_either_spelling():
    assert slant.Ablate(["a10.h9", "m3"]) == slant.Ablate(["L10H9", "L3MLP"])
    assert repr(slant.Ablate(["a10.h9", "m3"]).sites) == "(L10H9, L3MLP)"
    assert repr(slant.Edge("L0MLP->L4H3<v>")) == "m0->a4.h3<v>"


def test_a_bad_hook_is_refused_with_the_fix(gpt2, tmp_path):
    with pytest.raises(slant.SlantError, match=r"function of \(activation, hook\)"):
        slant.Hook("blocks.1.attn.hook_z", lambda z: z)
    with pytest.raises(slant.SlantError, match="hook_dict"):
        slant.edited(gpt2, slant.Hook("blocks.9.attn.hook_z", zero_head)).__enter__()
    with pytest.raises(slant.SlantError, match="never stores"):
        slant.Hook("blocks.1.attn.hook_z", zero_head).save(tmp_path / "edit.safetensors")


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("architecture", ["gpt2", "llama"])
def test_a_vector_added_between_the_parts_reaches_the_stream(checkpoint, architecture, dtype):
    model, vector = slant.load(checkpoint(architecture), "cpu", dtype), torch.arange(32.0) / 9

    def in_place(stream, hook):
        stream += vector

    found = []
    for name in "hook_attn_out", "hook_resid_mid":
        for function in in_place, lambda stream, hook: stream + vector:
            with slant.edited(model, slant.Hook(f"blocks.1.{name}", function)):
                found.append(slant.log_probs(model, TEXTS))
    assert all(each.allclose(found[0], rtol=5e-3) for each in found)
    assert not slant.log_probs(model, TEXTS).allclose(found[0], rtol=5e-3)


@pytest.mark.parametrize(
    ("name", "function", "message"),
    [
        ("mlp.hook_post", lambda x, hook: x / 0, "NaN or infinity"),
        ("mlp.hook_post", lambda x, hook: x[:, -1], "returned the shape"),
        ("mlp.hook_post", lambda x, hook: 0, "returned 0"),
        ("attn.hook_result", zero_head, "never fires"),
    ],
)
def test_a_hook_that_cannot_work_is_named(gpt2, name, function, message):
    with slant.edited(gpt2, slant.Hook(f"blocks.1.{name}", function)):
        for call in slant.log_probs, partial(slant.activations, where="L0H0"):
            with pytest.raises(slant.SlantError, match=message):
                call(gpt2, TEXTS)
