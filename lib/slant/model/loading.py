"""Loading a model."""

import logging
import os
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from slant.errors import SlantError, check_choice
from slant.model import diagnosis
from slant.model.architectures import adapt, family_of
from slant.model.checkpoints import file_of, on_hub, read_config
from slant.model.lens import MASKED, Model, saved_tokenizer
from slant.model.registry import memory

DTYPES = {"float32": torch.float32, "bfloat16": torch.bfloat16, "float16": torch.float16}

log = logging.getLogger(__name__)


def load(
    name: str | Path,
    device: str | torch.device | None = None,
    dtype: str | torch.dtype = "float32",
    revision: str | None = None,
) -> Model:
    """A causal or masked language model from the Hub or a folder, as a `TransformerBridge`.

    A `revision` is a branch, tag or commit on the Hub, and may also follow the name, after an @.

    It goes to CUDA if there is one, else the CPU. Apple's MPS is used only when asked for, since
    it has silently flipped logit differences. The weights are raw: nothing is folded or centred.
    A checkpoint that is not whole and finite, or that lacks its tokenizer, is refused.
    """
    from transformer_lens.model_bridge import TransformerBridge
    from transformers.utils.logging import disable_progress_bar

    if isinstance(dtype, str):
        check_choice("dtype", dtype, DTYPES)
        dtype = DTYPES[dtype]
    device = _usable(device)
    if str(name).startswith("~"):
        name = Path(name).expanduser()
    if revision is not None and (Path(name).is_dir() or "@" in str(name)):
        raise SlantError(f"{name} is a folder, or names its revision. Leave `revision` out.")
    name = str(name) if revision is None else f"{name}@{revision}"
    diagnosis.check_files(name)
    diagnosis.check_tokenizer_files(name)
    disable_progress_bar()  # it would put a timed bar in every notebook's output
    # TransformerLens would take a folder called "pythia-70m" for its alias of the Hub's model.
    source, revision = (str(Path(name).absolute()), None) if Path(name).is_dir() else on_hub(name)
    with diagnosis.reading(name), _installing_nothing():
        whole = _OnlyWhole(name, source, revision)
        model = TransformerBridge.boot_transformers(
            source, device=device, dtype=dtype, model_class=whole, revision=revision
        )
        if revision and (config := file_of(name, "config.json")):  # for what is read again later
            model.original_model.name_or_path = model.tokenizer.name_or_path = str(config.parent)
    if source != name:
        model.cfg.model_name = name
    diagnosis.check_tokenizer(name, model.tokenizer)
    _prefer_the_configs_start_token(model)
    adapt(model)
    if family_of(model) is None:
        kind = model.original_model.config.model_type
        log.warning("The architecture %s has no fast path, so it runs in the plain way.", kind)
    return model.eval()


def device_as_set() -> torch.device:
    return _usable(os.environ.get("SLANT_DEVICE"))


def load_as_set(name: str | Path) -> Model:
    """`load`, on `SLANT_DEVICE` and in `SLANT_DTYPE`, which a command's options set."""
    return load(name, os.environ.get("SLANT_DEVICE"), os.environ.get("SLANT_DTYPE") or "float32")


def load_privately(name: str | Path) -> Model:
    """The same for a command. No user can reach its weights, so they are hashed only once."""
    memory(model := load_as_set(name)).hashes = {}
    return model


def loads_as_masked(name: str) -> bool:
    """What `is_masked` will say of it. No weight is fetched."""
    config = read_config(name)
    with diagnosis.reading(name):
        return bool(_class_for(name, config).__name__.endswith(MASKED))


def _class_for(name: str, config: Any) -> Any:
    from transformer_lens.model_bridge.sources import transformers as sources

    try:
        architecture = sources.determine_architecture_from_hf_config(config)
    except ValueError:
        kind = ", ".join(config.architectures or [config.model_type])
        raise SlantError(
            f"{name} is a {kind}, which TransformerLens does not load. Give a causal language "
            "model that it supports, or a BertForMaskedLM or RobertaForMaskedLM."
        ) from None
    return sources.get_hf_model_class_for_architecture(architecture)


class _OnlyWhole:
    """Loads weights for TransformerLens, which would silence the warning that some are missing."""

    def __init__(self, name: str, source: str, revision: str | None) -> None:
        from transformers import AutoConfig

        config = AutoConfig.from_pretrained(source, revision=revision, trust_remote_code=False)
        self.name, self.kind = name, _class_for(name, config)

    def from_pretrained(self, source: str, **keywords: Any) -> Any:
        reporting = {"output_loading_info": True, "ignore_mismatched_sizes": True}
        model, loading = self.kind.from_pretrained(source, **keywords | reporting)
        masked = type(model).__name__.endswith(MASKED)
        usable = not getattr(model.config, "is_decoder", False) if masked else model.can_generate()
        if not usable or model.config.is_encoder_decoder:
            raise SlantError(
                f"{self.name} is not a causal or a masked language model. Choose one such as "
                "GPT-2 or BERT."
            )
        diagnosis.check_weights(self.name, loading)
        diagnosis.check_layers(self.name, model, loading["unexpected_keys"])
        diagnosis.check_finite(self.name, model)
        return model


@contextmanager
def _installing_nothing() -> Iterator[None]:
    """For a model that also takes images, TransformerLens would install torchvision unasked.

    That can replace the user's PyTorch, text needs none of it, and no setting turns it off.
    """
    usual = subprocess.check_call

    def unless_pip(command: Any, *args: Any, **keywords: Any) -> int:
        if "pip" in command:
            raise OSError("Loading a model installs nothing.")
        return usual(command, *args, **keywords)

    vars(subprocess)["check_call"] = unless_pip
    try:
        yield
    finally:
        subprocess.check_call = usual


def _usable(device: str | torch.device | None) -> torch.device:
    device = device or ("cuda" if torch.cuda.is_available() else "cpu")
    try:
        return torch.empty(0, device=device).device
    except (RuntimeError, AssertionError, ImportError) as error:
        raise SlantError(f"The device {device!r} is not available here. Use 'cpu'.") from error


def _prefer_the_configs_start_token(model: Model) -> None:
    """TransformerLens gives a tokenizer with no BOS its EOS, which a chat model has moved."""
    tokenizer = model.tokenizer
    start = getattr(model.original_model.config.get_text_config(), "bos_token_id", None)
    differs = start != tokenizer.bos_token_id and start in range(len(tokenizer))
    if differs and saved_tokenizer(model).bos_token is None:
        tokenizer.bos_token = tokenizer.convert_ids_to_tokens(start)
