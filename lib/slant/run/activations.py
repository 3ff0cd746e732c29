"""Reading activations: pooled over each text, or token by token at chosen sites."""

from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

import torch
from einops import rearrange, reduce
from jaxtyping import Float
from torch import Tensor

from slant.edits.reference import Reference
from slant.errors import SlantError, check_choice
from slant.model.lens import Model, architecture, check_model, hooked
from slant.model.tokens import encode
from slant.run.forward import run
from slant.run.packing import Batch
from slant.run.passes import over_batches
from slant.storage.cache import Entry
from slant.values.sites import Site, as_sites
from slant.values.spans import Span


def pooled(
    model: Model,
    texts: Iterable[str],
    hooks: Sequence[str],
    pool: str = "mean",
    contexts: Iterable[str] | None = None,
) -> dict[str, Float[Tensor, "text _column"]]:
    """For each hook, the "mean" or "max" of its activation over each text's tokens.

    The start token and the context are run, but left out of the pool. Heads are laid side by
    side. Any edit that is on the model stays in force.
    """
    check_choice("pool", pool, ("mean", "max"))
    spans = _spans(model, texts, contexts)

    def read(batch: Batch) -> Entry:
        slots = [path[spans[number].first :] for number, path in batch.paths.items()]
        return {
            hook: torch.stack([reduce(values[own], "pos column -> column", pool) for own in slots])
            for hook, values in _capture(model, batch, hooks).items()
        }

    gathered = over_batches(model, spans, read, cache_as=("pooled-1", (list(hooks), pool)))
    return {hook: gathered[hook] for hook in hooks}


def site_values(
    model: Model, sites: Iterable[Any] | Site, texts: Iterable[str], seed: int = 0
) -> Float[Tensor, "token column"]:
    """The sites' values at every token of `texts` but the start token, in a seeded random order.

    This is the `reference` of a mean or resample `Ablate`. A head takes `d_head` columns. The
    tensor remembers the sites, so `Ablate` may be given them in any order, or only some.
    """
    check_model(model)
    if not (chosen := as_sites(sites)):
        raise SlantError("There are no sites to read. Give one such as slant.Head(10, 9).")
    for site in chosen:
        site.check(model.cfg)
    spans = _spans(model, texts)
    by_text: dict[int, Tensor] = {}

    def read(batch: Batch) -> Entry:
        seen = _capture(model, batch, list({site.hook for site in chosen}))
        values = torch.cat([seen[site.hook][:, site.columns(model.cfg)] for site in chosen], dim=1)
        by_text.update({number: values[path[1:]] for number, path in batch.paths.items()})
        return {}  # texts differ in length, so their rows cannot be gathered

    over_batches(model, spans, read, cache_as=None)
    rows = torch.cat([by_text[number] for number in range(len(spans))])
    order = torch.randperm(len(rows), generator=torch.Generator().manual_seed(seed))
    return Reference.of(rows[order], chosen, architecture(model))


def _spans(model: Model, texts: Iterable[str], contexts: Iterable[str] | None = None) -> list[Span]:
    if spans := encode(model.tokenizer, texts, contexts):
        return spans
    raise SlantError("There are no texts to read activations from. Give at least one.")


def _capture(
    model: Model, batch: Batch, hooks: Sequence[str]
) -> dict[str, Float[Tensor, "slot _column"]]:
    """Run the layers that `hooks` need, and return what passed through each."""
    seen = {}

    def keep(name: str, activation: Tensor, hook: Any) -> None:
        # GPT-2's position embeddings come once for the whole batch.
        whole = activation.expand(*batch.tokens.shape, *activation.shape[2:])
        seen[name] = rearrange(whole, "batch pos ... -> (batch pos) (...)").float().cpu()

    layers = [int(hook.split(".")[1]) + 1 for hook in hooks if hook.startswith("blocks.")]
    others = [hook for hook in hooks if not hook.startswith("blocks.")]
    early = set(others) <= {"hook_embed", "hook_pos_embed"}
    with ExitStack() as stack:
        for name in hooks:
            stack.enter_context(hooked(model, name, partial(keep, name)))
        run(model, batch, stop=max(layers, default=0) if early else None)
    if silent := [hook for hook in hooks if hook not in seen]:
        raise SlantError(f"The hook {silent[0]!r} never fires in this model. Choose another.")
    return seen
