"""One pass over many spans: choose the path, make the batches, and cache each batch's result."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any

from slant.edits import active_edits
from slant.errors import SlantError
from slant.model.lens import Model, attention_reach, evaluating
from slant.model.state import fingerprints, structure
from slant.progress import progress
from slant.run.forward import can_pack, run_prefix
from slant.run.memory import within_memory
from slant.run.packing import Batch, pack, pad
from slant.run.resume import cuts, resuming
from slant.storage.cache import Entry, cached, digest
from slant.values.spans import Ids, Span, common_prefix

TOKEN_BUDGET = 1024  # slots in a batch; on a CPU, larger ones are no faster
LONG_PREFIX = (
    64  # tokens, from which a pass of their own is cheaper than repeating them in each row
)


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
    longest = longest_of(model, spans)
    edits = active_edits(model)
    packed = edits is not None and not plain and can_pack(model, longest)
    prefix = _long_prefix(model, spans, longest) if packed and predicting else ()
    cache_as = None if edits is None else cache_as
    stops = cuts(model, [site.layer for site, _ in edits or ()]) if packed and predicting else []
    below, kinds = (fingerprints(model), structure(model)) if cache_as or stops else ([""], "")
    state = digest((below[-1], kinds), edits)
    past = cache(partial(run_prefix, model))

    def compute(batch: Batch) -> Entry:
        ready = replace(batch, past=past(batch.prefix)) if batch.prefix else batch
        if not stops:
            return read(ready)
        rows = digest(kinds, batch)
        with resuming(model, [f"{rows} {layer} {key}" for layer, key in enumerate(below)], stops):
            return read(ready)

    def laid_out(budget: int) -> list[Batch]:
        if not packed:
            return pad([span.ids for span in spans], budget)
        tails = [span.ids[len(prefix) : -1 if predicting else None] for span in spans]
        batches = pack(tails, budget, min(attention_reach(model) - len(prefix), 2 * budget))
        return [batch.after(prefix) for batch in batches] if prefix else batches

    def gather(budget: int) -> Entry:
        gathered: Entry = {}
        for batch in progress(laid_out(budget), "Running the model"):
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

    with evaluating(model):
        return within_memory(gather, TOKEN_BUDGET)


def _long_prefix(model: Model, spans: Sequence[Span], longest: int) -> Ids:
    """A long context that every span has, such as MMLU's shots, which can be run just once."""
    prefix = common_prefix([span.ids[: span.first - 1] for span in spans])
    worthwhile = len(spans) > 1 and len(prefix) >= LONG_PREFIX
    return prefix if worthwhile and can_pack(model, longest, after_prefix=True) else ()


def longest_of(model: Model, spans: Sequence[Span]) -> int:
    """The most tokens in any span. One that overflows the context window is refused."""
    for span in spans:
        if len(span.ids) > model.cfg.n_ctx:
            opening = model.tokenizer.decode(span.ids[:12], skip_special_tokens=True)
            raise SlantError(
                f"The text that begins {opening!r} has {len(span.ids)} tokens, and this model's "
                f"context window holds {model.cfg.n_ctx}. Shorten it, or split it."
            )
    return max((len(span.ids) for span in spans), default=0)
