"""Cheaper ways to compute the same functions, for passes in which no hook looks inside them."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch
from torch import nn

from slant.models import Model, modules, standing_in
from slant.products import fast_products


@contextmanager
def fast_kernels(model: Model) -> Iterator[None]:
    """Fuse a Bridge's layer norms, which it spells out step by step for the sake of its hooks."""
    # glibc hands large blocks back to the system, and takes page faults to get them again,
    # until it has seen one at least as large freed. 31 MB is near the most that it will learn.
    torch.empty(31 * 2**20, dtype=torch.uint8)
    with fast_products(), ExitStack() as stack:
        for module in modules(model):
            inner = module._modules.get("_original_component")
            if type(inner) is nn.LayerNorm and not model.compatibility_mode:
                stack.enter_context(standing_in(module, inner))
        yield
