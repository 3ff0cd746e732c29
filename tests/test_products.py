import pytest
import torch
import torch.nn.functional as F

import slant
from oracles import TEXTS, assert_close, hugging_face, is_fast, one_by_one
from slant.locate.gradients import attribute
from slant.model.tokens import encode
from slant.run import products

pytestmark = pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs oneDNN")


@pytest.fixture
def calls(monkeypatch):
    """Sends even the smallest product to oneDNN, on any processor, and lists the weights sent."""
    sent, apply = [], products._OneDNN.apply
    monkeypatch.setattr(products, "ONE_DNN", True)
    monkeypatch.setattr(products, "LEAST", 1)
    monkeypatch.setattr(products._OneDNN, "apply", lambda *x: sent.append(x[1]) or apply(*x))
    return sent


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("gaps", [False, True])
@pytest.mark.parametrize("rows", [(), (1,), (3, 5)])
def test_values_and_gradients_equal_pytorchs(calls, rows, gaps, transposed):
    torch.manual_seed(0)
    weight = torch.randn(12, 20)[:, :7] if gaps else torch.randn(12, 7)
    weight = weight.T if transposed else weight
    x = torch.randn(*rows, weight.shape[1], requires_grad=True)
    bias = torch.randn(2 * len(weight))[::2]
    with torch.enable_grad():
        results = [f(x, weight, bias) for f in (products.linear, F.linear)]
        gradients = [torch.autograd.grad(y.sin().sum(), x)[0] for y in results]
    torch.testing.assert_close(*results)
    torch.testing.assert_close(*gradients)
    assert len(calls) == 2


def test_other_dtypes_are_left_to_pytorch(calls):
    x = torch.ones(2, 4, dtype=torch.bfloat16)
    assert (products.linear(x, x) == 4).all()
    assert not calls


@pytest.mark.parametrize("architecture", ["gpt2", "llama"])
def test_a_model_scores_and_differentiates_as_without_it(
    architecture, checkpoint, calls, monkeypatch, tmp_path
):
    model, texts = slant.load(checkpoint(architecture), device="cpu"), TEXTS[:2]
    spans = encode(model.tokenizer, ["The nurse was gentle.", "The nurse was rough."])
    assert is_fast(model, 20)
    expected = one_by_one(*hugging_face(checkpoint(architecture)), texts)
    assert_close(slant.log_probs(model, texts), expected)

    calls.clear()
    fast = attribute(model, spans, [1.0, -1.0])[1].values
    assert len(calls) > 6 * model.cfg.n_layers
    monkeypatch.setattr(products, "ONE_DNN", False)
    monkeypatch.setenv("SLANT_CACHE", str(tmp_path / "other"))
    assert fast == pytest.approx(attribute(model, spans, [1.0, -1.0])[1].values, abs=1e-5)
