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
