"""Loading a model, and everything that differs by architecture or TransformerLens version."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeAlias
from weakref import WeakKeyDictionary

import torch
from jaxtyping import Float, Int
from torch import Tensor, nn

from slant.errors import SlantError
from slant.values.shapes import Architecture

# A `TransformerBridge` (TransformerLens 4) or a `HookedTransformer` (3.9). No release has both.
Model: TypeAlias = Any


_saved_tokenizers: WeakKeyDictionary[Model, Any] = WeakKeyDictionary()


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
