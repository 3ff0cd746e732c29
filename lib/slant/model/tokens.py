"""From text to token ids, with exactly the special tokens that were asked for."""

from collections.abc import Iterable, Sequence
from typing import Any

from slant.errors import SlantError
from slant.values.spans import Ids, Span


def has_masks(tokenizer: Any) -> bool:
    """Whether it is a masked model's, which sets a text between two tokens of its own."""
    return None not in (tokenizer.cls_token_id, tokenizer.sep_token_id, tokenizer.mask_token_id)


def start_token(tokenizer: Any) -> int:
    """The token that goes before a text: a masked model's CLS, or the BOS, else the EOS."""
    if has_masks(tokenizer):
        return int(tokenizer.cls_token_id)
    for token in (tokenizer.bos_token_id, tokenizer.eos_token_id):
        if token is not None:
            return int(token)
    raise SlantError("The tokenizer has no BOS or EOS token. Set model.tokenizer.bos_token.")


def encode(
    tokenizer: Any,
    texts: Iterable[str],
    contexts: Iterable[str] | None = None,
    *,
    start: bool = True,
    whole: bool = False,
) -> list[Span]:
    """Tokenise each context and text as one string, after one start token unless `start` is off.

    A token that straddles the join belongs to the text. Nothing follows a `whole` text.
    """
    texts, contexts = as_strings(texts, contexts)
    if not texts:
        return []
    encoded = _tokenised(tokenizer, [a + b for a, b in zip(contexts, texts, strict=True)])
    lead = [start_token(tokenizer)] if start else []
    spans = []
    for i, (ids, offsets) in enumerate(zip(encoded.input_ids, encoded.offset_mapping, strict=True)):
        size = sum(end > len(contexts[i]) for _, end in offsets)
        if lead and ids[:1] == lead:  # the user wrote the start token out
            ids, size = ids[1:], min(size, len(ids) - 1)
        if not size:
            raise SlantError(f"The text at index {i} is empty. Remove it, or give it some words.")
        span = Span((*lead, *ids), len(lead) + len(ids) - size)
        spans.append(span._replace(after=(), apart=size) if whole else span)
    return spans


def ids_of(tokenizer: Any, text: str) -> Ids:
    """With no start token. An empty text has none at all."""
    return tuple(_tokenised(tokenizer, text).input_ids)


def _tokenised(tokenizer: Any, texts: str | list[str]) -> Any:
    """TransformerLens's tokenizers would add a start token. A "[MASK]" in a text stays text."""
    return tokenizer(
        texts,
        add_special_tokens=False,
        split_special_tokens=has_masks(tokenizer),
        return_offsets_mapping=True,
        verbose=False,
    )


def as_strings(texts: Any, contexts: Any) -> tuple[list[str], list[str]]:
    """A user's texts, and a context for each."""
    texts = _strings(texts, "texts")
    contexts = [""] * len(texts) if contexts is None else _strings(contexts, "contexts")
    if len(contexts) != len(texts):
        raise SlantError(
            f"There are {len(texts)} texts and {len(contexts)} contexts. Give one for each text."
        )
    return texts, contexts


def _strings(values: Any, name: str) -> list[str]:
    if isinstance(values, str):
        raise SlantError(f"The {name} are one string. Put it in a list: [{values[:30]!r}].")
    strings = list(values)
    for i, value in enumerate(strings):
        if not isinstance(value, str):
            raise SlantError(f"`{name}` has {value!r} at index {i}. Every entry must be a string.")
    return strings


def word_tokens(tokenizer: Any, words: Iterable[str]) -> dict[str, int]:
    """The token of each word that is a single one, when it follows another word and a space."""
    wanted = sorted({word for word in words if word.strip()})
    spans = encode(tokenizer, [f" {word}" for word in wanted], ["the"] * len(wanted))
    return {
        word: span.ids[-1]
        for word, span in zip(wanted, spans, strict=True)
        if span.size == 1 and span.ids[-1] != tokenizer.unk_token_id
    }


def pieces(
    tokenizer: Any, text: str, values: Sequence[float], context: str = ""
) -> list[tuple[str, float]]:
    """`text` cut at its tokens' ends, each piece with its token's value from `values`.

    The pieces are whole characters, as typed. A byte-level tokenizer may spend several tokens on
    one character, such as a curly apostrophe: their values are summed.
    """
    encoded = _tokenised(tokenizer, context + text)
    ends = [end - len(context) for _, end in encoded.offset_mapping[-len(values) : -1]]
    found: list[tuple[str, float]] = []
    for start, end, value in zip([0, *ends], [*ends, len(text)], values, strict=True):
        if end > start or not found:
            found.append((text[start:end], value))
        else:
            found[-1] = found[-1][0], found[-1][1] + value
    return found
