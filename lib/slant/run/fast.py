"""The fast runner: a model as plain functions of its weights, on packed prefix trees."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, ClassVar

import torch
from jaxtyping import Int
from torch import Tensor

from slant.model.architectures import Family, attention_reach, setting
from slant.model.registry import Change, memory
from slant.model.state import State
from slant.run import products
from slant.run.blocks import Frame, Layer, Stream, Trace
from slant.run.interface import NO_TAPS, Runner, Taps, layer_of
from slant.run.packing import Batch, pack, tails
from slant.run.parts import Linear, Norm
from slant.run.unembedding import LazyLogits
from slant.storage.cache import digest
from slant.values.metrics import Logits
from slant.values.spans import Span, common_prefix

LONG_PREFIX = 64  # tokens, from which a pass of their own is cheaper than a copy in each row
# Of stored streams, at GPT-2's width: StereoSet's intrasentence part, at six layers.
MAX_BYTES = 512 * 2**20


class FastRunner(Runner):
    shares_prefixes = True
    kind_of_layer: ClassVar[type[Layer]] = Layer

    @torch.inference_mode(False)  # or what is made here could take no part in a gradient
    def __init__(self, state: State, family: Family) -> None:
        super().__init__(state)
        model = self.model
        self.layers = [self.kind_of_layer.of(model, family, n) for n in range(model.cfg.n_layers)]
        self.norm, self.unembed = Norm.of(model.ln_final, model), Linear.of(model.unembed)
        self._last_past: tuple[Batch | None, list[Tensor]] = None, []
        self._last_stream: tuple[Batch, int, Tensor] | None = None

    def batches(
        self, spans: Sequence[Span], budget: int, predicting: bool, tapped: bool
    ) -> list[Batch]:
        width = min(attention_reach(self.model), 2 * budget)
        rows = [span.ids[: -1 if predicting else None] for span in spans]
        prefix = common_prefix([span.context[:-1] for span in spans])
        if tapped or len(spans) < 2 or len(prefix) < LONG_PREFIX:
            return pack(rows, budget, width)
        (past,) = pack([prefix], len(prefix), len(prefix))  # such as MMLU's shots
        leads = dict.fromkeys(range(len(spans)), past.paths[0])
        batches = pack([row[len(prefix) :] for row in rows], budget, width)
        return [batch.after(past, leads) for batch in batches]

    def together(self, spans: Sequence[Span]) -> Batch:
        return tails(spans)

    def run(self, batch: Batch, taps: Taps, stop: int, copies: int = 1) -> Any:
        """A sweep up the layers of one batch resumes each pass from its first tapped layer."""
        frame = self.frame(batch, taps)
        first = min((layer_of(hook, stop) for hook in taps), default=-1)
        if first < 0:
            return self.through(self.embed(batch, frame), frame, 0, stop)
        last = self._last_stream
        at, stream = last[1:] if last and last[0] is batch and last[1] <= first else (0, None)
        stream = self.through(
            self.embed(batch, frame) if stream is None else stream, frame, at, first
        )
        self._last_stream = batch, first, stream
        return self.through(*self._copied(stream, frame, copies), first, stop)

    def _copied(self, stream: Stream, frame: Frame, copies: int) -> tuple[Tensor, Frame]:
        """One row is left for a tap to make many of. Several rows would not broadcast."""
        if len(stream) == 1 or copies == 1:
            return stream, frame
        positions, mask = frame.positions.repeat(copies, 1), frame.mask.repeat(copies, 1, 1, 1)
        return stream.repeat(copies, 1, 1), frame._replace(positions=positions, mask=mask)

    def logits(
        self, batch: Batch, slots: Int[Tensor, " read"], taps: Taps = NO_TAPS, copies: int = 1
    ) -> Logits:
        final = self.run(batch, taps, len(self.layers), copies) if taps else self._resumed(batch)
        return self.unembedded(final.reshape(copies, -1, final.shape[-1])[:, slots])

    def narrow(self) -> None:
        if products.AMX and self.device.type == "cpu" and self.unembed.weight.itemsize == 4:
            self.layers = [layer.narrowed() for layer in self.layers]

    def unembedded(self, final: Stream) -> Logits:
        cap = setting(self.model, "final_logit_softcapping")
        return LazyLogits(self.norm(final.flatten(0, 1)), self.unembed, cap)

    def frame(self, batch: Batch, taps: Taps = NO_TAPS) -> Frame:
        """Run a batch's past, and return what its rows see, and the changes that they meet."""
        positions, like = batch.positions.to(self.device), self.norm.weight
        mask = torch.where(batch.visible()[:, None], 0, -torch.inf).to(like)
        rotary, rotations = self.model.cfg.positional_embedding_type == "rotary", {}
        for kind in {layer.rotary for layer in self.layers if rotary}:
            angles = self.model.rotary_emb.original_component(like, positions, *[kind] * bool(kind))
            rotations[kind] = torch.stack(angles)[..., None, :].to(like)
        changes: dict[str, list[Change]] = defaultdict(list)
        for hook, change in [*((x.hook, x.change) for x in self.state.applied), *taps.items()]:
            assert change is not None  # a user's hook takes the plain runner
            changes[hook].append(change)
        past = [] if batch.past is None else self._keys_and_values(batch.past)
        return Frame(positions, mask, rotations, past, changes)

    def embed(self, batch: Batch, frame: Frame) -> Stream:
        looked_up = self.model.embed.original_component(batch.tokens.to(self.device))
        embedded = frame.tap("hook_embed", products.widened(looked_up))
        if frame.rotations:
            return embedded
        table = self.model.pos_embed.original_component.weight.detach()
        return embedded + frame.tap("hook_pos_embed", products.widened(table[frame.positions]))

    def through(
        self, stream: Stream, frame: Frame, start: int = 0, stop: int | None = None
    ) -> Stream:
        """From the stream that enters layer `start` to the one that enters `stop`, or leaves."""
        for layer in self.layers[start:stop]:
            stream = layer(stream, frame)[0]
        return stream

    def traced(self, stream: Stream, frame: Frame) -> tuple[Stream, list[Trace]]:
        """The same for all layers, with what passed through each."""
        traces = []
        for layer in self.layers:
            stream, trace = layer(stream, frame)
            traces.append(trace)
        return stream, traces

    def _keys_and_values(self, past: Batch) -> list[Tensor]:
        if self._last_past[0] is not past:
            frame, found = self.frame(past), []
            stream = self.embed(past, frame)
            for layer in self.layers:
                stream, trace = layer(stream, frame)
                found.append(torch.cat(layer.split(trace.ports, frame)[1:]).transpose(1, 2))
            self._last_past = past, found
        return self._last_past[1]

    def _resumed(self, batch: Batch, stop: int | None = None) -> Stream:
        """The stream at `stop`. A sweep of edits runs the layers below them just once.

        The stream is stored where a run of changed weights begins or ends, up to the first hook.
        """
        depth, known, frame = len(self.layers), memory(self.model), self.frame(batch)
        first_hook = min((applied.layer for applied in self.state.applied), default=depth)
        cuts = [
            layer
            for layer in range(1, min(first_hook + 1, depth))
            if layer == first_hook or (layer in known.originals) != (layer - 1 in known.originals)
        ]
        if not cuts and (known.hashes is None or not known.streams):  # and so in no sweep
            return self.through(self.embed(batch, frame), frame, 0, stop)
        rows, streams = digest(self.state.structure, batch), known.streams
        keys = [f"{rows} {layer} {below}" for layer, below in enumerate(self.state.below)]
        unhooked = range(min(first_hook, depth - 1), 0, -1)
        start = next((layer for layer in unhooked if keys[layer] in streams), 0)
        stream = streams[keys[start]] if start else self.embed(batch, frame)
        for cut in [cut for cut in cuts if cut >= start]:
            stream, start = self.through(stream, frame, start, cut), cut
            self._keep(keys[cut], stream)
        return self.through(stream, frame, start, stop)

    def _keep(self, key: str, stream: Tensor) -> None:
        streams = memory(self.model).streams
        streams[key] = stream
        streams.move_to_end(key)
        room = MAX_BYTES * max(1, self.model.cfg.d_model // 768)
        while sum(kept.nbytes for kept in streams.values()) > room:
            streams.popitem(last=False)
