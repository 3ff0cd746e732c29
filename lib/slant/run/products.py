"""Products with a model's weights, by the faster of the two libraries that PyTorch carries.

Its default, MKL, leaves AVX-512 unused on AMD processors, where oneDNN is about twice as fast. On
Intel's, oneDNN gains nothing. Nothing is timed to choose, so a machine always rounds the same way.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, cast

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor

_CPU: Any = torch.cpu.get_capabilities()
_MATMUL = cast(Any, torch.backends.mkldnn).matmul
ONE_DNN = bool(
    _CPU.get("avx512_f") and "AMD" in _CPU["cpu_name"] and torch.backends.mkldnn.is_available()
)
AMX = bool(_CPU.get("amx_bf16"))
BFLOAT16 = AMX or bool(_CPU.get("avx512_bf16"))  # without either, it is slower than float32
LEAST = 2**16  # weights; a smaller matrix does not repay oneDNN's setting up


def linear(
    x: Float[Tensor, "*any d_in"],
    weight: Float[Tensor, "d_out d_in"],
    bias: Float[Tensor, " d_out"] | None = None,
) -> Float[Tensor, "*any d_out"]:
    """As `torch.nn.functional.linear`, for weights that take no gradient, and may be narrower."""
    if is_narrow(weight):
        # oneDNN compiles a kernel for each new shape, so the rows are made up to a round number.
        rows = x.reshape(-1, x.shape[-1]).to(weight.dtype)
        padded = F.pad(rows, (0, 0, 0, spare)) if (spare := -len(rows) % 32) else rows
        product = F.linear(padded, weight)[: len(rows)]
        product = product.to(x.dtype).view(*x.shape[:-1], -1)
        return product if bias is None else product + bias
    weight = weight.to(x.dtype)
    suits = (
        ONE_DNN
        and x.is_cpu
        and x.dtype == torch.float32
        and x.numel() > 0
        and weight.numel() >= LEAST
    )
    return _OneDNN.apply(x, weight, bias) if suits else F.linear(x, weight, bias)


def is_narrow(weight: Tensor) -> bool:
    """Whether products with it are in 16 bits. If not, a weight of 16 bits is widened for each."""
    native = not weight.is_cpu or (BFLOAT16 and weight.dtype == torch.bfloat16)
    return weight.itemsize == 2 and native and _MATMUL.fp32_precision != "ieee"


def widened(x: Tensor) -> Tensor:
    return x.detach().to(torch.promote_types(x.dtype, torch.float32))


class _OneDNN(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        # Given a matrix with gaps, such as GPT-2's queries, oneDNN is a thousand times slower.
        dense = weight.T.contiguous().T if weight.stride(0) == 1 else weight.contiguous()
        bias = None if bias is None else bias.contiguous()
        ctx.weight = weight
        return torch.ops.mkldnn._linear_pointwise(x.contiguous(), dense, bias, "none", [], "")

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return linear(gradient, ctx.weight.T), None, None


@contextmanager
def rounded(on: bool = True) -> Iterator[None]:
    """Let a processor with AMX multiply float32 matrices in bfloat16, over three times as fast.

    It is for training and sampling, which are noisy anyway. When it is not `on`, every product is
    in float32, even with weights of 16 bits.
    """
    before = _MATMUL.fp32_precision
    _MATMUL.fp32_precision = ("bf16" if AMX else "none") if on else "ieee"
    try:
        yield
    finally:
        _MATMUL.fp32_precision = before
