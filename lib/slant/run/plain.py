"""The plain runner: the model's own forward pass, on one padded row for each text.

It runs any model, under any hooks, and is the oracle for the fast runner.
"""

import sys
from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

from jaxtyping import Int
from torch import Tensor

from slant.errors import SlantError
from slant.model.lens import hooked, is_bridge
from slant.model.registry import Change
from slant.run.interface import NO_TAPS, Runner, Taps
from slant.run.packing import Batch, pad
from slant.values.metrics import Logits
from slant.values.spans import Span


class PlainRunner(Runner):
    shares_prefixes = False

    def batches(
        self, spans: Sequence[Span], budget: int, predicting: bool, tapped: bool
    ) -> list[Batch]:
        return pad([span.ids for span in spans], budget)

    def together(self, spans: Sequence[Span]) -> Batch:
        return pad([span.ids for span in spans], sys.maxsize)[0]

    def run(self, batch: Batch, taps: Taps, stop: int, copies: int = 1) -> Any:
        model = self.model
        tokens, positions, mask = (
            x.repeat(copies, 1).to(self.device)
            for x in (batch.tokens, batch.positions, (batch.ends > 0).long())
        )

        def apply(change: Change, activation: Tensor, hook: Any) -> Tensor | None:
            along = 2 if hook.name.endswith("pattern") else 1  # the axis of the positions
            # GPT-2's position embeddings come once for the whole batch.
            whole = activation.transpose(1, along).expand(
                *tokens.shape, *[-1] * (activation.ndim - 2)
            )
            changed = change(flat := whole.flatten(2), positions)
            return None if changed is flat else changed.reshape_as(whole).transpose(1, along)

        early = stop < model.cfg.n_layers and all(x.change for x in self.state.applied)
        with ExitStack() as stack:
            for name, change in taps.items():
                stack.enter_context(hooked(model, name, partial(apply, change)))
            output = model(
                tokens,
                attention_mask=mask,
                stop_at_layer=stop if early else None,
                **{"use_cache": False} if is_bridge(model) else {},
            )
        for applied in [] if early else self.state.applied:
            if not applied.fired:
                raise SlantError(
                    f"The hook {applied.hook!r} never fires in this model, so {applied.edit} would "
                    "do nothing. Choose another."
                )
        return output

    def logits(
        self, batch: Batch, slots: Int[Tensor, " read"], taps: Taps = NO_TAPS, copies: int = 1
    ) -> Logits:
        every = self.run(batch, taps, self.model.cfg.n_layers, copies)
        return Logits(every.reshape(copies, -1, every.shape[-1])[:, slots].flatten(0, 1))
