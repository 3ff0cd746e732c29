"""Running one batch through a model, by the packed path or the plain one."""

import logging
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Any
from weakref import WeakKeyDictionary

import torch
from einops import einsum, rearrange
from jaxtyping import Float, Int
from torch import Tensor
from transformers import DynamicCache

from slant.model.lens import Model, attention_reach, device_of, evaluating, is_bridge, unembedding
from slant.run.kernels import fast_kernels
from slant.run.packing import Batch, pack, pad
from slant.run.products import linear
from slant.values.spans import Ids, Span

# The logits of this many tokens stay in the processor's cache from the product to the sum.
VOCABULARY_CHUNK = 1024

log = logging.getLogger(__name__)
_packs: WeakKeyDictionary[Model, dict[bool, bool]] = WeakKeyDictionary()


def run(model: Model, batch: Batch, stop: int | None = None) -> Float[Tensor, "slot width"]:
    """Each slot's logits, or with `stop` the residual stream that would enter that layer."""
    device = device_of(model)
    if batch.packed:
        dtype = next(model.parameters()).dtype
        mask = torch.where(batch.visible(), 0, torch.finfo(dtype).min).to(device, dtype)
        keywords = {"attention_mask": mask, "position_ids": batch.positions.to(device)}
    else:
        keywords = {"attention_mask": (batch.ends > 0).long().to(device)}
    past = {"use_cache": False} if is_bridge(model) else {}
    if batch.past is not None:
        past = {"use_cache": True, "past_key_values": batch.past}
    with ExitStack() as stack:
        if is_bridge(model) and stop == model.cfg.n_layers:  # an older one would give its logits
            stack.enter_context(model.blocks[-1].register_forward_hook(_stop))
        output = model(batch.tokens.to(device), stop_at_layer=stop, **keywords, **past)
    return rearrange(output, "batch pos width -> (batch pos) width")


def _stop(block: Any, args: Any, output: Any) -> None:
    from transformer_lens.model_bridge.exceptions import StopAtLayerException

    raise StopAtLayerException(output if isinstance(output, Tensor) else output[0])


class _Past(DynamicCache):
    """Keeps the first keys and values that each layer gives it, and puts them before later ones."""

    def __init__(self) -> None:
        super().__init__()
        self.kept: dict[int, tuple[Tensor, Tensor]] = {}

    def update(
        self, keys: Tensor, values: Tensor, layer_idx: int, *args: Any, **keywords: Any
    ) -> tuple[Tensor, ...]:
        if layer_idx not in self.kept:
            return self.kept.setdefault(layer_idx, (keys, values))
        pairs = zip(self.kept[layer_idx], (keys, values), strict=True)
        return tuple(torch.cat([old.expand(len(new), -1, -1, -1), new], 2) for old, new in pairs)


def run_prefix(model: Model, prefix: Ids) -> Any:
    """The `past` for batches that continue `prefix`."""
    (batch,) = pack([prefix], len(prefix), len(prefix))
    batch = replace(batch, past=_Past())
    with fast_kernels(model):
        run(model, batch, stop=model.cfg.n_layers)
    return batch.past


def scored_tokens(model: Model, batch: Batch, spans: Sequence[Span]) -> Int[Tensor, "3 read"]:
    """For each token to score: its span's place in the batch, the slot before it, and its id."""
    reads = [
        (row, path[at - 1], spans[number].ids[at])
        for row, (number, path) in enumerate(batch.paths.items())
        for at in range(spans[number].first, len(spans[number].ids))
    ]
    return torch.tensor(reads, device=device_of(model)).T


def token_log_probs(model: Model, batch: Batch, spans: Sequence[Span]) -> list[Tensor]:
    """For each span in the batch, the log-probability of each of its scored tokens."""
    _, slots, tokens = scored_tokens(model, batch, spans)
    values = _read(model, batch, slots, tokens[:, None])[:, 0].cpu()
    return list(values.split([spans[number].size for number in batch.paths]))


def summed_log_probs(model: Model, batch: Batch, spans: Sequence[Span]) -> Float[Tensor, " span"]:
    return torch.stack([x.double().sum() for x in token_log_probs(model, batch, spans)]).float()


