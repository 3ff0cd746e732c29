"""The model's own forward pass, with gradients for its activations and none for its weights."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import torch
from jaxtyping import Float, Int
from torch import Tensor

from slant.edits import active_edits
from slant.model.lens import Model, attention_reach, evaluating
from slant.run.forward import can_pack, predictions, scored_tokens
from slant.run.packing import Batch, pack, pad
from slant.run.passes import longest_of
from slant.values.spans import Span


@dataclass(frozen=True, eq=False)
class Reading:
    """A batch, and for each scored token in it: its span, its id, and the slot that predicts it."""

    batch: Batch
    spans: Int[Tensor, " read"]
    tokens: Int[Tensor, " read"]
    rows: Int[Tensor, " read"]  # places in `slots`, which spans with one prefix share
    slots: Int[Tensor, " slot"]

    def predict(self, model: Model) -> Float[Tensor, "slot d_vocab"]:
        return predictions(model, self.batch, self.slots)


def readings(model: Model, spans: Sequence[Span], budget: int) -> list[Reading]:
    """Batches of about `budget` tokens. Call this before adding hooks, to allow the packed path."""
    longest = longest_of(model, spans)
    if active_edits(model) is not None and can_pack(model, longest):
        batches = pack(
            [span.ids[:-1] for span in spans], budget, min(attention_reach(model), budget)
        )
    else:
        batches = pad([span.ids for span in spans], budget)
    found = []
    for batch in batches:
        places, slots, tokens = scored_tokens(model, batch, spans)
        owners = places.new_tensor(list(batch.paths))[places]
        needed, rows = slots.unique(return_inverse=True)
        found.append(Reading(batch, owners, tokens, rows, needed))
    return found


@contextmanager
def frozen_weights(model: Model) -> Iterator[None]:
    """Gradients on and dropout off, whatever the caller has set; all is put back afterwards."""
    learning = [weight for weight in model.parameters() if weight.requires_grad]
    try:
        for weight in learning:
            weight.requires_grad_(False)
        with torch.inference_mode(False), evaluating(model), torch.enable_grad():
            yield
    finally:
        for weight in learning:
            weight.requires_grad_(True)
