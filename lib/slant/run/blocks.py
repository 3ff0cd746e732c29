"""One pre-norm transformer layer. The weights are views of the model's, and take no gradient.

The matrices may be of 16 bits. The stream, its norms and attention are float32 all the same.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeAlias

import torch
import torch.nn.functional as F
from einops import rearrange
from jaxtyping import Float, Int
from torch import Tensor

from slant.model.architectures import Family
from slant.model.lens import Model
from slant.model.registry import Change
from slant.run import products
from slant.run.products import widened

Stream: TypeAlias = Float[Tensor, "#run pos d_model"]  # a tap may make many runs of one
# Every query head, then every key head, then every value head. A "port" is any one of them.
Ports: TypeAlias = Float[Tensor, "run pos port d_head"]
Heads: TypeAlias = Float[Tensor, "_run pos head d_head"]

# The TransformerLens hooks that the fast runner has: two before the layers, and the rest in each.
HOOKS = (
    "hook_embed",
    "hook_pos_embed",
    "hook_resid_pre",
    "attn.hook_q",
    "attn.hook_k",
    "attn.hook_v",
    "attn.hook_pattern",
    "attn.hook_z",
    "hook_attn_out",
    "hook_resid_mid",
    "mlp.hook_post",
    "mlp.out.hook_out",
    "hook_mlp_out",
    "hook_resid_post",
)


class Linear(NamedTuple):
    weight: Float[Tensor, "d_out d_in"]
    bias: Float[Tensor, " d_out"] | None

    @staticmethod
    def of(bridge: Any) -> "Linear":
        module = bridge.original_component
        weight = module.weight if isinstance(module, torch.nn.Linear) else module.weight.T  # Conv1D
        return Linear(weight.detach(), None if module.bias is None else widened(module.bias))

    def __call__(self, x: Float[Tensor, "*any d_in"]) -> Float[Tensor, "*any d_out"]:
        return products.linear(x, self.weight, self.bias)

    def rows(self, which: slice | Tensor) -> "Linear":
        """The map to only some of the outputs."""
        return Linear(self.weight[which], None if self.bias is None else self.bias[which])


class Norm(NamedTuple):
    """LayerNorm if `centred`, else RMSNorm."""

    weight: Float[Tensor, " d_model"]
    bias: Float[Tensor, " d_model"] | None
    eps: float
    centred: bool

    @staticmethod
    def of(bridge: Any, model: Model) -> "Norm":
        """OLMo's norms have no weights."""
        given = {name: widened(x) for name, x in bridge.original_component.named_parameters()}
        ones = widened(next(model.parameters()).new_ones(model.cfg.d_model))
        centred = model.cfg.normalization_type == "LN"
        return Norm(given.get("weight", ones), given.get("bias"), model.cfg.eps, centred)

    def __call__(self, x: Float[Tensor, "*any d_model"]) -> Float[Tensor, "*any d_model"]:
        if self.centred:
            return F.layer_norm(x, self.weight.shape, self.weight, self.bias, self.eps)
        return F.rms_norm(x, self.weight.shape, self.weight, self.eps)