def next_log_probs(
    model: Model, batch: Batch, spans: Sequence[Span], tokens: Sequence[int], among: bool = False
) -> Float[Tensor, "span token"]:
    """The log-probability of each of `tokens` in place of each span's first scored token.

    With `among`, it is their share among themselves, for which no other logit is needed.
    """
    slots = [path[spans[number].first - 1] for number, path in batch.paths.items()]
    places, wanted = (torch.tensor(x, device=device_of(model)) for x in (slots, [tokens]))
    values = _read(model, batch, places, wanted, normalised=not among).cpu()
    return values.log_softmax(-1) if among else values


def predictions(
    model: Model, batch: Batch, slots: Int[Tensor, " read"]
) -> Float[Tensor, "read d_vocab"]:
    """The log-probability of every token after each of `slots`. Gradients flow through it."""
    if not batch.packed:
        return run(model, batch)[slots].float().log_softmax(-1)
    weight, bias, cap = unembedding(model)
    with fast_kernels(model):
        normed = model.ln_final(run(model, batch, stop=model.cfg.n_layers)[slots][None])[0]
    return _capped(linear(normed, weight, bias), cap).log_softmax(-1)


def _read(
    model: Model,
    batch: Batch,
    slots: Int[Tensor, " read"],
    tokens: Int[Tensor, "#read token"],
    normalised: bool = True,
) -> Float[Tensor, "read token"]:
    """log p(tokens[i]) after slots[i]. Unless `normalised`, each row may be off by a constant."""
    needed, which = slots.unique(return_inverse=True)
    if not batch.packed:
        return predictions(model, batch, needed)[which[:, None], tokens]
    weight, bias, cap = unembedding(model)
    with fast_kernels(model):
        normed = model.ln_final(run(model, batch, stop=model.cfg.n_layers)[needed][None])[0]
    chosen = einsum(normed[which].float(), weight[tokens].float(), "read d, read t d -> read t")
    logits = _capped(chosen + bias[tokens], cap)
    return logits - _log_normaliser(model, normed)[which, None] if normalised else logits


def _log_normaliser(model: Model, normed: Float[Tensor, "slot d_model"]) -> Float[Tensor, " slot"]:
    """The logsumexp of each slot's logits, without ever holding the whole table of them."""
    weight, bias, cap = unembedding(model)
    partial_sums, has_bias = [], bool(bias.any())
    for w, b in zip(weight.split(VOCABULARY_CHUNK), bias.split(VOCABULARY_CHUNK), strict=True):
        logits = _capped(linear(normed, w, b if has_bias else None), cap)
        # logsumexp, in place: allocating its temporaries took a tenth of the whole pass.
        top = logits.amax(-1, keepdim=True)
        partial_sums.append(logits.sub_(top).exp_().sum(-1).log_() + top[:, 0])
    return torch.stack(partial_sums).logsumexp(0)


def _capped(logits: Tensor, cap: float | None) -> Tensor:
    return logits.float() if cap is None else cap * torch.tanh(logits.float() / cap)


def can_pack(model: Model, longest: int, after_prefix: bool = False) -> bool:
    """Whether the packed path is exact for this model, on sequences up to `longest` tokens."""
    # A HookedTransformer takes no 4-D mask, and such a mask would override a sliding window.
    if not is_bridge(model) or longest > attention_reach(model):
        return False
    known = _packs.setdefault(model, {})
    if after_prefix not in known:
        known[after_prefix] = _paths_agree(model, (3, 4) if after_prefix else ())
        if not known[after_prefix] and not after_prefix:
            log.info("Packed and padded scores differ on this model, so it is scored padded.")
    return known[after_prefix]


def _paths_agree(model: Model, prefix: Ids) -> bool:
    """Score a small tree both ways. ALiBi, scaled logits and recurrent layers fail here."""
    tails = [(5, 6, 7, 8, 9), (5, 6, 10, 11), (5, 12, 13), (14, 15)]
    spans = [Span(prefix + ids, len(prefix) + 1) for ids in tails]
    (plain,), (packed,) = pad([span.ids for span in spans], 64), pack(tails, 64, 64)
    with evaluating(model):
        expected = summed_log_probs(model, plain, spans)
        try:
            if prefix:
                packed = replace(packed.after(prefix), past=run_prefix(model, prefix))
            got = summed_log_probs(model, packed, spans)
        except Exception:  # an architecture may refuse the mask or the positions in any way
            return False
    tolerance = max(1e-5, 2 * torch.finfo(next(model.parameters()).dtype).eps)
    return torch.allclose(got, expected, rtol=tolerance, atol=tolerance)
