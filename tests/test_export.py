"""An exported checkpoint is the edited model, to anyone who has Transformers."""

import json
import shutil

import pytest
import safetensors.torch
import torch
import transformers as hf

import slant
import unusual
from oracles import TEXTS, assert_close, one_by_one
from slant import SlantError
from slant.repair.export import check_exportable, save_checkpoint


def update(cfg):
    torch.manual_seed(0)
    return slant.LowRank([1], torch.randn(1, 2, cfg.d_mlp) / 9, torch.randn(1, 2, cfg.d_model))


def assert_exports(source, out, kind=hf.AutoModelForCausalLM):
    model = slant.load(source)
    check_exportable(model)
    before = slant.log_probs(model, TEXTS)
    with slant.edited(model, update(model.cfg)):
        after = slant.log_probs(model, TEXTS)
        save_checkpoint(model, out)
    assert not torch.allclose(after, before, rtol=1e-3)
    assert_close(
        one_by_one(kind.from_pretrained(out), hf.AutoTokenizer.from_pretrained(out)), after
    )


def add_settings(file, **settings):
    file.write_text(json.dumps(json.loads(file.read_text()) | settings))


@pytest.mark.parametrize("name", ["apertus", "gemma4", "qwen3.5", "pythia"])
def test_buffers_and_recurrent_layers_are_exported(name, tmp_path):
    assert_exports(unusual.save_checkpoint(name, tmp_path / "source"), tmp_path / "out")


@pytest.mark.parametrize("name", ["mistral3 with images", "gemma4 with images"])
def test_a_model_that_takes_images_keeps_its_class_and_names_no_local_path(name, tmp_path):
    source, out = unusual.save_checkpoint(name, tmp_path / "private"), tmp_path / "out"
    text = json.loads((source / "config.json").read_text())["text_config"]
    add_settings(source / "config.json", text_config=text | {"_name_or_path": str(source)})
    add_settings(source / "tokenizer_config.json", special_tokens_map_file=str(source / "a.json"))
    (source / "preprocessor_config.json").write_text('{"do_resize": true}')
    assert_exports(source, out, hf.AutoModelForImageTextToText)
    assert json.loads((out / "preprocessor_config.json").read_text()) == {"do_resize": True}
    assert not [file for file in out.iterdir() if str(tmp_path).encode() in file.read_bytes()]


@pytest.mark.parametrize("differs", [True, False])
def test_a_head_stays_tied_only_if_it_equals_the_embeddings(checkpoint, tmp_path, differs):
    source, out = shutil.copytree(checkpoint("gpt2"), tmp_path / "source"), tmp_path / "out"
    tensors = safetensors.torch.load((source / "model.safetensors").read_bytes())
    head = tensors["transformer.wte.weight"].roll(int(differs), 0)
    safetensors.torch.save_file(tensors | {"lm_head.weight": head}, source / "model.safetensors")
    assert_exports(source, out)
    assert hf.AutoConfig.from_pretrained(out).tie_word_embeddings != differs
    assert torch.equal(hf.AutoModelForCausalLM.from_pretrained(out).lm_head.weight, head)


def test_generation_settings_that_transformers_will_not_save_are_kept(checkpoint, tmp_path):
    source = shutil.copytree(checkpoint("llama"), tmp_path / "source")
    add_settings(source / "generation_config.json", temperature=0.6, do_sample=False)
    assert_exports(source, tmp_path / "out")
    assert hf.GenerationConfig.from_pretrained(tmp_path / "out").temperature == 0.6


def test_half_precision_is_exported_as_it_is(checkpoint, tmp_path):
    model = slant.load(checkpoint("llama"), dtype="bfloat16")
    save_checkpoint(model, tmp_path)
    assert hf.AutoModelForCausalLM.from_pretrained(tmp_path).dtype == torch.bfloat16


def test_an_export_that_scores_otherwise_is_refused(gpt2, tmp_path):
    with (
        slant.edited(gpt2, slant.Ablate([slant.Head(1, 0)])),
        pytest.raises(SlantError, match="not the edited model: its logits differ"),
    ):
        save_checkpoint(gpt2, tmp_path)


def test_a_mixture_of_experts_is_refused_before_training(tmp_path):
    with pytest.raises(SlantError, match="no single MLP output matrix"):
        check_exportable(slant.load(unusual.save_checkpoint("mixtral", tmp_path)))
