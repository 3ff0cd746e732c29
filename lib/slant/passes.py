"""One pass over many spans: choose the path, make the batches, and cache each batch's result."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any

from slant.batches import Batch, pack, pad
from slant.cache import Entry, cached, digest
from slant.edits import active_edits
from slant.errors import SlantError
from slant.forward import can_pack
from slant.models import Model, attention_reach, evaluating, fingerprint, structure
from slant.progress import progress
from slant.resume import resuming
from slant.tokens import Span

TOKEN_BUDGET = 1024  # slots in a batch; on a CPU, larger ones are no faster


def over_batches(
    model: Model,
    spans: Sequence[Span],
    read: Callable[[Batch], Entry],
    *,
    cache_as: tuple[str, Any] | None,
    predicting: bool = False,
    plain: bool = False,
) -> Entry:
    """Call `read` on each batch, and gather its tensors into one row per span, in order.

    `cache_as` is a versioned method name and its settings. `predicting` says that `read` needs
    only the model's predictions, so a span's last token and the layers below an edit need not run.

    Hooks that slant did not add could do anything, so under them nothing is cached or skipped,
    and each text has a padded row of its own, where positions mean what the user thinks.
    """
    longest = _longest(model, spans)
    edits = active_edits(model)
    packed = edits is not None and not plain and can_pack(model, longest)
    if packed:
        sequences = [span.ids[:-1] if predicting else span.ids for span in spans]
        batches = pack(sequences, TOKEN_BUDGET, attention_reach(model))
    else:
        batches = pad([span.ids for span in spans], TOKEN_BUDGET)

    cache_as = None if edits is None else cache_as
    start = min(site.layer for site, _ in edits) if edits and packed and predicting else 0
    weights = (fingerprint(model), structure(model)) if cache_as or start else None
    state = digest(weights, edits)

    def compute(batch: Batch) -> Entry:
        with resuming(model, digest(weights, batch), start) if start else nullcontext():
            return read(batch)

    gathered: Entry = {}
    with evaluating(model):
        for batch in progress(batches, "Running the model"):
            members = list(batch.paths)
            if cache_as:
                key = cache_as[1], state, packed, [spans[number] for number in members]
                entry = cached(cache_as[0], key, partial(compute, batch))
            else:
                entry = compute(batch)
            for name, rows in entry.items():
                if name not in gathered:
                    gathered[name] = rows.new_empty(len(spans), *rows.shape[1:])
                gathered[name][members] = rows
    return gathered


def _longest(model: Model, spans: Sequence[Span]) -> int:
    for span in spans:
        if len(span.ids) > model.cfg.n_ctx:
            opening = model.tokenizer.decode(span.ids[:12], skip_special_tokens=True)
            raise SlantError(
                f"The text that begins {opening!r} has {len(span.ids)} tokens, and this model's "
                f"context window holds {model.cfg.n_ctx}. Shorten it, or split it."
            )
    return max((len(span.ids) for span in spans), default=0)
