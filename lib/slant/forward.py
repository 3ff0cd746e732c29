"""Running one batch through a model, by the packed path or the plain one."""

import logging
from collections.abc import Sequence
from weakref import WeakKeyDictionary

import torch
from einops import einsum, rearrange
from jaxtyping import Float, Int
from torch import Tensor

from slant.batches import Batch, pack, pad
from slant.kernels import fast_kernels
from slant.models import Model, attention_reach, device_of, evaluating, is_bridge, unembedding
from slant.tokens import Span

# The logits of this many tokens stay in the processor's cache from the product to the sum.
VOCABULARY_CHUNK = 1024

log = logging.getLogger(__name__)
_packs: WeakKeyDictionary[Model, bool] = WeakKeyDictionary()


def run(model: Model, batch: Batch, stop: int | None = None) -> Float[Tensor, "slot width"]:
    """Each slot's logits, or with `stop` the residual stream that would enter that layer."""
    device = device_of(model)
    if batch.packed:
        dtype = next(model.parameters()).dtype
        mask = torch.where(batch.visible(), 0, torch.finfo(dtype).min).to(device, dtype)
        keywords = {"attention_mask": mask, "position_ids": batch.positions.to(device)}
    else:
        keywords = {"attention_mask": (batch.ends > 0).long().to(device)}
    no_past = {"use_cache": False} if is_bridge(model) else {}
    output = model(batch.tokens.to(device), stop_at_layer=stop, **keywords, **no_past)
    return rearrange(output, "batch pos width -> (batch pos) width")


def summed_log_probs(model: Model, batch: Batch, spans: Sequence[Span]) -> Float[Tensor, " span"]:
    """The log-probability of each span in the batch. A slot predicts the token after it."""
    reads = [
        (row, path[at - 1], spans[number].ids[at])
        for row, (number, path) in enumerate(batch.paths.items())
        for at in range(spans[number].first, len(spans[number].ids))
    ]
    rows, slots, tokens = torch.tensor(reads, device=device_of(model)).T
    values = _read(model, batch, slots, tokens[:, None])[:, 0]
    totals = torch.zeros(len(batch.paths), dtype=torch.float64)
    return totals.index_add(0, rows.cpu(), values.cpu().double()).float()


def next_log_probs(
    model: Model, batch: Batch, spans: Sequence[Span], tokens: Sequence[int]
) -> Float[Tensor, "span token"]:
    """The log-probability of each of `tokens` in place of each span's first scored token."""
    slots = [path[spans[number].first - 1] for number, path in batch.paths.items()]
    places, wanted = (torch.tensor(x, device=device_of(model)) for x in (slots, [tokens]))
    return _read(model, batch, places, wanted).cpu()


def _read(
    model: Model, batch: Batch, slots: Int[Tensor, " read"], tokens: Int[Tensor, "#read token"]
) -> Float[Tensor, "read token"]:
    needed, which = slots.unique(return_inverse=True)
    if not batch.packed:
        return run(model, batch)[needed].float().log_softmax(-1)[which[:, None], tokens]
    with fast_kernels(model):
        return _unembed(model, run(model, batch, stop=model.cfg.n_layers)[needed], which, tokens)


def _unembed(
    model: Model,
    stream: Float[Tensor, "slot d_model"],
    which: Int[Tensor, " read"],
    tokens: Int[Tensor, "#read token"],
) -> Float[Tensor, "read token"]:
    """log p(tokens[i]) at slot which[i], without ever holding the whole table of logits."""
    weight, bias, cap = unembedding(model)
    normed = model.ln_final(stream[None])[0]

    def capped(logits: Tensor) -> Tensor:
        return logits.float() if cap is None else cap * torch.tanh(logits.float() / cap)

    partial_sums, has_bias = [], bool(bias.any())
    buffer = normed.new_empty(len(normed) * VOCABULARY_CHUNK)
    for w, b in zip(weight.split(VOCABULARY_CHUNK), bias.split(VOCABULARY_CHUNK), strict=True):
        out = buffer[: len(normed) * len(w)].view(len(normed), len(w))
        torch.mm(normed, w.T, out=out)
        logits = capped(out.add_(b) if has_bias else out)
        # logsumexp, in place: allocating its temporaries took a tenth of the whole pass.
        top = logits.amax(-1, keepdim=True)
        partial_sums.append(logits.sub_(top).exp_().sum(-1).log_() + top[:, 0])
    chosen = einsum(normed[which].float(), weight[tokens].float(), "read d, read t d -> read t")
    return capped(chosen + bias[tokens]) - torch.stack(partial_sums).logsumexp(0)[which, None]


def can_pack(model: Model, longest: int) -> bool:
    """Whether the packed path is exact for this model, on sequences up to `longest` tokens."""
    # A HookedTransformer takes no 4-D mask, and such a mask would override a sliding window.
    if not is_bridge(model) or longest > attention_reach(model):
        return False
    if model not in _packs:
        _packs[model] = _paths_agree(model)
        if not _packs[model]:
            log.info("Packed and padded scores differ on this model, so it is scored padded.")
    return _packs[model]


def _paths_agree(model: Model) -> bool:
    """Score a small tree both ways. ALiBi, scaled logits and recurrent layers fail here."""
    spans = [Span(ids, 1) for ids in [(5, 6, 7, 8, 9), (5, 6, 10, 11), (5, 12, 13), (14, 15)]]
    sequences = [span.ids for span in spans]
    (plain,), (packed,) = pad(sequences, 64), pack(sequences, 64, 64)
    with evaluating(model):
        expected = summed_log_probs(model, plain, spans)
        try:
            got = summed_log_probs(model, packed, spans)
        except Exception:  # an architecture may refuse the mask or the positions in any way
            return False
    tolerance = max(1e-5, 2 * torch.finfo(next(model.parameters()).dtype).eps)
    return torch.allclose(got, expected, rtol=tolerance, atol=tolerance)
