"""`load` gives the model that was meant, whole, or says what is missing."""

import json
import shutil
from pathlib import Path

import pytest
import safetensors.torch
import torch

import slant
import tiny
from oracles import TEXTS, assert_close, hugging_face, one_by_one
from slant import SlantError
from slant.cli import main
from slant.model.tokens import encode


@pytest.fixture
def copied(checkpoint, tmp_path):
    return lambda name, to="model": Path(shutil.copytree(checkpoint(name), tmp_path / to))


def rewrite(folder, change):
    tensors = change(safetensors.torch.load((folder / "model.safetensors").read_bytes()))
    safetensors.torch.save_file(tensors, folder / "model.safetensors", {"format": "pt"})


def without(name):
    return lambda tensors: {key: x for key, x in tensors.items() if key != name}


def prefixed(prefix):
    return lambda tensors: {prefix + key: x for key, x in tensors.items()}


@pytest.mark.parametrize(
    ("architecture", "change", "message"),
    [
        ("gpt2", prefixed("_orig_mod."), r"lacks .* more weights.*such as _orig_mod\.transformer"),
        ("llama", prefixed("module."), r"such as module\.lm_head"),
        ("llama", without("lm_head.weight"), "lacks lm_head.weight, .* head included"),
        ("gpt2", without("transformer.h.1.ln_2.bias"), "lacks transformer.h.1.ln_2.bias"),
        ("llama", lambda x: x | {"model.norm.weight": torch.ones(5)}, r"shape \(5,\).*\(32,\)"),
    ],
)
def test_no_weight_is_made_up(copied, architecture, change, message):
    rewrite(folder := copied(architecture), change)
    with pytest.raises(SlantError, match=message):
        slant.load(folder)


@pytest.mark.parametrize("value", [torch.nan, -torch.inf])
def test_a_weight_that_is_not_finite_is_named(copied, value):
    weight = torch.ones(32).index_fill(0, torch.tensor(7), value)
    rewrite(folder := copied("llama"), lambda tensors: tensors | {"model.norm.weight": weight})
    with pytest.raises(SlantError, match=r"model.norm.weight .* NaN or infinity. Give"):
        slant.load(folder)


@pytest.mark.parametrize(
    ("architecture", "setting", "prefix"),
    [
        ("gpt2", "n_layer", ""),
        ("gpt2", "n_layer", "transformer."),
        ("llama", "num_hidden_layers", ""),
    ],
)
def test_no_stored_layer_goes_unused(copied, architecture, setting, prefix):
    folder = copied(architecture)
    rewrite(folder, lambda tensors: {key.removeprefix(prefix): x for key, x in tensors.items()})
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {setting: config[setting] - 1}))
    with pytest.raises(SlantError, match=f"more layers than the {config[setting] - 1} in"):
        slant.load(folder)


def test_a_tower_or_a_layer_for_multi_token_prediction_is_no_surplus(copied):
    folder = copied("llama")
    count = json.loads((folder / "config.json").read_text())["num_hidden_layers"]
    names = [
        f"model.layers.{count}.eh_proj.weight",
        f"model.layers.{count}.input_layernorm.weight",
        f"mtp.layers.{count + 1}.input_layernorm.weight",
        "vision_tower.layers.30.input_layernorm.weight",
        "model.layers.0.self_attn.rotary_emb.inv_freq",
    ]
    rewrite(folder, lambda tensors: tensors | {name: torch.ones(32) for name in names})
    assert slant.load(folder).cfg.n_layers == count


def test_the_command_scores_no_random_weights(copied, capsys):
    rewrite(folder := copied("gpt2"), prefixed("_orig_mod."))
    assert main(["score", str(folder), "builtin"]) == 2
    assert not capsys.readouterr().out


