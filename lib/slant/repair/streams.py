"""The residual stream on twin texts, position by position."""

from collections.abc import Sequence

import torch
from jaxtyping import Float
from torch import Tensor

from slant.model.lens import Model, is_masked
from slant.model.masking import blanks
from slant.run.entry import longest_of, runner_for
from slant.run.masked import transformed
from slant.run.packing import Batch
from slant.run.products import rounded
from slant.storage.cache import Entry
from slant.values.sites import Stream
from slant.values.spans import Span


@torch.no_grad()
def streams(
    model: Model, spans: Sequence[Span], layer: int | None = None
) -> Float[Tensor, "row d_model"]:
    """A row for what each scored token is predicted from, span after span.

    It is the stream that enters `layer`, or by default the normed one that the output head reads.
    """
    last = f"blocks.{model.cfg.n_layers - 1}.hook_resid_post"
    hook, found = last if layer is None else Stream.hook_at(layer), dict[int, Tensor]()

    def read(batch: Batch) -> Entry:
        seen = runner.read(batch, [hook])[hook]
        for i, path in batch.paths.items():
            found[i] = seen[path[spans[i].first - 1 : len(spans[i].ids) - 1]]
        return {}

    with rounded():
        runner = runner_for(model, longest_of(model, spans), [hook])
        spans, _ = blanks(model, spans)
        runner.gather(spans, read, None, predicting=is_masked(model))
    rows = torch.cat([found[i] for i in range(len(spans))])
    if layer is not None:
        return rows
    like = next(model.parameters())
    rows = transformed(model, rows.to(like.device)) if is_masked(model) else rows
    return model.ln_final.original_component(rows.to(like)).float().cpu()
