"""A task vector of a whole checkpoint, and of checkpoints stored otherwise than they are run."""

from pathlib import Path

import pytest
import torch
import transformers as hf

import slant
import tiny
import unusual
from oracles import TEXTS, assert_close, hugging_face, one_by_one
from slant import AddTaskVector, SlantError, edited, log_probs
from test_task_vectors import bits, merged

STORED = Path(__file__).parent / "stored"


@pytest.mark.parametrize(
    "name", ["gpt2", "llama", "gemma2", "bloom", "pythia", "gemma4", "mixtral"]
)
def test_with_no_layers_it_is_the_whole_checkpoint(name, tmp_path):
    base = (tiny if name in tiny.CONFIGS else unusual).save_checkpoint(name, tmp_path / "base")
    model, (theirs, tokenizer) = slant.load(base), hugging_face(base)
    for x in {x.data_ptr(): x for x in theirs.state_dict().values()}.values():  # buffers too
        x += 0.05 * torch.randn_like(x)
    theirs.save_pretrained(tuned := tmp_path / "tuned")
    before, expected = bits(model), one_by_one(theirs, tokenizer)
    half = AddTaskVector(tuned, scale=0.5)
    for edits in [AddTaskVector(tuned)], [half, half]:
        with edited(model, *edits):
            assert_close(log_probs(model, TEXTS), expected)
        assert bits(model) == before
    with edited(model, AddTaskVector(tuned, "all")):
        assert not torch.allclose(log_probs(model, TEXTS), expected, rtol=1e-3)


def test_a_head_that_tuning_tied_is_merged_and_one_that_it_untied_is_refused(checkpoint, tmp_path):
    untied = checkpoint("llama")
    tied = tiny.save_checkpoint("llama", tmp_path, tie_word_embeddings=True)
    with edited(model := slant.load(untied), AddTaskVector(tied)):
        assert_close(log_probs(model, TEXTS), one_by_one(*hugging_face(tied)))
    with pytest.raises(SlantError, match=r"ties .* to lm_head.weight.*layers='all'"):
        edited(slant.load(tied), AddTaskVector(untied)).__enter__()


def test_an_added_token_matters_only_to_the_whole_checkpoint(checkpoint, tmp_path):
    base = checkpoint("llama")
    theirs = hf.AutoModelForCausalLM.from_pretrained(tiny.save_tuned(base, tmp_path / "tuned"))
    theirs.resize_token_embeddings(tiny.VOCABULARY + 1, mean_resizing=False)
    theirs.save_pretrained(tuned := tmp_path / "added")
    with edited(model := slant.load(base), AddTaskVector(tuned, "all")):
        assert_close(log_probs(model, TEXTS), one_by_one(*merged(base, tuned, range(3))))
    with pytest.raises(SlantError, match=r"vocab_size is 400 .* and 401.*layers='all'"):
        edited(model, AddTaskVector(tuned)).__enter__()


def test_another_rotary_base_is_no_change_of_weights(checkpoint, tmp_path):
    rope = {"rope_type": "default", "rope_theta": 50.0}
    tuned = tiny.save_checkpoint("llama", tmp_path, rope_parameters=rope)
    with pytest.raises(SlantError, match=r"rope_parameters is .*layers='all'"):
        edited(slant.load(checkpoint("llama")), AddTaskVector(tuned)).__enter__()


def test_one_stored_with_no_layers_in_format_1_is_still_the_layers_alone(tmp_path):
    stored = slant.load_edit(STORED / "add-task-vector-of-all-layers-1.safetensors")
    assert stored == AddTaskVector("maker/tuned", "all") == eval(repr(stored))
    for edit in stored, AddTaskVector("maker/tuned"):
        edit.save(tmp_path / "edit")
        assert slant.load_edit(tmp_path / "edit") == edit


@pytest.mark.parametrize(
    ("name", "saving"),
    [
        ("mixtral", {"max_shard_size": "20KB"}),
        ("qwen3-moe", {}),
        ("olmoe", {"save_original_format": False}),
    ],
)
def test_experts_are_merged_however_they_are_stored(name, saving, tmp_path):
    base = unusual.save_checkpoint(name, tmp_path / "base")
    tuned = tiny.save_tuned(base, tmp_path / "tuned", **saving)
    with edited(model := slant.load(base), AddTaskVector(tuned, [0, 2], 0.5)):
        assert_close(log_probs(model, TEXTS), one_by_one(*merged(base, tuned, [0, 2], 0.5)))
