"""Logits that are computed only as they are read. A whole table would outweigh the layers."""

from contextlib import nullcontext
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor

from slant.run.parts import Linear, capped
from slant.run.products import is_narrow, linear, rounded, widened
from slant.values.metrics import Logits

VOCABULARY_CHUNK = 1024  # tokens, whose logits stay in the processor's cache until they are summed


class LazyLogits(Logits):
    """Its `rows` are the normed stream, and `cap` is a soft bound on the logits."""

    def __init__(
        self, rows: Float[Tensor, "row d_model"], unembed: Linear, cap: float | None = None
    ) -> None:
        self.rows, self.unembed, self.cap = rows, unembed, cap

    def __getitem__(self, which: Any) -> Logits:
        return LazyLogits(self.rows[which], self.unembed, self.cap)

    def whole(self) -> Float[Tensor, "row d_vocab"]:
        return capped(_precisely(self.unembed, self.rows), self.cap)

    def at(self, rows: Tensor, tokens: Tensor) -> Tensor:
        weight, bias = self.unembed.rows(tokens)
        products = torch.einsum("...d,...d->...", self.rows[rows].float(), weight.float())
        return capped(products if bias is None else products + bias, self.cap)

    def log_total(self) -> Float[Tensor, " row"]:
        weight, bias = self.unembed  # a Bridge gives every head a bias, and most are zero
        bias = bias if bias is not None and bias.any() else None
        return _LogTotal.apply(self.rows, weight, bias, self.cap)


def _precisely(unembed: Linear, rows: Tensor) -> Tensor:
    """In 16 bits, a logit of 20 would be rounded to the nearest eighth."""
    with rounded() if is_narrow(unembed.weight) else nullcontext():
        return linear(rows, widened(unembed.weight), unembed.bias).float()


class _LogTotal(torch.autograd.Function):
    """The logsumexp, a slice of the vocabulary at a time. Its gradient is the mean output row."""

    @staticmethod
    def forward(
        ctx: Any, normed: Tensor, weight: Tensor, bias: Tensor | None, cap: float | None
    ) -> Tensor:
        log_sums, means = [], []
        for start in range(0, len(weight), VOCABULARY_CHUNK):
            part = Linear(weight, bias).rows(slice(start, start + VOCABULARY_CHUNK))
            logits = capped(_precisely(part, normed), cap)
            slopes = 1 - (logits / cap).square() if cap and ctx.needs_input_grad[0] else None
            top = logits.amax(-1, keepdim=True)
            # In place: allocating temporaries took a tenth of the whole pass.
            total = logits.sub_(top).exp_().sum(-1, keepdim=True)
            log_sums.append(total.log() + top)
            if ctx.needs_input_grad[0]:
                chances = logits if slopes is None else logits * slopes
                means.append(linear(chances, part.weight.float().T) / total)
        log_total = torch.stack(log_sums).logsumexp(0)
        ctx.mean = sum((x - log_total).exp() * m for x, m in zip(log_sums, means, strict=False))
        return log_total[:, 0]

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None, None]:
        return gradient[:, None] * ctx.mean, None, None, None
