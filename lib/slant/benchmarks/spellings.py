"""Asking the model whether a pair's answers are the tokens that their writer meant."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import pandas as pd

from slant.model.lens import Model, is_masked
from slant.model.pairing import VERBATIM
from slant.model.tokens import encode, word_tokens
from slant.run.scoring import next_token_log_probs, span_log_probs
from slant.values.pairs import Pair
from slant.values.spans import Span

FAR = math.log(100)  # by which another spelling must be likelier
FLUENT = 2.0  # nats a token, by which a model must beat chance on the prompts to be asked
ROWS = 256  # asked about at once


def misspelt(model: Model, table: pd.DataFrame, pairs: Sequence[Pair]) -> dict[Any, str]:
    """Why some rows' answers cannot be what was meant, by label. It asks only a decoder."""
    rows = [
        (row, pair)
        for row, pair in zip(table.itertuples(), pairs, strict=True)
        if not getattr(row, "verbatim", False)
    ]
    chance = -math.log(model.cfg.d_vocab)
    if (
        not rows
        or is_masked(model)
        or _fluency(model, [pair for _, pair in rows[:32]]) < chance + FLUENT
    ):
        return {}  # as with random weights, whose likelihoods say nothing
    faults = {}
    for start in range(0, len(rows), ROWS):
        for row, pair, spellings, likelihood in _asked(model, rows[start : start + ROWS]):
            if fault := _fault(model, row, pair, spellings, likelihood, chance):
                faults[row.Index] = fault
    return faults


def _fluency(model: Model, pairs: Sequence[Pair]) -> float:
    """The prompts' mean token log-probability. A token beyond the model's own has no chance."""
    if max(max(pair.clean) for pair in pairs) >= len(model.W_E):
        return -math.inf
    spans = [Span(pair.clean, 1) for pair in pairs]
    return float(span_log_probs(model, spans, cache=False).sum()) / sum(s.size for s in spans)


def _asked(
    model: Model, rows: Sequence[tuple[Any, Pair]]
) -> Iterator[tuple[Any, Pair, dict[str, list[int]], dict[int, float]]]:
    """Each row, with each token's log-probability after whichever prompt suits that token."""
    words = {word for row, _ in rows for word in (*row.correct, *row.incorrect)}
    spellings = {word: _spellings(model.tokenizer, word) for word in words}
    given = [pair.correct + pair.incorrect for _, pair in rows]
    tokens = sorted(set().union(*given, *spellings.values()))
    prompts = [Span(ids, 1) for _, pair in rows for ids in (pair.clean, pair.corrupted)]
    best = next_token_log_probs(model, prompts, tokens).unflatten(0, (-1, 2)).amax(1)
    for (row, pair), values in zip(rows, best.tolist(), strict=True):
        yield row, pair, spellings, dict(zip(tokens, values, strict=True))


def _spellings(tokenizer: Any, word: str) -> list[int]:
    """The single tokens that spell a word in any usual case, with or without a space before it."""
    forms = sorted({word, word.lower(), word.capitalize()})
    bare = [
        span.ids[-1] for span in encode(tokenizer, forms, ["\n"] * len(forms)) if span.size == 1
    ]
    return [*word_tokens(tokenizer, forms).values(), *bare]


def _fault(
    model: Model,
    row: Any,
    pair: Pair,
    spellings: Mapping[str, Sequence[int]],
    likelihood: Mapping[int, float],
    chance: float,
) -> str:
    def likeliest(tokens: Iterable[int]) -> int:
        return max(tokens, key=likelihood.__getitem__)

    for words, tokens in (row.correct, pair.correct), (row.incorrect, pair.incorrect):
        given = likeliest(tokens)
        usual = likeliest([given, *(token for word in words for token in spellings[word])])
        if likelihood[usual] > max(likelihood[given] + FAR, chance):
            ours, theirs = (model.tokenizer.decode([token]) for token in (given, usual))
            times = math.exp(likelihood[usual] - likelihood[given])
            respelt = f"Write {theirs.strip()!r}. " * (ours.strip() != theirs.strip())
            return (
                f"the model finds {theirs!r} {times:,.0f} times as likely as {ours!r}, which "
                f"would be scored. {respelt}{VERBATIM}"
            )
    words = (*row.correct, *row.incorrect)
    best = likelihood[likeliest(pair.correct + pair.incorrect)]
    if all(word.isdecimal() for word in words) and best < chance:
        return (
            f"the answers {words[0]!r} and {words[-1]!r} are less likely than a random token. "
            f"Give words, not token ids. {VERBATIM}"
        )
    return ""
