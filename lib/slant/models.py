"""Loading a model, and everything that differs by architecture or TransformerLens version."""

import os
import subprocess
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any, TypeAlias
from unittest import mock
from weakref import WeakKeyDictionary

import torch
from jaxtyping import Float, Int
from torch import Tensor, nn

from slant import diagnosis
from slant.architecture import Architecture
from slant.cache import describe, digest
from slant.errors import SlantError, check_choice

# A `TransformerBridge` (TransformerLens 4) or a `HookedTransformer` (3.9). No release has both.
Model: TypeAlias = Any

DTYPES = {"float32": torch.float32, "bfloat16": torch.bfloat16, "float16": torch.float16}

_saved_tokenizers: WeakKeyDictionary[Model, Any] = WeakKeyDictionary()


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


def check_model(model: Model) -> None:
    if not hasattr(model, "hook_dict"):
        raise SlantError(
            f"The first argument must be a TransformerLens model, not a {type(model).__name__}. "
            "Get one from slant.load(name)."
        )


def is_bridge(model: Model) -> bool:
    return hasattr(model, "original_model")


def architecture(model: Model) -> Architecture:
    family = model.original_model.config.get_text_config().model_type if is_bridge(model) else None
    cfg = model.cfg
    return Architecture(family, cfg.n_layers, cfg.n_heads, cfg.d_head, cfg.d_model, cfg.d_mlp)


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
    tokenizer = saved_tokenizer(model)
    return bool(tokenizer.encode("a")[0] != tokenizer.encode("a", add_special_tokens=False)[0])


def saved_tokenizer(model: Model) -> Any:
    """The checkpoint's own. TransformerLens gives its copy special tokens, and makes it add one."""
    if not (source := model.tokenizer.name_or_path):
        raise SlantError(
            "This model's tokenizer was never saved, so its own special tokens are unknown. "
            "Save it with save_pretrained and load it from that folder."
        )
    if model not in _saved_tokenizers:
        from transformers import AutoTokenizer

        _saved_tokenizers[model] = AutoTokenizer.from_pretrained(source, trust_remote_code=False)
    return _saved_tokenizers[model]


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
