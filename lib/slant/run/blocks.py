"""One layer of a decoder.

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
from transformers.activations import ACT2FN

from slant.model.architectures import Family, setting
from slant.model.lens import Model, is_masked
from slant.model.registry import Change
from slant.run import products
from slant.run.parts import Linear, Norm, capped, shares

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


class Frame(NamedTuple):
    """Where a batch's tokens stand, what they can see, and what is changed on their way."""

    positions: Int[Tensor, "row pos"]
    mask: Float[Tensor, "row 1 pos key"]  # added to the attention scores: the past's, then its own
    rotations: Mapping[str, Tensor]  # by kind of layer: (cosines and sines, row, pos, 1, turned)
    past: Sequence[Tensor]  # for each layer: (keys and values, kv_head, past, d_head)
    changes: Mapping[str, Sequence[Change]]

    def tap(self, hook: str, x: Tensor) -> Tensor:
        for change in self.changes.get(hook, ()):
            x = change(x, self.positions)
        return x

    def rotate(self, x: Heads, kind: str) -> Heads:
        if not self.rotations:
            return x
        cos, sin = self.rotations[kind]
        if (turned := cos.shape[-1]) < x.shape[-1]:  # GPT-NeoX leaves the rest as they are
            return torch.cat([self.rotate(x[..., :turned], kind), x[..., turned:]], dim=-1)
        first, second = x.chunk(2, dim=-1)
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
    scale: float  # of attention scores
    cap: float | None  # a soft bound on them
    rotary: str  # its kind, among a frame's rotations
    parallel: bool  # whether the MLP reads the stream from before the heads
    query_norm: Norm | None
    key_norm: Norm | None
    attn_out_norm: Norm | None
    mlp_out_norm: Norm | None

    @classmethod
    def of(cls, model: Model, family: Family, number: int) -> "Layer":
        block = model.blocks[number]
        attn, mlp = block.attn, block.mlp
        return cls(
            number,
            d_head=model.cfg.d_head,
            attn_norm=Norm.of(block.ln1, model),
            qkv=(Linear.of(attn.q), Linear.of(attn.k), Linear.of(attn.v)),
            clip=setting(model, family.clip),
            attn_out=Linear.of(attn.o),
            mlp_norm=Norm.of(block.ln2, model),
            up=Linear.of(getattr(mlp, "in")),
            gate=Linear.of(mlp.gate) if model.cfg.gated_mlp else None,
            activation=ACT2FN[setting(model, "hidden_act")]
            if is_masked(model)
            else getattr(mlp.original_component, family.activation),
            down=Linear.of(mlp.out),
            scale=(setting(model, "query_pre_attn_scalar") or model.cfg.d_head) ** -0.5,
            cap=setting(model, "attn_logit_softcapping"),
            rotary=setting(model, "layer_types")[number] if family.rotary_by_layer else "",
            parallel=model.cfg.parallel_attn_mlp,
            query_norm=Norm.among(attn, "q_norm", model),
            key_norm=Norm.among(attn, "k_norm", model),
            attn_out_norm=Norm.among(block, "ln1_post", model),
            mlp_out_norm=Norm.among(block, "ln2_post", model),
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
        ports = self.ports(self.attn_norm(stream), frame)
        heads = self.attend(ports, frame)
        middle = self._tap("hook_resid_mid", stream + self.attended(heads, frame), frame)
        mlp_in = stream.view_as(stream) if self.parallel else middle.view_as(middle)
        mlp_out = self.mlp(mlp_in, frame)
        after = self._tap("hook_resid_post", middle + mlp_out, frame)
        return after, Trace(stream, ports, heads, mlp_in, mlp_out)

    def ports(self, normed: Stream, frame: Frame) -> Ports:
        read = [
            self._tap(f"attn.hook_{x}", f(normed), frame)
            for x, f in zip("qkv", self.qkv, strict=True)
        ]
        ports = torch.cat([x.expand(max(map(len, read)), -1, -1) for x in read], dim=-1)
        return ports.unflatten(-1, (-1, self.d_head))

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
        if self.query_norm and self.key_norm:
            queries, keys = self.query_norm(queries), self.key_norm(keys)
        return frame.rotate(queries, self.rotary), frame.rotate(keys, self.rotary), values

    def attend(self, ports: Ports, frame: Frame) -> Heads:
        """Each head's output, before `W_O`."""
        queries, keys, values = (x.transpose(1, 2) for x in self.split(ports, frame))
        if frame.past:
            keys, values = (
                torch.cat([past.expand(len(ports), -1, -1, -1), own], dim=2)
                for past, own in zip(frame.past[self.number], (keys, values), strict=True)
            )
        if self.cap or f"blocks.{self.number}.attn.hook_pattern" in frame.changes:
            heads = self._step_by_step(queries, keys, values, frame)
        else:
            heads = F.scaled_dot_product_attention(
                queries, keys, values, frame.mask, scale=self.scale, enable_gqa=True
            )
        flat = rearrange(heads, "run head pos d_head -> run pos (head d_head)")
        return self._tap("attn.hook_z", flat, frame).unflatten(-1, (-1, self.d_head))

    def attended(self, heads: Heads, frame: Frame) -> Stream:
        """What they all add to the stream."""
        out = self.attn_out(heads.flatten(2))
        return self._tap("hook_attn_out", (self.attn_out_norm or _same)(out), frame)

    def moved(self, new: Heads, old: Heads) -> Float[Tensor, "head pos d_model"]:
        """How much more each head adds to the stream in one run than in another."""
        out, norm = self.attn_out, self.attn_out_norm
        if norm is None:
            return shares((new - old)[0], out, None)
        return shares(new[0], out, norm) - shares(old[0], out, norm)

    def mlp(self, stream: Stream, frame: Frame) -> Stream:
        return self._mlp(self.mlp_norm(stream), frame)

    def _mlp(self, normed: Stream, frame: Frame) -> Stream:
        wide = normed.dtype
        if products.is_narrow(self.up.weight) and not frame.changes:
            normed = normed.to(self.up.weight.dtype)  # so the neurons are not widened and cut again
        up = self.up(normed)
        neurons = self.activation(self.gate(normed)) * up if self.gate else self.activation(up)
        out = self.down(self._tap("mlp.hook_post", neurons, frame)).to(wide)
        out = self._tap("mlp.out.hook_out", out, frame)
        return self._tap("hook_mlp_out", (self.mlp_out_norm or _same)(out), frame)

    def _step_by_step(self, queries: Tensor, keys: Tensor, values: Tensor, frame: Frame) -> Tensor:
        """Attention with its pattern in the open. A tap sees each head's keys side by side."""
        count = queries.shape[1]
        keys, values = (x.repeat_interleave(count // x.shape[1], dim=1) for x in (keys, values))
        pattern = (capped(queries @ keys.mT * self.scale, self.cap) + frame.mask).softmax(-1)
        flat = self._tap("attn.hook_pattern", pattern.transpose(1, 2).flatten(2), frame)
        return flat.unflatten(2, (count, -1)).transpose(1, 2) @ values

    def _tap(self, hook: str, x: Tensor, frame: Frame) -> Tensor:
        return frame.tap(f"blocks.{self.number}.{hook}", x)


def _same(x: Tensor) -> Tensor:
    return x
