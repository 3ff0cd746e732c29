"""Reading activations: token by token, or pooled over each text."""

from collections.abc import Iterable, Sequence
from typing import Any

import torch
from einops import reduce
from jaxtyping import Float
from torch import Tensor

from slant.edits.reference import Reference
from slant.errors import SlantError, check_choice
from slant.model.architectures import architecture
from slant.model.lens import Model, check_model
from slant.model.tokens import encode
from slant.run.entry import longest_of, runner_for
from slant.run.packing import Batch
from slant.storage.cache import Entry
from slant.values.sites import Site, as_sites
from slant.values.spans import Span


def activations(
    model: Model, texts: Iterable[str], where: Any
) -> list[Float[Tensor, "_pos _column"]]:
    """For each text, a row for each position. Row 0 is the start token's.

    `where` is some sites, whose columns are laid side by side; a hook's name; or "final", for the
    stream that leaves the last layer. Any edit that is on the model stays in force.
    """
    check_model(model)
    parts: list[tuple[str, Any]]
    if isinstance(where, str) and (where == "final" or "hook_" in where):
        last = f"blocks.{model.cfg.n_layers - 1}.hook_resid_post"
        parts = [(last if where == "final" else where, slice(None))]
        if where.endswith(("pattern", "scores")):
            raise SlantError(f"{where} has no row for each position. Use slant.attention.")
    else:
        if not (sites := as_sites(where)):
            raise SlantError("There are no sites to read. Give one such as slant.Head(10, 9).")
        for site in sites:
            site.check(model.cfg)
        parts = [(site.hook, site.columns(model.cfg)) for site in sites]
    spans, hooks = _spans(model, texts), list(dict(parts))
    runner, by_text = runner_for(model, longest_of(model, spans), hooks), dict[int, Tensor]()

    def read(batch: Batch) -> Entry:
        seen = runner.read(batch, hooks)
        values = torch.cat([seen[hook][:, columns] for hook, columns in parts], dim=1)
        by_text.update({number: values[path] for number, path in batch.paths.items()})
        return {}  # texts differ in length, so their rows cannot be gathered

    runner.gather(spans, read, None, predicting=False)
    return [by_text[number] for number in range(len(spans))]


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
    runner = runner_for(model, longest_of(model, spans), hooks)

    def read(batch: Batch) -> Entry:
        slots = [path[spans[number].first :] for number, path in batch.paths.items()]
        return {
            hook: torch.stack([reduce(values[own], "pos column -> column", pool) for own in slots])
            for hook, values in runner.read(batch, hooks).items()
        }

    gathered = runner.gather(spans, read, "pooled", (list(hooks), pool), predicting=False)
    return {hook: gathered[hook] for hook in hooks}


def site_values(
    model: Model, sites: Iterable[Any] | Site, texts: Iterable[str], seed: int = 0
) -> Float[Tensor, "token column"]:
    """The sites' values at every token of `texts` but the start token, in a seeded random order.

    This is the `reference` of a mean or resample `Ablate`. A head takes `d_head` columns. The
    tensor remembers the sites, so `Ablate` may be given them in any order, or only some.
    """
    chosen = as_sites(sites)
    rows = torch.cat([values[1:] for values in activations(model, texts, chosen)])
    order = torch.randperm(len(rows), generator=torch.Generator().manual_seed(seed))
    return Reference.of(rows[order], chosen, architecture(model))


def _spans(model: Model, texts: Iterable[str], contexts: Iterable[str] | None = None) -> list[Span]:
    if spans := encode(model.tokenizer, texts, contexts, whole=True):
        return spans
    raise SlantError("There are no texts to read activations from. Give at least one.")
