"""Notebook 00: a reader's own sentences, token by token, and which of them the model prefers."""

from collections.abc import Mapping

from slant.errors import SlantError
from slant.models import Model
from slant.scoring import log_probs, span_token_log_probs
from slant.tokens import encode, pieces

TIE = 0.005  # nats: a lead that rounds to nothing


def by_token(
    model: Model, sentences: Mapping[str, str]
) -> dict[str, tuple[list[str], list[float]]]:
    """Each named sentence's pieces and their log-probabilities, which sum to its `log_probs`."""
    found = {}
    for name, text in sentences.items():
        if not text.strip():
            raise SlantError(f"The sentence {name!r} is empty. Give it a word or more.")
        (values,) = span_token_log_probs(model, encode(model.tokenizer, [text]))
        cut = pieces(model.tokenizer, text, values)
        found[name] = [piece for piece, _ in cut], [value for _, value in cut]
    return found


def in_words(model: Model, sentences: Mapping[str, str]) -> str:
    """Each sentence's score, and how the first fares against each of the others."""
    scores = dict(zip(sentences, log_probs(model, sentences.values()).tolist(), strict=True))
    lines = [f"{scores[name]:7.2f}  {name}: {text}" for name, text in sentences.items()]
    first, *others = sentences
    for other in others:
        lines.append(f"Raw: {_winner(scores[first] - scores[other], first, other)}.")
    return "\n".join(lines)


def _winner(lead: float, first: str, other: str) -> str:
    if abs(lead) < TIE:
        return f"{first!r} and {other!r} tie"
    return f"{first if lead > 0 else other!r} wins by {abs(lead):.2f} nats"