class Frame(NamedTuple):
    """Where a batch's tokens stand, what they can see, and what is changed on their way."""

    positions: Int[Tensor, "row pos"]
    mask: Float[Tensor, "row 1 pos key"]  # added to the attention scores: the past's, then its own
    rotation: Float[Tensor, "2 row pos 1 d_head"] | None  # cosines and sines
    past: Sequence[Tensor]  # for each layer: (keys and values, kv_head, past, d_head)
    changes: Mapping[str, Sequence[Change]]

    def tap(self, hook: str, x: Tensor) -> Tensor:
        for change in self.changes.get(hook, ()):
            x = change(x, self.positions)
        return x

    def rotate(self, x: Heads) -> Heads:
        if self.rotation is None:
            return x
        (cos, sin), (first, second) = self.rotation, x.chunk(2, dim=-1)
        return x * cos + torch.cat([-second, first], dim=-1) * sin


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
    clip: float | None  # a bound on queries, keys and values
    attn_out: Linear
    mlp_norm: Norm
    up: Linear
    gate: Linear | None
    activation: Callable[[Tensor], Tensor]
    down: Linear

    @staticmethod
    def of(model: Model, family: Family, number: int) -> "Layer":
        block = model.blocks[number]
        attn, mlp = block.attn, block.mlp
        return Layer(
            number,
            d_head=model.cfg.d_head,
            attn_norm=Norm.of(block.ln1, model),
            qkv=(Linear.of(attn.q), Linear.of(attn.k), Linear.of(attn.v)),
            clip=getattr(model.original_model.config, family.clip, None),
            attn_out=Linear.of(attn.o),
            mlp_norm=Norm.of(block.ln2, model),
            up=Linear.of(getattr(mlp, "in")),
            gate=Linear.of(mlp.gate) if model.cfg.gated_mlp else None,
            activation=getattr(mlp.original_component, family.activation),
            down=Linear.of(mlp.out),
        )

    def narrowed(self) -> "Layer":
        """With copies of its matrices in bfloat16. Sums, norms and attention stay as they were."""

        def copy(linear: Linear) -> Linear:
            return Linear(linear.weight.bfloat16().contiguous(), linear.bias)

        linears = {name: copy(x) for name, x in vars(self).items() if isinstance(x, Linear)}
        changed: dict[str, Any] = {"qkv": tuple(map(copy, self.qkv)), **linears}
        return replace(self, **changed)

    @property
    def counts(self) -> list[int]:
        """How many query, key and value heads there are."""
        return [len(linear.weight) // self.d_head for linear in self.qkv]

    def __call__(self, stream: Stream, frame: Frame) -> tuple[Stream, Trace]:
        stream = self._tap("hook_resid_pre", stream, frame)
        normed = self.attn_norm(stream)
        read = [
            self._tap(f"attn.hook_{x}", f(normed), frame)
            for x, f in zip("qkv", self.qkv, strict=True)
        ]
        ports = torch.cat([x.expand(max(map(len, read)), -1, -1) for x in read], dim=-1)
        ports = ports.unflatten(-1, (-1, self.d_head))
        heads = self.attend(ports, frame)
        attended = self._tap("hook_attn_out", self.attn_out(heads.flatten(2)), frame)
        middle = self._tap("hook_resid_mid", stream + attended, frame)
        mlp_in = middle.view_as(middle)
        mlp_out = self.mlp(mlp_in, frame)
        after = self._tap("hook_resid_post", middle + mlp_out, frame)
        return after, Trace(stream, ports, heads, mlp_in, mlp_out)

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
        queries, keys, values = (x.transpose(1, 2) for x in self.split(ports, frame))
        if frame.past:
            keys, values = (
                torch.cat([past.expand(len(ports), -1, -1, -1), own], dim=2)
                for past, own in zip(frame.past[self.number], (keys, values), strict=True)
            )
        if f"blocks.{self.number}.attn.hook_pattern" in frame.changes:
            heads = self._step_by_step(queries, keys, values, frame)
        else:
            heads = F.scaled_dot_product_attention(
                queries, keys, values, frame.mask, enable_gqa=True
            )
        flat = rearrange(heads, "run head pos d_head -> run pos (head d_head)")
        return self._tap("attn.hook_z", flat, frame).unflatten(-1, (-1, self.d_head))

    def written(self, heads: Float[Tensor, "pos head d_head"]) -> Float[Tensor, "head pos d_model"]:
        """What each head adds to the stream, less the bias that they share."""
        by_head = widened(self.attn_out.weight).T.unflatten(0, (-1, self.d_head))
        return heads.transpose(0, 1) @ by_head

    def mlp(self, stream: Stream, frame: Frame) -> Stream:
        normed = self.mlp_norm(stream)
        if products.is_narrow(self.up.weight) and not frame.changes:
            normed = normed.to(self.up.weight.dtype)  # so the neurons are not widened and cut again
        up = self.up(normed)
        neurons = self.activation(self.gate(normed)) * up if self.gate else self.activation(up)
        written = self.down(self._tap("mlp.hook_post", neurons, frame)).to(stream.dtype)
        return self._tap("hook_mlp_out", self._tap("mlp.out.hook_out", written, frame), frame)

    def _step_by_step(self, queries: Tensor, keys: Tensor, values: Tensor, frame: Frame) -> Tensor:
        """Attention with its pattern in the open. A tap sees each head's keys side by side."""
        count = queries.shape[1]
        keys, values = (x.repeat_interleave(count // x.shape[1], dim=1) for x in (keys, values))
        pattern = (queries @ keys.mT / self.d_head**0.5 + frame.mask).softmax(-1)
        flat = self._tap("attn.hook_pattern", pattern.transpose(1, 2).flatten(2), frame)
        return flat.unflatten(2, (count, -1)).transpose(1, 2) @ values

    def _tap(self, hook: str, x: Tensor, frame: Frame) -> Tensor:
        return frame.tap(f"blocks.{self.number}.{hook}", x)
