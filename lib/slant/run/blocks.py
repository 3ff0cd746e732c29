"""One pre-norm transformer layer. The weights are views of the model's, and take no gradient."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import torch
import torch.nn.functional as F
from einops import rearrange
from jaxtyping import Float, Int
from torch import Tensor

from slant.edits import Change
from slant.run import products

Stream: TypeAlias = Float[Tensor, "run pos d_model"]
# Every query head, then every key head, then every value head. A "port" is any one of them.
Ports: TypeAlias = Float[Tensor, "run pos port d_head"]
Heads: TypeAlias = Float[Tensor, "run pos head d_head"]
Past: TypeAlias = Float[Tensor, "2 kv_head past d_head"]  # keys, already rotated, and values


class Linear(NamedTuple):
    weight: Float[Tensor, "d_out d_in"]
    bias: Float[Tensor, " d_out"] | None

    def __call__(self, x: Float[Tensor, "*any d_in"]) -> Float[Tensor, "*any d_out"]:
        return products.linear(x, self.weight, self.bias)

    def rows(self, which: slice | list[int]) -> "Linear":
        """The map to only some of the outputs."""
        return Linear(self.weight[which], None if self.bias is None else self.bias[which])


class Norm(NamedTuple):
    """LayerNorm if `centred`, else RMSNorm."""

    weight: Float[Tensor, " d_model"]
    bias: Float[Tensor, " d_model"] | None
    eps: float
    centred: bool

    def __call__(self, x: Float[Tensor, "*any d_model"]) -> Float[Tensor, "*any d_model"]:
        if self.centred:
            return F.layer_norm(x, self.weight.shape, self.weight, self.bias, self.eps)
        return F.rms_norm(x, self.weight.shape, self.weight, self.eps)


class Frame(NamedTuple):
    """Where a row of tokens stands, and what it can see."""

    positions: Int[Tensor, " pos"]
    mask: Float[Tensor, "pos key"]  # added to the attention scores: the past's, then the row's
    rotation: Float[Tensor, "2 pos 1 d_head"] | None  # cosines and sines
    past: Sequence[Tensor]  # a `Past` for each layer

    def rotate(self, x: Heads) -> Heads:
        if self.rotation is None:
            return x
        (cos, sin), (first, second) = self.rotation, x.chunk(2, dim=-1)
        return x * cos + torch.cat([-second, first], dim=-1) * sin

    def repeated(self, times: int) -> "Frame":
        """For copies of the row laid end to end, which then share one copy of the past."""
        past, own = self.mask.tensor_split([-len(self.positions)], dim=1)
        apart = torch.block_diag(*[own.exp()] * times).log()
        mask = torch.cat([past.repeat(times, 1), apart], dim=1)
        rotation = None if self.rotation is None else self.rotation.repeat(1, times, 1, 1)
        return Frame(self.positions.repeat(times), mask, rotation, self.past)


class Trace(NamedTuple):
    """What passed through one layer."""

    stream: Tensor
    ports: Tensor
    heads: Tensor
    mlp_in: Tensor  # equal to the stream there, but its gradient is through the MLP alone
    mlp_out: Tensor


@dataclass(frozen=True, eq=False)
class Layer:
    number: int
    d_head: int
    attn_norm: Norm
    qkv: tuple[Linear, Linear, Linear]
    clip: float | None  # OLMo's bound on queries, keys and values
    attn_out: Linear
    mlp_norm: Norm
    up: Linear
    gate: Linear | None
    activation: Callable[[Tensor], Tensor]
    down: Linear
    head_edits: Sequence[Change]
    neuron_edits: Sequence[Change]

    @property
    def counts(self) -> list[int]:
        """How many query, key and value heads there are."""
        return [len(linear.weight) // self.d_head for linear in self.qkv]

    def __call__(self, stream: Stream, frame: Frame) -> tuple[Stream, Trace]:
        normed = self.attn_norm(stream)
        ports = torch.cat([linear(normed) for linear in self.qkv], dim=-1)
        ports = ports.unflatten(-1, (-1, self.d_head))
        heads = self.attend(ports, frame)
        middle = stream + self.attn_out(heads.flatten(2))
        mlp_in = middle.view_as(middle)
        mlp_out = self.mlp(mlp_in, frame)
        return middle + mlp_out, Trace(stream, ports, heads, mlp_in, mlp_out)

    def port(
        self, port: int, stream: Float[Tensor, "*any d_model"]
    ) -> Float[Tensor, "*any d_head"]:
        """One query, key or value head, reading a stream of its own."""
        kind = 0
        while port >= self.counts[kind]:
            port, kind = port - self.counts[kind], kind + 1
        own = self.qkv[kind].rows(slice(port * self.d_head, (port + 1) * self.d_head))
        return own(self.attn_norm(stream))

    def split(self, ports: Ports, frame: Frame) -> tuple[Tensor, Tensor, Tensor]:
        """Queries, keys and values, as attention uses them."""
        clipped = ports if self.clip is None else ports.clamp(-self.clip, self.clip)
        queries, keys, values = clipped.split(self.counts, dim=2)
        return frame.rotate(queries), frame.rotate(keys), values

    def attend(self, ports: Ports, frame: Frame) -> Heads:
        """Each head's output, before `W_O`."""
        queries, *own = self.split(ports, frame)
        keys, values = (
            torch.cat([past.expand(len(ports), -1, -1, -1), new.transpose(1, 2)], dim=2)
            for past, new in zip(frame.past[self.number], own, strict=True)
        )
        heads = F.scaled_dot_product_attention(
            queries.transpose(1, 2), keys, values, frame.mask, enable_gqa=True
        )
        flat = rearrange(heads, "run head pos d_head -> run pos (head d_head)")
        return _edit(flat, self.head_edits, frame).unflatten(-1, (-1, self.d_head))

    def written(self, heads: Float[Tensor, "pos head d_head"]) -> Float[Tensor, "head pos d_model"]:
        """What each head adds to the stream, less the bias that they share."""
        return heads.transpose(0, 1) @ self.attn_out.weight.T.unflatten(0, (-1, self.d_head))

    def neurons(self, stream: Stream, frame: Frame) -> Float[Tensor, "run pos d_mlp"]:
        normed = self.mlp_norm(stream)
        if self.gate is None:
            return _edit(self.activation(self.up(normed)), self.neuron_edits, frame)
        return _edit(self.activation(self.gate(normed)) * self.up(normed), self.neuron_edits, frame)

    def mlp(self, stream: Stream, frame: Frame) -> Stream:
        return self.down(self.neurons(stream, frame))


def _edit(x: Tensor, changes: Sequence[Change], frame: Frame) -> Tensor:
    for change in changes:
        x = change(x, frame.positions[None])
    return x
