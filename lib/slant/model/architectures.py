"""What differs from one family of models to another."""

from collections.abc import Mapping
from dataclasses import dataclass
from importlib.metadata import version
from types import MappingProxyType
from typing import Any

from torch import Tensor, nn

from slant.model.lens import Model, is_bridge
from slant.values.shapes import Architecture


@dataclass(frozen=True)
class Family:
    """What the fast runner needs beyond TransformerLens's own description of a model.

    That tells of norms on queries, keys and outputs, of parallel blocks, and of masked models.
    """

    activation: str = "act_fn"  # its name within Hugging Face's MLP
    clip: str = ""  # the setting that bounds queries, keys and values
    rotary_by_layer: bool = False  # whether each kind of layer has angles of its own


# By Hugging Face's `model_type`. Any other model takes the plain runner.
FAMILIES: Mapping[str, Family] = MappingProxyType(
    {
        "bert": Family(),
        "gemma2": Family(),
        "gemma3": Family(rotary_by_layer=True),
        "gemma3_text": Family(rotary_by_layer=True),
        "gpt2": Family(activation="act"),
        "gpt_neox": Family(activation="act"),
        "llama": Family(),
        "mistral": Family(),
        "olmo": Family(clip="clip_qkv"),
        "qwen2": Family(),
        "qwen3": Family(),
        "roberta": Family(),
    }
)
# A Bridge cuts a fused matrix, such as GPT-2's `c_attn`, into parts, and runs those instead.
FUSED = MappingProxyType(
    {"split_qkv_matrix": ("q", "k", "v"), "split_gate_up_matrix": ("gate", "in")}
)


def architecture(model: Model) -> Architecture:
    family = model.original_model.config.get_text_config().model_type if is_bridge(model) else None
    cfg = model.cfg
    return Architecture(family, cfg.n_layers, cfg.n_heads, cfg.d_head, cfg.d_model, cfg.d_mlp)


def family_of(model: Model) -> Family | None:
    """There is none for a model whose weights TransformerLens has laid out anew."""
    raw = is_bridge(model) and not model.compatibility_mode
    return FAMILIES.get(model.original_model.config.model_type) if raw else None


def attention_reach(model: Model) -> int:
    """How many tokens every layer can see: the context window, or a shorter sliding window."""
    return min(model.cfg.n_ctx, setting(model, "sliding_window") or model.cfg.n_ctx)


def setting(model: Model, name: str) -> Any:
    """One of Hugging Face's settings, or None if the model has no such."""
    return getattr(model.original_model.config.get_text_config(), name, None)


def adapt(model: Model) -> None:
    """Changes to a newly loaded model that leave its function as it is."""
    for module in list(model.modules()):
        if type(module._modules.get("act")).__name__ == "NewGELUActivation":
            module.act = nn.GELU(approximate="tanh")  # one step in place of GPT-2's eight
    # OLMo's rotary angles are always float32, which older Bridges let spread to its attention.
    old = tuple(map(int, version("transformer-lens").split(".")[:2])) < (4, 5)
    if old and "olmo" in model.original_model.config.model_type:
        model.rotary_emb.register_forward_hook(_in_the_streams_dtype)


def _in_the_streams_dtype(module: nn.Module, args: Any, angles: Any) -> tuple[Tensor, ...]:
    return tuple(part.to(args[0].dtype) for part in angles)
