"""Loading a model, and everything that differs by architecture or TransformerLens version."""

import os
import subprocess
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path
from typing import Any, TypeAlias
from unittest import mock

import torch
from huggingface_hub import errors as hub_errors
from jaxtyping import Float, Int
from torch import Tensor, nn

from slant.cache import describe, digest
from slant.errors import SlantError, check_choice

# A `TransformerBridge` (TransformerLens 4) or a `HookedTransformer` (3.9). No release has both.
Model: TypeAlias = Any

DTYPES = {"float32": torch.float32, "bfloat16": torch.bfloat16, "float16": torch.float16}


def load(
    name: str | Path, device: str | torch.device | None = None, dtype: str | torch.dtype = "float32"
) -> Model:
    """A causal language model from the Hugging Face Hub or a folder, as a `TransformerBridge`.

    It goes to CUDA if there is one, else the CPU. Apple's MPS is used only when asked for, since
    it has silently flipped logit differences. The weights are raw: nothing is folded or centred.
    """
    from transformer_lens.model_bridge import TransformerBridge
    from transformers.utils import logging

    if isinstance(dtype, str):
        check_choice("dtype", dtype, DTYPES)
        dtype = DTYPES[dtype]
    device = _usable(device or ("cuda" if torch.cuda.is_available() else "cpu"))
    if str(name).startswith("~"):
        name = Path(name).expanduser()
    logging.disable_progress_bar()  # it would put a timed bar in every notebook's output
    try:
        with mock.patch("subprocess.check_call", partial(_unless_pip, subprocess.check_call)):
            model = TransformerBridge.boot_transformers(str(name), device=device, dtype=dtype)
    except Exception as error:  # the Hub client, Transformers and TransformerLens share no base
        raise SlantError(why_not_loaded(str(name), error)) from error
    if not model.original_model.can_generate() or model.original_model.config.is_encoder_decoder:
        raise SlantError(f"{name} is not a causal language model. Choose one such as GPT-2.")
    _fuse_gelu(model)
    return model.eval()


def load_as_set(name: str | Path) -> Model:
    """`load`, on `SLANT_DEVICE` and in `SLANT_DTYPE`, which a command's options set."""
    return load(name, os.environ.get("SLANT_DEVICE"), os.environ.get("SLANT_DTYPE") or "float32")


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


def why_not_loaded(name: str, error: BaseException) -> str:
    causes: list[BaseException] = [error]
    while cause := causes[-1].__cause__ or causes[-1].__context__:
        causes.append(cause)
    status = {getattr(getattr(cause, "response", None), "status_code", None) for cause in causes}

    def caused_by(*kinds: type) -> bool:
        return any(isinstance(cause, kinds) for cause in causes)

    if caused_by(hub_errors.GatedRepoError):
        return (
            f"{name} is gated. Accept its licence at https://huggingface.co/{name}, "
            "then run `hf auth login` or set HF_TOKEN."
        )
    if Path(name).is_file():
        return f"{name} is a file. Give the checkpoint's folder, which holds its config.json."
    if not Path(name).is_dir():
        if status & {401, 403, 404} or caused_by(hub_errors.HFValidationError):
            return (
                f"There is no folder {name!r}, and the Hugging Face Hub offers no such model. "
                "Check the spelling (for example openai-community/gpt2). If the model is private "
                "or gated, get access on its Hub page, then run `hf auth login` or set HF_TOKEN."
            )
        if caused_by(hub_errors.LocalEntryNotFoundError, hub_errors.OfflineModeIsEnabled):
            return (
                f"{name} is not on this machine, and the Hugging Face Hub cannot be reached. "
                "Connect to the network for the first download, or give a checkpoint's folder."
            )
    reason = str(error).strip().partition("\n")[0][:300]
    return (
        f"{name} could not be loaded ({reason}). Give a causal language model that "
        "TransformerLens supports, with its config, weights and tokenizer."
    )


def _fuse_gelu(model: Model) -> None:
    """Swap GPT-2's eight-step GELU for PyTorch's one-step kernel of the same function."""
    for module in list(model.modules()):
        if type(module._modules.get("act")).__name__ == "NewGELUActivation":
            module.act = nn.GELU(approximate="tanh")


def check_model(model: Model) -> None:
    if not hasattr(model, "hook_dict"):
        raise SlantError(
            f"The first argument must be a TransformerLens model, not a {type(model).__name__}. "
            "Get one from slant.load(name)."
        )


def is_bridge(model: Model) -> bool:
    return hasattr(model, "original_model")


