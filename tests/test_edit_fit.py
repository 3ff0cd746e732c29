"""An edit goes only where it was meant to: on its model, its sites, and its own file."""

import copy
import io
import pickle
from pathlib import Path

import pytest
import torch

import slant
import tiny
import unusual
from oracles import TEXTS
from slant import Ablate, Head, HeadDim, Neuron, SlantError, edited, load_edit, site_values
from slant.repair import lessons, plain_texts, training
from slant.storage.cache import describe
from slant.storage.files import DATA
from slant.values.shapes import Architecture

SITES = [Head(1, 2), Neuron(2, 5), Head(0, 1)]
STORED = Path(__file__).parent / "stored"


@pytest.fixture(scope="module")
def ours(checkpoint):
    return slant.load(checkpoint("gpt2"))


@pytest.fixture(scope="module")
def others(tmp_path_factory):
    """Another family in the same shape, and the same family in another."""
    new = tmp_path_factory.mktemp
    pythia = unusual.save_checkpoint("pythia", new("pythia"), intermediate_size=128)
    return [slant.load(pythia), slant.load(tiny.save_checkpoint("gpt2", new("deep"), n_layer=4))]


@pytest.fixture(scope="module")
def reference(ours):
    return site_values(ours, SITES, TEXTS)


def changes(model, edit):
    with edited(model, edit):
        after = slant.log_probs(model, TEXTS)
    return not torch.allclose(after, slant.log_probs(model, TEXTS))


@pytest.mark.parametrize("how", ["used", "told", "read from it"])
def test_a_saved_edit_is_refused_on_another_model_but_not_on_a_fine_tune(
    how, ours, others, reference, checkpoint, tmp_path
):
    edit = Ablate(SITES, "mean", reference) if how == "read from it" else Ablate(SITES)
    if how == "used":
        assert changes(ours, edit)
    edit.save(tmp_path / "edit", ours if how == "told" else None)
    load_edit(tmp_path / "edit").save(tmp_path / "again")
    saved = load_edit(tmp_path / "again")
    for other in others:
        with pytest.raises(SlantError, match="made for gpt2 with 3 layers of 4 heads"):
            edited(other, saved).__enter__()
    tiny.tokenizer().save_pretrained(tiny.save_tuned(checkpoint("gpt2"), tmp_path / "tuned"))
    assert changes(slant.load(tmp_path / "tuned"), saved)


def test_plain_sites_fit_any_model_and_use_changes_neither_value_nor_cache_key(
    ours, others, tmp_path
):
    edit = Ablate(SITES)
    assert all(changes(model, edit) for model in (ours, *others))
    assert describe(edit) == ("Ablate", {"sites": (*SITES,), "baseline": "zero", "reference": None})
    edit.save(tmp_path / "edit")
    assert all(changes(model, load_edit(tmp_path / "edit")) for model in (ours, *others))


def test_a_trained_edit_keeps_its_model_when_scaled_or_sent_to_a_worker(ours, others, brief):
    text = plain_texts.plain_text(ours, 0)
    edit = training.train(ours, lessons.Likely([text[:2]]), text, training.Recipe((0,), 1)).scaled(
        2
    )
    with pytest.raises(SlantError, match="made for gpt2"):
        edited(others[0], pickle.loads(pickle.dumps(edit))).__enter__()


def test_stored_edits_open_with_the_model_that_they_name_or_none(ours, others):
    new = load_edit(STORED / "ablate-2.safetensors")
    assert new == Ablate(SITES)
    assert new.made_for == (Architecture("gpt2", 3, 4, 8, 32, 128),)
    assert all(changes(x, load_edit(STORED / "ablate-1.safetensors")) for x in (ours, *others))
    assert load_edit(DATA / "edits" / "gpt2.safetensors").parts[0].layers == tuple(range(12))


@pytest.mark.parametrize("baseline", ["mean", "resample"])
@pytest.mark.parametrize("sites", [SITES[::-1], SITES[2:], [HeadDim(0, 1, 3)]], ids=str)
def test_a_reference_is_matched_by_site(ours, reference, sites, baseline):
    expected = Ablate(sites, baseline, site_values(ours, sites, TEXTS).numpy())
    assert Ablate(sites, baseline, reference) == expected


@pytest.mark.parametrize(
    "derive",
    [
        lambda x: x,
        lambda x: x[:9, :].double(),
        lambda x: x[torch.tensor([1, 4])].mean(0),
        copy.deepcopy,
    ],
)
def test_a_reference_for_other_sites_is_refused(reference, derive):
    with pytest.raises(SlantError, match="no values for L1H3"):
        Ablate([Head(1, 3), *SITES[1:]], "mean", derive(reference))


def test_a_reference_is_otherwise_an_ordinary_tensor(reference):
    own = reference[:, :8]
    assert type(own) is type(reference.flip(1)) is torch.Tensor
    assert torch.equal(Ablate([Head(2, 2)], "resample", own).reference, own)
    torch.save(reference, file := io.BytesIO())
    assert torch.equal(torch.load(io.BytesIO(file.getvalue())), reference)


def test_saving_replaces_an_edit_but_not_a_checkpoints_weights(tmp_path):
    weights = tiny.save_checkpoint("gpt2", tmp_path) / "model.safetensors"
    before = weights.read_bytes()
    with pytest.raises(SlantError, match=r"model\.safetensors"):
        Ablate(SITES).save(weights)
    assert weights.read_bytes() == before
    for edit in Ablate(SITES), Ablate(SITES[:1]):
        edit.save(tmp_path / "edit.safetensors")
    assert load_edit(tmp_path / "edit.safetensors") == edit


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda a, b: slant.scorecard(a, b), "A TransformerBridge is not an edit.*against=base"),
        (lambda a, b: edited(a, b.original_model).__enter__(), "is not an edit"),
        (lambda a, b: edited(a, [Ablate(SITES)] * 99).__enter__(), "A list .* its own argument"),
        (lambda a, b: edited(a, "edit.safetensors").__enter__(), "load_edit"),
        (lambda a, b: Ablate(b), "is not a site"),
        (lambda a, b: slant.AddTaskVector("a/b", b), "is not a layer"),
    ],
)
def test_a_wrong_argument_gets_a_short_message(ours, others, call, message, unchecked):
    with pytest.raises(SlantError, match=message) as caught:
        call(ours, others[0])
    assert len(str(caught.value)) < 200
