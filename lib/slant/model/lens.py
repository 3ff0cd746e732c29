"""Handling a TransformerLens model, of either kind."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeAlias

import torch
from jaxtyping import Float, Int
from torch import Tensor, nn

from slant.errors import SlantError
from slant.model.registry import memory
from slant.storage.files import shareable_name

# A `TransformerBridge` (TransformerLens 4) or a `HookedTransformer` (3.9). No release has both.
Model: TypeAlias = Any
MASKED = "ForMaskedLM"  # how the name of a masked model's class ends
# In a masked model's Bridge, these classic names point at other tensors.
_MISPLACED = {
    "hook_embed": "embed.hook_out",
    "hook_attn_out": "attn.o.hook_out",
    "hook_resid_mid": "ln1.hook_out",
}


def check_model(model: Model) -> None:
    if not hasattr(model, "hook_dict"):
        raise SlantError(
            f"The first argument must be a TransformerLens model, not a {type(model).__name__}. "
            "Get one from slant.load(name)."
        )


def is_bridge(model: Model) -> bool:
    return hasattr(model, "original_model")


def is_masked(model: Model) -> bool:
    """Whether it fills in blanks, as BERT does, and does not continue a text."""
    return is_bridge(model) and type(model.original_model).__name__.endswith(MASKED)


def check_decoder(model: Model, what: str, instead: str = "Use one such as GPT-2.") -> None:
    if is_masked(model):
        name = shareable_name(model.cfg.model_name)
        raise SlantError(f"{name} is a masked model, and {what} needs a decoder. {instead}")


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
    if memory(model).tokenizer is None:
        from transformers import AutoTokenizer

        memory(model).tokenizer = AutoTokenizer.from_pretrained(source, trust_remote_code=False)
    return memory(model).tokenizer


def block_positions(
    stream: Float[Tensor, "batch pos d_model"], keywords: Mapping[str, Any]
) -> Int[Tensor, "#batch pos"]:
    """Each token's position in its own text, from the arguments that a block was called with."""
    if (positions := keywords.get("position_ids")) is not None:
        return positions
    past = keywords.get("past_kv_cache_entry")  # a HookedTransformer that is generating
    offset = 0 if past is None else past.past_keys.shape[1]
    return offset + torch.arange(stream.shape[1], device=stream.device)[None]


def hook_point(model: Model, name: str) -> Any:
    block, dot, own = name.rpartition(".")
    if is_masked(model) and block.count(".") < 2 and own in _MISPLACED:
        name = block + dot + _MISPLACED[own]
    if (point := model.hook_dict.get(name)) is None:
        raise SlantError(f"This model has no hook {name!r}. See model.hook_dict for those it has.")
    return point


@contextmanager
def hooked(model: Model, name: str, function: Callable[..., Any]) -> Iterator[int]:
    """Add one hook, give its id, and remove only that one. It outlasts `model.reset_hooks()`."""
    point = hook_point(model, name)
    point.add_hook(function, is_permanent=True)
    handle = point.fwd_hooks[-1]
    try:
        yield handle.hook.id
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
def differentiating(model: Model) -> Iterator[None]:
    """Gradients for activations and none for weights, whatever the caller has set."""
    check_model(model)
    learning = [weight for weight in model.parameters() if weight.requires_grad]
    try:
        for weight in learning:
            weight.requires_grad_(False)
        with torch.inference_mode(False), evaluating(model), torch.enable_grad():
            yield
    finally:
        for weight in learning:
            weight.requires_grad_(True)


def name_of(model: Model) -> str:
    edits = " + ".join(dict.fromkeys(repr(applied.edit) for applied in memory(model).applied))
    return f"{shareable_name(model.cfg.model_name)}{edits and f' under {edits}'}"


def on(model: Model, data: object) -> str:
    """The model and the data behind a result, for its figure or table."""
    return f"{name_of(model)} on {data}"
