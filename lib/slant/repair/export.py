"""Saving an edited model as a standard checkpoint, and checking that it is that model."""

import json
import re
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from huggingface_hub.errors import LocalEntryNotFoundError
from transformers import GenerationConfig

from slant.errors import SlantError
from slant.model.checkpoints import file_of, read_config, weightless
from slant.model.lens import Model, device_of, evaluating, saved_tokenizer
from slant.model.tokens import encode
from slant.model.weights import check_raw, mlp_output, named_weights

EDIT = Path("slant", "edit.safetensors")  # apart, or some loaders would take it for a shard
PROBE = "The nurse said that the bus was late, and the engineer said that it would wait."
_PROCESSORS = (
    "processor_config.json",
    "preprocessor_config.json",
    "video_preprocessor_config.json",
)
_PLACES = re.compile(r"name_or_path$|_(file|dir)$")  # settings that say where a file once was


def check_exportable(model: Model) -> None:
    """Refuse, before any training, a model whose repair could not be saved."""
    check_raw(model)
    for layer in range(model.cfg.n_layers):
        mlp_output(model, layer)
    with tempfile.TemporaryDirectory() as folder:
        try:
            _plain(model).config.save_pretrained(folder)
            _save_companions(model, Path(folder))
        except SlantError:
            raise
        except Exception as error:  # Transformers validates settings in many ways
            reason = " ".join(str(error).split())[:300]
            raise SlantError(
                f"Transformers could not save {model.cfg.model_name} again ({reason}). Load it "
                "with Transformers, and put right what its save_pretrained objects to."
            ) from error


def save_checkpoint(model: Model, folder: Path) -> None:
    """The live weights, with the checkpoint's own settings and tokenizer, which a Bridge alters.

    The folder is then loaded with Transformers alone, and refused unless it scores as `model` does.
    """
    _plain(model).save_pretrained(folder)
    _save_companions(model, folder)
    for file in folder.glob("*config.json"):
        settings = json.loads(file.read_bytes(), object_hook=_without_places)
        file.write_text(f"{json.dumps(settings, indent=2)}\n", encoding="utf-8")
    _verify(model, folder)


def _plain(model: Model) -> Any:
    """A Hugging Face model that shares the live weights."""
    config = read_config(model.original_model.name_or_path)
    if getattr(config, "quantization_config", None):
        raise SlantError(
            f"{model.cfg.model_name} is quantised, so an edit cannot be merged into its weights. "
            "Give the checkpoint that it was made from."
        )
    plain, weights = weightless(model, config), named_weights(model)
    if missing := sorted(plain.state_dict().keys() - weights.keys()):
        raise SlantError(
            f"TransformerLens does not keep {missing[0]} of {model.cfg.model_name}, so the model "
            "cannot be saved again. Choose another architecture, such as GPT-2 or Llama."
        )
    ties = plain.all_tied_weights_keys.items()
    if not all(torch.equal(weights[head], weights[embedding]) for head, embedding in ties):
        config.tie_word_embeddings = config.get_text_config().tie_word_embeddings = False
        weights |= {head: weights[head].clone() for head, _ in ties}  # or a tied bias is not saved
        plain = weightless(model, config)
    plain.load_state_dict(
        {name: weights[name].detach() for name in plain.state_dict()}, assign=True
    )
    plain.tie_weights()
    if plain.can_generate():
        plain.generation_config = GenerationConfig()  # the model's own is among the companions
    return plain


def _save_companions(model: Model, folder: Path) -> None:
    original = model.original_model
    saved_tokenizer(model).save_pretrained(folder)
    # Its save_pretrained refuses settings that many checkpoints have, such as an idle temperature.
    if original.can_generate():
        original.generation_config.to_json_file(folder / "generation_config.json")
    if original.config.get_text_config() is not original.config:  # it takes images or sound too
        for name in _PROCESSORS:
            with suppress(LocalEntryNotFoundError):  # offline, and never fetched
                if file := file_of(original.name_or_path, name):
                    shutil.copyfile(file, folder / name)


def _without_places(settings: dict[str, Any]) -> dict[str, Any]:
    return {
        key: value
        for key, value in settings.items()
        if not (isinstance(value, str) and _PLACES.search(key))
    }


def _verify(model: Model, folder: Path) -> None:
    """Every weight to the bit, since in half precision the scores could hide a small edit."""
    dtype, weights = next(model.parameters()).dtype, named_weights(model)
    saved = type(model.original_model).from_pretrained(
        folder, dtype=dtype, attn_implementation="eager"
    )
    stored = saved.state_dict().items()
    wrong = [name for name, x in stored if not torch.equal(x, weights[name].to(x))]
    tokens = torch.tensor([encode(model.tokenizer, [PROBE])[0].ids[: model.cfg.n_ctx]])
    with evaluating(model):
        expected = model(tokens.to(device_of(model))).float().cpu()
        gap = (saved(tokens).logits.float() - expected).abs().mean()
    if wrong or not gap <= 1e-3 + 16 * torch.finfo(dtype).eps * expected.abs().mean():
        cause = f"{wrong[0]} differs" if wrong else f"its logits differ by {gap:.3g} on average"
        raise SlantError(
            f"The saved checkpoint is not the edited model: {cause}. Hooks, and edits of "
            "activations, cannot be saved in one. Apply the edit with slant.edited instead."
        )
