"""Both runners, for a masked model. They score spans of one blank each, from `masking.blanks`."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
import torch.nn.functional as F
from jaxtyping import Float, Int
from torch import Tensor

from slant.errors import SlantError
from slant.model import masking
from slant.model.lens import Model
from slant.model.registry import Change, memory
from slant.run.blocks import Frame, Layer, Stream, Trace
from slant.run.fast import FastRunner
from slant.run.interface import NO_TAPS, Runner, Taps
from slant.run.packing import Batch, distinct, pad
from slant.run.parts import Linear, Norm
from slant.run.plain import PlainRunner
from slant.run.products import widened
from slant.storage.cache import digest
from slant.values.metrics import Logits
from slant.values.spans import Span


class _BothWays(Runner):
    shares_prefixes = False

    def batches(
        self, spans: Sequence[Span], budget: int, predicting: bool, tapped: bool
    ) -> list[Batch]:
        """A blank's own slot takes the place in its path of the one that a decoder would read."""
        if predicting:
            rows = [masking.row(self.model.tokenizer, span) for span in spans]
            return distinct(rows, budget, slice(1, None))
        return distinct([masking.closed(self.model, x.ids) for x in spans], budget, slice(-1))

    def together(self, spans: Sequence[Span]) -> Batch:
        return replace(pad([span.ids for span in spans], sys.maxsize)[0], both_ways=True)


@dataclass(frozen=True, eq=False)
class PostNormLayer(Layer):
    """Its norms come after each sum, so the stream is not the sum of what was written to it."""

    def __call__(self, stream: Stream, frame: Frame) -> tuple[Stream, Trace]:
        stream = self._tap("hook_resid_pre", stream, frame)
        heads = self.attend(ports := self.ports(stream, frame), frame)
        after, *between = self._finished(stream, heads, frame)
        return after, Trace(stream, ports, heads, *between)

    def at(self, stream: Stream, frame: Frame, slots: Int[Tensor, " read"]) -> Tensor:
        """The next stream, at `slots` alone and with no changes, as (read, 1, d_model)."""
        rows, own = slots // stream.shape[1], stream.flatten(0, 1)[slots, None]
        read = self.qkv[0](own), self.qkv[1](stream)[rows], self.qkv[2](stream)[rows]
        queries, keys, values = (x.unflatten(-1, (-1, self.d_head)).transpose(1, 2) for x in read)
        heads = F.scaled_dot_product_attention(queries, keys, values, frame.mask[rows, :, :1])
        return self._finished(own, heads.transpose(1, 2), frame)[0]

    def mlp(self, stream: Stream, frame: Frame) -> Stream:
        return self._mlp(stream, frame)

    def _finished(self, stream: Tensor, heads: Tensor, frame: Frame) -> tuple[Tensor, ...]:
        middle = self.attn_norm(stream + self.attended(heads, frame))
        mlp_out = self.mlp(middle := self._tap("hook_resid_mid", middle, frame), frame)
        return self._tap("hook_resid_post", self.mlp_norm(middle + mlp_out), frame), middle, mlp_out


class MaskedFastRunner(_BothWays, FastRunner):
    kind_of_layer = PostNormLayer

    def embed(self, batch: Batch, frame: Frame) -> Stream:
        model = self.model
        words, kinds, places = (
            part.original_component
            for part in (model.embed, model.token_type_embed, model.pos_embed)
        )
        first = 0 if places.padding_idx is None else places.padding_idx + 1  # RoBERTa's is 2
        word = frame.tap("hook_embed", widened(words.weight[batch.tokens.to(self.device)]))
        place = frame.tap("hook_pos_embed", widened(places.weight[frame.positions + first]))
        return Norm.of(model.embed_ln, model)(word + widened(kinds.weight[0]) + place)

    def logits(
        self, batch: Batch, slots: Int[Tensor, " read"], taps: Taps = NO_TAPS, copies: int = 1
    ) -> Logits:
        if taps or any(applied.layer == len(self.layers) - 1 for applied in self.state.applied):
            return super().logits(batch, slots, taps, copies)
        return self.unembedded(self._at_blanks(batch, slots))

    def _at_blanks(self, batch: Batch, slots: Int[Tensor, " read"]) -> Tensor:
        """The last stream there. It is small, so a sweep keeps it for edits of the head alone."""
        last: Any = self.layers[-1]
        state, known = self.state, memory(self.model)
        sweeping = known.hashes is not None and not (state.applied or torch.is_grad_enabled())
        key = digest(state.structure, state.below[-2], batch, slots) if sweeping else ""
        if (final := known.streams.get(key)) is None:
            final = last.at(self._resumed(batch, last.number), self.frame(batch), slots)
        if sweeping:
            self._keep(key, final)
        return final

    def unembedded(self, final: Tensor) -> Logits:
        return super().unembedded(transformed(self.model, final))


class MaskedPlainRunner(_BothWays, PlainRunner):
    def run(self, batch: Batch, taps: Taps, stop: int, copies: int = 1) -> Any:
        watched = {x: _only_read(tap) if x.endswith("pattern") else tap for x, tap in taps.items()}
        return super().run(batch, watched, self.model.cfg.n_layers, copies)


def transformed(model: Model, final: Float[Tensor, "*any d"]) -> Float[Tensor, "*any d"]:
    """The layer that a masked model has between its last stream and its final norm."""
    return F.gelu(Linear.of(model.mlm_head)(final))


def _only_read(tap: Change) -> Change:
    """The Bridge shows a masked model's attention patterns only after they have been used."""

    def read(pattern: Tensor, positions: Tensor) -> Tensor:
        if tap(pattern, positions) is not pattern:
            raise SlantError(
                "A masked model's attention patterns cannot be patched on the plain path, which "
                "it takes under your own hooks or with unusual settings. Patch the heads' outputs."
            )
        return pattern

    return read