def modules(model: Model) -> list[nn.Module]:
    """Every module that a forward pass can touch. A Bridge lists only those that it wraps."""
    inner = model.original_model.modules() if is_bridge(model) else ()
    return list(dict.fromkeys([*model.modules(), *inner, *model.hook_dict.values()]))


def device_of(model: Model) -> torch.device:
    return next(model.parameters()).device


def fingerprint(model: Model) -> str:
    """A hash of the live weights and settings. It is never remembered: users edit weights."""
    return fingerprints(model)[-1]


def fingerprints(model: Model) -> list[str]:
    """For each layer, a hash of all that the stream entering it depends on; then the model's."""
    config = model.original_model.config if is_bridge(model) else model.cfg
    named = {"_name_or_path", "model_name", "tokenizer_name", "transformers_version"}
    settings = {key: repr(value) for key, value in config.to_dict().items() if key not in named}
    layers = list(enumerate(model.blocks))[::-1]  # a shared weight counts at its lowest layer
    home = {id(weight): layer for layer, block in layers for weight in block.parameters()}
    tensors = [(home.get(id(x), -1), describe(x)) for x in [*model.parameters(), *model.buffers()]]
    about = type(model).__name__, device_of(model).type, settings
    return [
        digest(*about, [x for at, x in tensors if at < stop]) for stop in range(len(layers) + 1)
    ]


def structure(model: Model) -> str:
    """A hash of the kinds of module in the model, since users also swap those."""
    return digest([type(module).__qualname__ for module in modules(model)])


def adds_start_token(model: Model) -> bool:
    """Whether the model's plain Hugging Face tokenizer puts a start token before a text."""
    # TransformerLens makes every tokenizer add one, so the saved original has to be asked.
    return _adds_start_token(model.tokenizer.name_or_path)


@cache
def _adds_start_token(source: str) -> bool:
    from transformers import AutoTokenizer

    if not source:
        raise SlantError(
            "This model's tokenizer was never saved, so its own special tokens are unknown. "
            "Save it with save_pretrained and load it from that folder."
        )
    tokenizer = AutoTokenizer.from_pretrained(source, trust_remote_code=False)
    return bool(tokenizer.encode("a")[0] != tokenizer.encode("a", add_special_tokens=False)[0])


def attention_reach(model: Model) -> int:
    """How many tokens every layer can see: the context window, or a shorter sliding window."""
    config = model.original_model.config.get_text_config()
    names = ("sliding_window", "window_size", "attention_chunk_size")
    windows = [getattr(config, name, None) for name in names]
    return min(size for size in [model.cfg.n_ctx, *windows] if size)


def unembedding(
    model: Model,
) -> tuple[Float[Tensor, "d_vocab d_model"], Float[Tensor, " d_vocab"], float | None]:
    """A Bridge's output weights, their bias, and the soft cap on the logits if there is one."""
    head, config = model.unembed.original_component, model.original_model.config.get_text_config()
    return head.weight, head.bias, getattr(config, "final_logit_softcapping", None)


def block_positions(
    stream: Float[Tensor, "batch pos d_model"], keywords: Mapping[str, Any]
) -> Int[Tensor, "#batch pos"]:
    """Each token's position in its own text, from the arguments that a block was called with."""
    if (positions := keywords.get("position_ids")) is not None:
        return positions
    past = keywords.get("past_kv_cache_entry")  # a HookedTransformer that is generating
    offset = 0 if past is None else past.past_keys.shape[1]
    return offset + torch.arange(stream.shape[1], device=stream.device)[None]


@contextmanager
def hooked(model: Model, name: str, function: Callable[..., Any]) -> Iterator[None]:
    """Add one hook, and remove only that one. `model.reset_hooks()` does not disturb it."""
    point = model.hook_dict.get(name)
    if point is None:
        raise SlantError(f"This model has no hook {name!r}. See model.hook_dict for those it has.")
    point.add_hook(function, is_permanent=True)
    handle = point.fwd_hooks[-1]
    try:
        yield
    finally:
        handle.hook.remove()
        point.fwd_hooks = [other for other in point.fwd_hooks if other is not handle]


@contextmanager
def evaluating(model: Model) -> Iterator[None]:
    """No dropout and no gradients; both settings are put back afterwards."""
    training = [module for module in modules(model) if module.training]
    try:
        for module in training:
            module.training = False
        with torch.no_grad():
            yield
    finally:
        for module in training:
            module.training = True


@contextmanager
def standing_in(module: nn.Module, forward: Callable[..., Any]) -> Iterator[None]:
    """Run `forward` in place of the module's own."""
    own = vars(module).get("forward")
    vars(module)["forward"] = forward
    try:
        yield
    finally:
        del vars(module)["forward"]
        if own is not None:
            vars(module)["forward"] = own
