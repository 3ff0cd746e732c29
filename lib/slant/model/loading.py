"""Loading a model."""

import os
import subprocess
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from torch import Tensor, nn

from slant.errors import SlantError, check_choice
from slant.model import diagnosis
from slant.model.lens import (
    Model,
    saved_tokenizer,
)

DTYPES = {"float32": torch.float32, "bfloat16": torch.bfloat16, "float16": torch.float16}


def load(
    name: str | Path, device: str | torch.device | None = None, dtype: str | torch.dtype = "float32"
) -> Model:
    """A causal language model from the Hugging Face Hub or a folder, as a `TransformerBridge`.

    It goes to CUDA if there is one, else the CPU. Apple's MPS is used only when asked for, since
    it has silently flipped logit differences. The weights are raw: nothing is folded or centred.
    A checkpoint that is not whole and finite, or that lacks its tokenizer, is refused.
    """
    from transformer_lens.model_bridge import TransformerBridge
    from transformers.utils import logging

    if isinstance(dtype, str):
        check_choice("dtype", dtype, DTYPES)
        dtype = DTYPES[dtype]
    device = _usable(device or ("cuda" if torch.cuda.is_available() else "cpu"))
    if str(name).startswith("~"):
        name = Path(name).expanduser()
    name = str(name)
    diagnosis.check_files(name)
    diagnosis.check_tokenizer_files(name)
    logging.disable_progress_bar()  # it would put a timed bar in every notebook's output
    # TransformerLens would take a folder called "pythia-70m" for its alias of the Hub's model.
    source = str(Path(name).absolute()) if Path(name).is_dir() else name
    with (
        diagnosis.reading(name),
        _only_whole(name),
        mock.patch("subprocess.check_call", partial(_unless_pip, subprocess.check_call)),
    ):
        model = TransformerBridge.boot_transformers(source, device=device, dtype=dtype)
    if source != name:
        model.cfg.model_name = name
    diagnosis.check_tokenizer(name, model.tokenizer)
    _prefer_the_configs_start_token(model)
    _fuse_gelu(model)
    _narrow_rotation(model)
    return model.eval()


def load_as_set(name: str | Path) -> Model:
    """`load`, on `SLANT_DEVICE` and in `SLANT_DTYPE`, which a command's options set."""
    return load(name, os.environ.get("SLANT_DEVICE"), os.environ.get("SLANT_DTYPE") or "float32")


def _only_whole(name: str) -> AbstractContextManager[Any]:
    """Check what TransformerLens loads. It silences the warning that weights are missing."""
    from transformers import PreTrainedModel

    usual = PreTrainedModel.from_pretrained.__func__

    def checked(kind: type, *args: Any, **keywords: Any) -> Any:
        reporting = {"output_loading_info": True, "ignore_mismatched_sizes": True}
        model, loading = usual(kind, *args, **keywords | reporting)
        if not model.can_generate() or model.config.is_encoder_decoder:
            raise SlantError(f"{name} is not a causal language model. Choose one such as GPT-2.")
        diagnosis.check_weights(name, loading)
        diagnosis.check_layers(name, model, loading["unexpected_keys"])
        diagnosis.check_finite(name, model)
        return model

    return mock.patch.object(PreTrainedModel, "from_pretrained", classmethod(checked))


def _unless_pip(run: Callable[..., int], command: Any, *args: Any, **keywords: Any) -> int:
    """For a model that also takes images, TransformerLens would install torchvision unasked.

    That can replace the user's PyTorch, and text needs none of it.
    """
    if "pip" in command:
        raise OSError("Loading a model installs nothing.")
    return run(command, *args, **keywords)


def _usable(device: str | torch.device) -> torch.device:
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


def _narrow_rotation(model: Model) -> None:
    """OLMo's rotary angles are always float32, which older Bridges let spread to its attention."""
    old = tuple(map(int, version("transformer-lens").split(".")[:2])) < (4, 5)
    if old and "olmo" in model.original_model.config.model_type:
        model.rotary_emb.register_forward_hook(_in_the_streams_dtype)


def _in_the_streams_dtype(module: nn.Module, args: Any, angles: Any) -> tuple[Tensor, ...]:
    return tuple(part.to(args[0].dtype) for part in angles)


def _fuse_gelu(model: Model) -> None:
    """Swap GPT-2's eight-step GELU for PyTorch's one-step kernel of the same function."""
    for module in list(model.modules()):
        if type(module._modules.get("act")).__name__ == "NewGELUActivation":
            module.act = nn.GELU(approximate="tanh")
