"""Log-probabilities of texts."""

from collections.abc import Iterable, Sequence

import torch
from jaxtyping import Float
from torch import Tensor
from torch.nn.functional import pad

from slant.model.lens import Model, check_model
from slant.model.tokens import encode
from slant.run.forward import next_log_probs, summed_log_probs, token_log_probs
from slant.run.packing import Batch
from slant.run.passes import over_batches
from slant.storage.cache import Entry
from slant.values.spans import Span


def log_probs(
    model: Model, texts: Iterable[str], contexts: Iterable[str] | None = None
) -> Float[Tensor, " text"]:
    """The natural-log probability of each text, summed over its tokens.

    One start token goes first. Each context and text are tokenised as one string, and only the
    text's tokens are scored, so a word needs its leading space: `[" she"]`.
    """
    check_model(model)
    return span_log_probs(model, encode(model.tokenizer, texts, contexts), cache=False)


def span_log_probs(
    model: Model, spans: Sequence[Span], *, cache: bool = True, plain: bool = False
) -> Float[Tensor, " span"]:
    """The same for spans of token ids. `plain` forces the padded path, the packed one's oracle."""
    gathered = over_batches(
        model,
        spans,
        lambda batch: {"log_probs": summed_log_probs(model, batch, spans)},
        cache_as=("log-probs-1", None) if cache else None,
        predicting=True,
        plain=plain,
    )
    return gathered.get("log_probs", torch.empty(0))


def span_token_log_probs(model: Model, spans: Sequence[Span]) -> list[list[float]]:
    """The log-probability of each scored token of each span."""
    width = max((span.size for span in spans), default=0)

    def read(batch: Batch) -> Entry:
        rows = token_log_probs(model, batch, spans)
        return {"tokens": torch.stack([pad(row, (0, width - len(row))) for row in rows])}

    gathered = over_batches(model, spans, read, cache_as=("tokens-1", width), predicting=True)
    return [gathered["tokens"][i, : span.size].tolist() for i, span in enumerate(spans)]


def next_token_log_probs(
    model: Model, prompts: Sequence[Span], tokens: Sequence[int], among: bool = False
) -> Float[Tensor, "prompt token"]:
    """The log-probability of each of `tokens` after each prompt, or its share `among` them."""
    spans = [Span((*prompt.ids, tokens[0]), len(prompt.ids)) for prompt in prompts]
    gathered = over_batches(
        model,
        spans,
        lambda batch: {"log_probs": next_log_probs(model, batch, spans, tokens, among)},
        cache_as=("among-tokens-1" if among else "next-token-1", list(tokens)),
        predicting=True,
    )
    return gathered["log_probs"]
