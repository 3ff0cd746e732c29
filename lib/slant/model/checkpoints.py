"""Reading a second checkpoint a tensor at a time, once it is shown to match the first."""

import copy
import functools
import json
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import hf_hub_download
from huggingface_hub.errors import LocalEntryNotFoundError, RemoteEntryNotFoundError
from huggingface_hub.utils.tqdm import disable_progress_bars
from safetensors import safe_open
from torch import Tensor
from transformers import AutoConfig
from transformers import core_model_loading as conversions
from transformers.conversion_mapping import get_model_conversion_mapping

from slant.errors import SlantError
from slant.model.diagnosis import check_files, reading
from slant.model.lens import Model
from slant.model.weights import named_weights, outer_weights

WHOLE, INDEX = "model.safetensors", "model.safetensors.index.json"
# Settings such as the context length often change in tuning, and stay the base's.
SETTINGS = (
    "num_hidden_layers",
    "hidden_size",
    "intermediate_size",
    "num_attention_heads",
    "num_key_value_heads",
    "head_dim",
    "hidden_act",
    "hidden_activation",
    "activation_function",
)
# Where one of these differs, no change to the base's weights can make it the other model.
WHOLE_SETTINGS = (
    "vocab_size",
    "rope_parameters",
    "rms_norm_eps",
    "layer_norm_eps",
    "layer_norm_epsilon",
    "attn_logit_softcapping",
    "final_logit_softcapping",
)
_RESAVE = "Load it with Transformers, merge any adapter, and save it with save_pretrained."
_RELATED = "Give a checkpoint that was fine-tuned from this base."
_LAYERS_ONLY = "Merge only its layers, with layers='all', or load that checkpoint itself."


@dataclass(frozen=True)
class _Source:
    """The stored tensors that Transformers makes some weights of, such as one for each expert."""

    name: str
    converter: Any
    patterns: Mapping[str, str | None]  # by stored name: which of the converter's inputs it is

    def convert(self, plain: Any, fetch: Callable[[str], Tensor]) -> dict[str, Tensor]:
        if self.converter is None:
            return {self.name: fetch(next(iter(self.patterns)))}
        converter = copy.deepcopy(self.converter)
        for key, pattern in self.patterns.items():
            converter.add_tensor(self.name, key, pattern, fetch(key))
        made = converter.convert(self.name, model=plain, config=plain.config)
        return {name: x[0] if isinstance(x, list) else x for name, x in made.items()}


@dataclass(frozen=True)
class Checkpoint:
    """Which file holds each stored tensor, and which of those make each of a model's weights."""

    name: str
    plain: Any
    files: Mapping[str, Path]
    sources: Mapping[str, _Source]

    @classmethod
    def like(cls, model: Model, name: str, whole: bool = False) -> "Checkpoint":
        """Open `name`, or refuse it at its first difference from `model`. No weight is read.

        Only the layers have to match, unless it is to be taken `whole`.
        """
        config = read_config(name)
        check_alike(model.original_model.config, name)
        for setting in WHOLE_SETTINGS if whole else ():
            both = _setting(setting, model.original_model.config, config)
            _same(name, setting, *both, _LAYERS_ONLY)
        files, stored, sources, shapes = {}, {}, {}, {}
        with reading(name):
            for path in _weight_files(name):
                with safe_open(path, framework="pt") as file:
                    for key in file.keys():  # noqa: SIM118
                        shape = file.get_slice(key).get_shape()
                        files[key], stored[key] = path, torch.empty(shape, device="meta")
            plain = weightless(model, config)
            for source in _sources(plain, list(stored)):
                for key, made in source.convert(plain, stored.__getitem__).items():
                    sources[key], shapes[key] = source, tuple(made.shape)
        for tie in plain.all_tied_weights_keys.items():  # only one of the two need be stored
            for key, twin in tie, tie[::-1]:
                if twin in sources and key not in sources:
                    sources[key], shapes[key] = sources[twin], shapes[twin]
        ours = {key: tuple(weight.shape) for key, weight in named_weights(model).items()}
        # Old checkpoints also hold buffers, such as GPT-2's causal mask, `attn.bias`.
        compared = [*ours, *(key for key in shapes if _sibling(key) in ours)]
        # A Bridge gives every head a bias, which few checkpoints have.
        left_out = outer_weights(model).keys() - (plain.state_dict() if whole else {})
        for key in compared:
            if key not in left_out and _sibling(key) not in left_out:
                _same(name, key, ours.get(key, "absent"), shapes.get(key, "absent"))
        return cls(name, plain, files, sources)

    def read(self, names: Sequence[str]) -> Tensor:
        """One weight, by its names among `named_weights`: several, if the base model ties them."""
        with reading(self.name):
            weight, *twins = map(self._made, names)
        if not weight.is_floating_point() or not torch.stack(weight.aminmax()).isfinite().all():
            raise SlantError(
                f"{names[0]} in {self.name} is not all finite floating-point numbers. Give a "
                "checkpoint that is not quantised, and whose training did not diverge."
            )
        if not all(torch.equal(twin, weight) for twin in twins):
            raise SlantError(
                f"The base model ties {' to '.join(names)}, and in {self.name} they differ. "
                f"{_LAYERS_ONLY}"
            )
        return weight

    def _made(self, name: str) -> Tensor:
        source = self.sources[name]
        made = source.convert(self.plain, self._stored)
        return made[name if name in made else source.name]

    def _stored(self, key: str) -> Tensor:
        with safe_open(self.files[key], framework="pt") as file:
            return file.get_tensor(key)


