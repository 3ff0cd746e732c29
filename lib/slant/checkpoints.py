"""Reading a second checkpoint a tensor at a time, once it is shown to match the first."""

import functools
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from huggingface_hub import snapshot_download
from huggingface_hub.utils.tqdm import disable_progress_bars
from safetensors import safe_open
from torch import Tensor
from transformers import AutoConfig

from slant.errors import SlantError
from slant.models import Model, why_not_loaded
from slant.weights import layer_weights

WHOLE, INDEX = "model.safetensors", "model.safetensors.index.json"
# Settings such as the context length often change in tuning, and stay the base's.
SETTINGS = (
    "num_hidden_layers",
    "hidden_size",
    "intermediate_size",
    "num_attention_heads",
    "num_key_value_heads",
    "head_dim",
    "vocab_size",
    "hidden_act",
    "hidden_activation",
    "activation_function",
)
_RESAVE = "Load it with Transformers, merge any adapter, and save it with save_pretrained."
_FIXES = {"vocab_size": "If tuning added tokens, resize_token_embeddings can make the two alike."}


@dataclass(frozen=True)
class Checkpoint:
    """Which file holds each tensor, and what the names of the layers' tensors begin with."""

    name: str
    files: Mapping[str, Path]
    prefix: str

    @classmethod
    def like(cls, model: Model, name: str) -> "Checkpoint":
        """Open `name`, or refuse it at its first difference from `model`. No weight is read."""
        check_alike(model.original_model.config, name)
        files, shapes = {}, {}
        with _reading(name):
            for path in _weight_files(name):
                with safe_open(path, framework="pt") as file:
                    for key in file.keys():  # noqa: SIM118
                        files[key], shapes[key] = path, tuple(file.get_slice(key).get_shape())
        # Checkpoints of one architecture are saved under different prefixes, and a vision tower
        # has layers too. Ours is the prefix under which most of the first layer is found.
        endings = [f"0.{key}" for key in layer_weights(model, 0)]
        found = [k.removesuffix(e) for k in shapes for e in endings if k.endswith(f".{e}")]
        prefix = max(found, key=found.count, default="")
        for layer in range(model.cfg.n_layers):
            start = f"{prefix}{layer}."
            ours = {start + key: tuple(w.shape) for key, w in layer_weights(model, layer).items()}
            # Old checkpoints also hold buffers, such as GPT-2's causal mask, `attn.bias`.
            theirs = [k for k in shapes if k.startswith(start) and _sibling(k) in shapes]
            for key in [*ours, *theirs]:
                _same(name, key, ours.get(key, "absent"), shapes.get(key, "absent"))
        return cls(name, files, prefix)

    def read(self, layer: int, name: str) -> Tensor:
        key = f"{self.prefix}{layer}.{name}"
        with _reading(self.name), safe_open(self.files[key], framework="pt") as file:
            tensor = file.get_tensor(key)
        if not tensor.is_floating_point() or not tensor.isfinite().all():
            raise SlantError(
                f"{key} in {self.name} is not all finite floating-point numbers. Give a checkpoint "
                "that is not quantised, and whose training did not diverge."
            )
        return tensor


def read_config(name: str) -> Any:
    """A checkpoint's settings, without its weights."""
    with _reading(name):
        folder = _folder(name, "config.json")
        if not (folder / "config.json").exists():
            raise SlantError(f"{name} has no config.json. {_RESAVE}")
        return AutoConfig.from_pretrained(folder, trust_remote_code=False)


def check_alike(base: Any, tuned: str) -> None:
    """Refuse a checkpoint whose settings give it another architecture or shape than `base`'s."""
    other = read_config(tuned)
    if getattr(other, "quantization_config", None):
        raise SlantError(f"{tuned} is quantised. Give the checkpoint that it was made from.")
    _same(tuned, "the architecture (model_type)", base.model_type, other.model_type)
    for setting in SETTINGS:
        _same(tuned, setting, *(getattr(c.get_text_config(), setting, None) for c in (base, other)))


def _same(tuned: str, what: str, ours: Any, theirs: Any) -> None:
    if ours != theirs:
        raise SlantError(
            f"The two checkpoints differ: {what} is {ours} in the base model and {theirs} in "
            f"{tuned}. {_FIXES.get(what, 'Give a checkpoint that was fine-tuned from this base.')}"
        )


def _sibling(key: str) -> str:
    return f"{key.rpartition('.')[0]}.weight"


def _weight_files(name: str) -> list[Path]:
    folder = _folder(name, "model*.safetensors", INDEX)
    if (folder / WHOLE).exists():
        return [folder / WHOLE]
    if not (folder / INDEX).exists():
        raise SlantError(f"{name} has no {WHOLE}, and no shards of one. {_RESAVE}")
    shards = json.loads((folder / INDEX).read_bytes())["weight_map"].values()
    return [folder / shard for shard in sorted(set(shards))]


def _folder(name: str, *patterns: str) -> Path:
    folder = Path(name).expanduser()
    return folder if folder.is_dir() else _download(name, patterns)


@functools.cache  # a sweep would otherwise ask the Hub at every step
def _download(name: str, patterns: tuple[str, ...]) -> Path:
    disable_progress_bars()  # they would put widgets in a notebook's output
    return Path(snapshot_download(name, allow_patterns=list(patterns)))


@contextmanager
def _reading(name: str) -> Iterator[None]:
    try:
        yield
    except SlantError:
        raise
    except Exception as error:  # the Hub client, Transformers and safetensors share no base
        raise SlantError(why_not_loaded(name, error)) from error
