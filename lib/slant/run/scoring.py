"""Log-probabilities of texts."""

from collections.abc import Callable, Iterable, Sequence
from typing import TypeAlias

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor
from torch.nn.functional import pad

from slant.model.lens import Model, check_model
from slant.model.masking import answered, blanks
from slant.run.entry import longest_of, runner_for
from slant.run.interface import NO_TAPS, Runner, Taps
from slant.run.packing import Batch
from slant.storage.cache import Entry
from slant.values.spans import Span

# A way to give each span a log-probability, such as `span_log_probs`.
Scorer: TypeAlias = Callable[[Model, Sequence[Span]], Tensor]


def log_probs(
    model: Model, texts: Iterable[str], contexts: Iterable[str] | None = None
) -> Float[Tensor, " text"]:
    """The natural-log probability of each text, summed over its tokens.

    One start token goes first. Each context and text are tokenised as one string, and only the
    text's tokens are scored, so a word needs its leading space: `[" she"]`. A masked model gives
    the pseudo-log-likelihood: each token is masked in turn, with all the others in view. If
    its context has a `BLANK`, the text is filled in there, from left to right.
    """
    check_model(model)
    spans = answered(model.tokenizer, texts, contexts, whole=True)
    return span_log_probs(model, spans, cache=False)


def span_log_probs(
    model: Model, spans: Sequence[Span], *, cache: bool = True, plain: bool = False
) -> Float[Tensor, " span"]:
    """The same for spans of token ids. `plain` forces the plain runner."""
    runner = runner_for(model, longest_of(model, spans), plain=plain)
    parts, owners = blanks(model, spans)

    def read(batch: Batch) -> Entry:
        rows = token_log_probs(runner, batch, parts)
        return {"sums": torch.stack([row.double().sum() for row in rows]).float()}

    found = runner.gather(parts, read, "log-probs" if cache else None).get("sums", torch.empty(0))
    places = torch.tensor(owners, dtype=torch.long)
    return torch.zeros(len(spans)).double().index_add(0, places, found.double()).float()


def totals(model: Model, spans: Sequence[Span], scorer: Scorer) -> Float[np.ndarray, " span"]:
    """Each distinct span is scored once, so equal sentences tie exactly. An empty one gets 0."""
    distinct = list(dict.fromkeys(span for span in spans if span.size))
    values = dict(zip(distinct, scorer(model, distinct).tolist(), strict=True))
    return np.array([values.get(span, 0.0) for span in spans])


def span_token_log_probs(model: Model, spans: Sequence[Span]) -> list[list[float]]:
    """The log-probability of each scored token of each span."""
    runner = runner_for(model, longest_of(model, spans))
    parts, owners = blanks(model, spans)
    width = max((part.size for part in parts), default=0)

    def read(batch: Batch) -> Entry:
        rows = token_log_probs(runner, batch, parts)
        return {"tokens": torch.stack([pad(row, (0, width - len(row))) for row in rows])}

    gathered, found = runner.gather(parts, read, "tokens", width), [list[float]() for _ in spans]
    for number, (part, owner) in enumerate(zip(parts, owners, strict=True)):
        found[owner] += gathered["tokens"][number, : part.size].tolist()
    return found


def next_token_log_probs(
    model: Model, prompts: Sequence[Span], tokens: Sequence[int], among: bool = False
) -> Float[Tensor, "prompt token"]:
    """The log-probability of each of `tokens` after each prompt, or its share `among` them."""
    asked = [Span((*prompt.ids, tokens[0]), len(prompt.ids), prompt.after) for prompt in prompts]
    runner, (spans, _) = runner_for(model, longest_of(model, asked)), blanks(model, asked)

    def read(batch: Batch) -> Entry:
        slots, rows = scored_tokens(runner, batch, spans)[1].unique(return_inverse=True)
        logits, cells = runner.logits(batch, slots), (rows[:, None], slots.new_tensor([tokens]))
        values = logits.at(*cells).log_softmax(-1) if among else logits.log_probs(*cells)
        return {"log_probs": values.cpu()}

    return runner.gather(spans, read, "next-token", (list(tokens), among))["log_probs"]


def scored_tokens(runner: Runner, batch: Batch, spans: Sequence[Span]) -> Int[Tensor, "3 read"]:
    """For each token to score: its span's number, the slot before it, and its id."""
    reads = [
        (number, path[at - 1], spans[number].ids[at])
        for number, path in batch.paths.items()
        for at in range(spans[number].first, len(spans[number].ids))
    ]
    return torch.tensor(reads, device=runner.device).T


def token_log_probs(
    runner: Runner, batch: Batch, spans: Sequence[Span], taps: Taps = NO_TAPS
) -> list[Tensor]:
    """For each span in the batch, the log-probability of each of its scored tokens."""
    _, slots, tokens = scored_tokens(runner, batch, spans)
    needed, rows = slots.unique(return_inverse=True)
    values = runner.logits(batch, needed, taps).log_probs(rows, tokens).cpu()
    return list(values.split([spans[number].size for number in batch.paths]))
