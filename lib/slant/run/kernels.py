"""Cheaper ways to compute the same functions, for passes in which no hook looks inside them."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch import nn

from slant.model.lens import Model, modules, standing_in
from slant.run.products import fast_products

FUSED_ATTENTION = {"LlamaAttention", "Qwen2Attention", "OlmoAttention"}  # Gemma's caps its scores


@contextmanager
def fast_kernels(model: Model) -> Iterator[None]:
    """Fuse the layer norms and attention that a Bridge spells out for the sake of its hooks."""
    # glibc hands large blocks back to the system, and takes page faults to get them again,
    # until it has seen one at least as large freed. 31 MB is near the most that it will learn.
    torch.empty(31 * 2**20, dtype=torch.uint8)
    with fast_products(), ExitStack() as stack:
        for module in modules(model):
            inner = module._modules.get("_original_component")
            if inner is None or model.compatibility_mode:
                continue
            if type(inner) is nn.LayerNorm:
                stack.enter_context(standing_in(module, inner))
            elif type(inner).__name__ in FUSED_ATTENTION:
                stack.enter_context(standing_in(module, partial(_attend, inner)))
        yield


def _attend(attention: Any, *args: Any, **keywords: Any) -> Any:
    """Hugging Face's own attention. Its projections are still the Bridge's, with their hooks."""
    config = attention.config
    usual, config._attn_implementation = config._attn_implementation, "sdpa"
    try:
        return attention(*args, **keywords)
    finally:
        config._attn_implementation = usual