def weightless(model: Model, config: Any) -> Any:
    """A plain Hugging Face model of `model`'s class, with these settings and no memory."""
    kind = type(model.original_model)
    if not isinstance(config, kind.config_class):  # the Bridge loaded only the part for text
        config = config.get_text_config()
    with torch.device("meta"):
        return kind(config)


def _sources(plain: Any, keys: list[str]) -> list[_Source]:
    """Group stored tensors by the weight that they make, as Transformers does when it loads."""
    steps, wanted = get_model_conversion_mapping(plain), plain.state_dict()
    renamings = [step for step in steps if isinstance(step, conversions.WeightRenaming)]
    converters = [step for step in steps if isinstance(step, conversions.WeightConverter)]
    by_pattern = {pattern: each for each in converters for pattern in each.source_patterns}
    groups: dict[tuple[str, Any], dict[str, str | None]] = defaultdict(dict)
    for key in sorted(keys, key=conversions.dot_natural_key):  # expert 2 comes before expert 10
        name, pattern = conversions.rename_source_key(
            key, renamings, converters, plain.base_model_prefix, wanted
        )
        if name not in wanted and key in wanted:
            name, pattern = key, None
        groups[name, by_pattern.get(pattern)][key] = pattern
    return [_Source(*made, patterns) for made, patterns in groups.items()]


def read_config(name: str) -> Any:
    """A checkpoint's settings, without its weights."""
    check_files(name)
    with reading(name):
        if not (file := file_of(name, "config.json")):
            raise SlantError(f"{name} has no config.json. {_RESAVE}")
        return AutoConfig.from_pretrained(file.parent, trust_remote_code=False)


def check_alike(base: Any, tuned: str) -> None:
    """Refuse a checkpoint whose settings give it other layers than `base`'s."""
    other = read_config(tuned)
    if getattr(other, "quantization_config", None):
        raise SlantError(f"{tuned} is quantised. Give the checkpoint that it was made from.")
    _same(tuned, "the architecture (model_type)", base.model_type, other.model_type)
    for setting in SETTINGS:
        _same(tuned, setting, *_setting(setting, base, other))


def _setting(name: str, base: Any, tuned: Any) -> tuple[Any, Any]:
    """Through `to_dict`, since some configs raise for an attribute that differs by layer."""
    ours, theirs = (
        config.to_dict().get(config.attribute_map.get(name, name))
        for config in (base.get_text_config(), tuned.get_text_config())
    )
    return ours, theirs


def _same(tuned: str, what: str, ours: Any, theirs: Any, fix: str = _RELATED) -> None:
    if ours != theirs:
        raise SlantError(
            f"The two checkpoints differ: {what} is {ours} in the base model and {theirs} in "
            f"{tuned}. {fix}"
        )


def _sibling(key: str) -> str:
    return f"{key.rpartition('.')[0]}.weight"


def _weight_files(name: str) -> list[Path]:
    with suppress(LocalEntryNotFoundError):  # offline, a file that never was is just not here
        if whole := file_of(name, WHOLE):
            return [whole]
    index = file_of(name, INDEX)
    shards = sorted(set(json.loads(index.read_bytes())["weight_map"].values())) if index else []
    if not shards or not all(files := [file_of(name, shard) for shard in shards]):
        raise SlantError(f"{name} has no {WHOLE}, and not all shards of one. {_RESAVE}")
    return list(filter(None, files))


def stored_in_bfloat16(name: str) -> bool:
    """By the files' own headers, since a config can be wrong."""
    with reading(name), suppress(SlantError):
        kinds = set()
        for path in _weight_files(name):
            with safe_open(path, framework="pt") as file:
                kinds |= {file.get_slice(key).get_dtype() for key in file.keys()}  # noqa: SIM118
        return kinds == {"BF16"}
    return False


def file_of(name: str, file: str) -> Path | None:
    """One of a checkpoint's files, from its folder or the Hub, if it has that one."""
    if (folder := Path(name).expanduser()).is_dir():
        return folder / file if (folder / file).exists() else None
    return _download(name, file)


@functools.cache  # a sweep would otherwise ask the Hub at every step
def _download(name: str, file: str) -> Path | None:
    """File by file, as Transformers does, since a mirror of the Hub may list none."""
    disable_progress_bars()  # they would put widgets in a notebook's output
    with suppress(RemoteEntryNotFoundError):
        repository, revision = on_hub(name)
        return Path(hf_hub_download(repository, file, revision=revision))
    return None


def on_hub(name: str) -> tuple[str, str | None]:
    """The repository and any revision, from a name such as EleutherAI/pythia-160m@step1000."""
    if Path(name).expanduser().is_dir():
        return name, None
    repository, _, revision = name.partition("@")
    return repository, revision or None


def checkpoint_folder(name: str) -> Path:
    """Where all that loading a checkpoint needs lies on this machine, once it is downloaded."""
    from transformers import AutoTokenizer

    read_config(name)
    with reading(name):
        source, revision = on_hub(name)
        AutoTokenizer.from_pretrained(source, revision=revision, trust_remote_code=False)
        return _weight_files(name)[0].parent.absolute()
