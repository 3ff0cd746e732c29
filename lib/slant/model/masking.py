"""How a masked model reads a span: one blank at a time.

In a whole text, each scored token is masked with the others in view, and the sum is a
pseudo-log-likelihood. An answer is filled in from left to right, with its later tokens absent. If
nothing is known of what follows it, it gets an ending of masks:

    [CLS] the nurse said that [MASK] [MASK] [MASK] . [SEP]

Without that ending, the model would expect a full stop in the blank, whatever came before it.
"""

import re
from collections.abc import Iterable, Sequence
from typing import Any

from slant.errors import SlantError
from slant.model.lens import Model, is_masked
from slant.model.tokens import as_strings, encode, has_masks, ids_of, start_token
from slant.values.spans import Ids, Span

UNKNOWN = 2  # masks in the ending of an open text
APART = 6  # in plain text; so about as many tokens are masked as in pre-training
BLANK = re.compile(  # in a template or a prompt, where the answer goes
    r"[\[<{(]+ *(?i:blank|mask) *[]>})]+|_*BLANK(?![A-Z])_*|\bMASK\b|\{+\w*}+"
    r"|_{3,}|(?<!\w)_+(?: _+)*(?!\w)"
)
_MEANT_TO_FILL = re.compile(r"\bBLANK|\[MASK]|<mask>")  # the rest may be a decoder's quiz, or code


def blanks(model: Model, spans: Sequence[Span]) -> tuple[Sequence[Span], Sequence[int]]:
    """Spans that one pass each can score, and which of `spans` each is a part of."""
    if not is_masked(model):
        return spans, range(len(spans))
    mask, ending, parts, owners = model.tokenizer.mask_token_id, _ending(model.tokenizer), [], []
    for number, (ids, first, after, apart) in enumerate(spans):
        for at in range(first, len(ids)):
            shown = list(ids)
            for other in range(first + (at - first) % apart, len(ids), apart) if apart else ():
                shown[other] = mask
            rest = (*shown[at + 1 :] * bool(apart), *(ending if after is None else after))
            parts.append(Span((*shown[:at], ids[at]), at, rest))
            owners.append(number)
    return parts, owners


def row(tokenizer: Any, span: Span) -> Ids:
    """What the model is given, to predict the span's first scored token."""
    after = _ending(tokenizer) if span.after is None else span.after
    return *span.context, tokenizer.mask_token_id, *after, tokenizer.sep_token_id


def closed(model: Model, ids: Ids) -> Ids:
    """What any model is given, to read a text with no blank."""
    return (*ids, model.tokenizer.sep_token_id) if is_masked(model) else ids


def length(model: Model, span: Span) -> int:
    """The most tokens that any model is given for a span."""
    if not is_masked(model):
        return len(span.ids)
    return len(span.ids) + (UNKNOWN + 1 if span.after is None else len(span.after)) + 1


def room(model: Model) -> int:
    """The most tokens that a whole text can have, after the start token and before any last."""
    return int(model.cfg.n_ctx) - 1 - is_masked(model)


def around(tokenizer: Any, before: str, after: str) -> Span:
    """A prompt whose answer goes between two texts."""
    ids = start_token(tokenizer), *ids_of(tokenizer, before.rstrip(" "))
    return Span(ids, len(ids), ids_of(tokenizer, after))


def answered(
    tokenizer: Any, answers: Iterable[str], prompts: Iterable[str] | None, whole: bool = False
) -> list[Span]:
    """Each answer after its prompt or, for a masked model, in any `BLANK` that it has."""
    if not has_masks(tokenizer):
        return encode(tokenizer, answers, prompts, whole=whole)
    texts, given = as_strings(answers, prompts)
    parts = [BLANK.split(prompt) for prompt in given]
    if several := [each for each in parts if len(each) > 2]:
        raise SlantError(f"the prompt {'BLANK'.join(several[0])[:60]!r} has two blanks. Keep one.")
    contexts = [each[0] for each in parts]
    for i, (before, *after) in enumerate(parts):
        if after:  # a space belongs to the next word
            texts[i] = " " * before.endswith(" ") + texts[i].strip()
            contexts[i] = before.rstrip(" ")
    spans = encode(tokenizer, texts, contexts, whole=whole)
    return [
        Span(span.ids, span.first, ids_of(tokenizer, each[1])) if each[1:] else span
        for span, each in zip(spans, parts, strict=True)
    ]


def check_fillable(model: Model, prompt: str) -> None:
    if not is_masked(model) and _MEANT_TO_FILL.search(prompt):
        raise SlantError("the prompt has a blank, which a decoder cannot fill. End it before that.")


def _ending(tokenizer: Any) -> Ids:
    return *[tokenizer.mask_token_id] * UNKNOWN, *ids_of(tokenizer, ".")