def test_a_tied_head_need_not_be_stored_and_spare_tensors_do_no_harm(copied, gpt2):
    spare = {"v_head.summary.weight": torch.ones(1, 32), "h.0.attn.masked_bias": torch.ones(1)}
    rewrite(folder := copied("gpt2"), lambda tensors: tensors | spare)
    assert torch.equal(slant.log_probs(slant.load(folder), TEXTS), slant.log_probs(gpt2, TEXTS))


@pytest.mark.parametrize("name", ["gemma-2-2b", "pythia-70m", "gelu-1l"])
def test_a_folder_wins_over_an_alias_of_the_same_name(copied, name, tmp_path, monkeypatch):
    expected = one_by_one(*hugging_face(copied("gpt2", name)))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    model = slant.load(name)
    assert_close(slant.log_probs(model, TEXTS), expected)
    assert model.cfg.model_name == name


@pytest.mark.parametrize(
    ("architecture", "removed", "added", "message"),
    [
        ("gpt2", "tokenizer*", "", "no tokenizer files"),
        ("llama", "tokenizer.json", "", "no tokenizer files"),
        ("gpt2", "tokenizer*", "vocab.json", "merges.txt"),
        ("gpt2", "*.safetensors", "", "has no weights"),
        ("gpt2", "*", "adapter_config.json adapter_model.safetensors", "only an adapter.*Merge"),
        ("gpt2", "model.*", "adapter_config.json adapter_model.safetensors", "only an adapter"),
        ("gpt2", "*", "checkpoint-9/config.json", "no config.json.*such as .*checkpoint-9"),
    ],
)
def test_a_missing_file_is_named(copied, architecture, removed, added, message):
    folder = copied(architecture)
    for file in list(folder.glob(removed)):
        file.unlink()
    for name in added.split():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text("{}")
    with pytest.raises(SlantError, match=message):
        slant.load(folder)


def test_a_hub_model_with_no_tokenizer_is_named(copied, tmp_path, monkeypatch):
    repository, revision = tmp_path / "models--someone--model", "0" * 40
    folder = copied("gpt2", f"{repository.name}/snapshots/{revision}")
    for file in list(folder.glob("tokenizer*")):
        file.unlink()
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text(revision)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    with pytest.raises(SlantError, match="someone/model has no tokenizer files"):
        slant.load("someone/model")


@pytest.mark.parametrize(
    ("own", "configs", "first"),
    [(None, 0, tiny.START), ("<|im_end|>", 0, "<|im_end|>"), (None, None, "<|im_end|>")],
)
def test_the_start_token_is_the_tokenizers_or_the_configs_or_the_end_token(
    tmp_path, own, configs, first
):
    tiny.save_checkpoint("qwen2", tmp_path, vocab_size=tiny.VOCABULARY + 1)
    config = json.loads((tmp_path / "config.json").read_text()) | {"bos_token_id": configs}
    (tmp_path / "config.json").write_text(json.dumps(config))
    tokenizer = tiny.tokenizer()
    tokenizer.add_special_tokens({"eos_token": "<|im_end|>"})
    tokenizer.bos_token = own
    tokenizer.save_pretrained(tmp_path)
    (span,) = encode(slant.load(tmp_path).tokenizer, ["A nurse"])
    assert tokenizer.decode(span.ids) == f"{first}A nurse"


@pytest.mark.parametrize(
    "error",
    [
        MemoryError(),
        torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB"),
        RuntimeError("DefaultCPUAllocator: can't allocate memory: you tried to allocate 9 bytes"),
        OSError(12, "Cannot allocate memory"),
    ],
    ids=lambda error: type(error).__name__,
)
def test_running_out_of_memory_is_called_that(checkpoint, monkeypatch, error):
    def fail(*args, **keywords):
        raise error

    folder = checkpoint("gpt2")
    monkeypatch.setattr(tiny.hf.GPT2LMHeadModel, "to", fail)
    with pytest.raises(SlantError, match=r"^Memory ran out.*bfloat16"):
        slant.load(folder)
