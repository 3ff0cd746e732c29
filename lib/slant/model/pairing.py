"""From a table of prompts and answers to `Pairs` in a model's tokens."""

import logging
import re
import unicodedata
from collections.abc import Callable, Iterable, Mapping, Sequence
from difflib import SequenceMatcher
from itertools import permutations
from typing import Any

import pandas as pd

from slant.errors import SlantError
from slant.model import masking
from slant.model.lens import check_model, is_masked
from slant.model.tokens import encode
from slant.values.folds import FOLDS
from slant.values.pairs import COLUMNS, MIN_CLUSTERS, Pair, Pairs
from slant.values.spans import Ids

ROWS_NAMED = 20  # in one message
MAX_ANSWER = 16  # tokens
VERBATIM = (
    "To score answers exactly as written, with no space added, put yes in a column 'verbatim'."
)

log = logging.getLogger(__name__)


def as_pairs(
    model: Any,
    table: pd.DataFrame,
    name: str = "the table",
    skip_unusable: bool = False,
    doubts: Callable[[pd.DataFrame, list[Pair]], Mapping[Any, str]] | None = None,
    aligned: bool = True,
) -> Pairs:
    """Tokenise and check `COLUMNS`. An answer is a word, or a list of words that all count.

    `doubts` may find fault with the rows that pass. If it does with most, it is a fault of
    the whole table, and no row is used. Only `aligned` pairs, of equal length, can be patched.
    """
    table = table.assign(**{c: _answers(table, c) for c in COLUMNS[2:]})
    found = _tokenised(model, table, aligned)
    rows = {label: pair for label, pair in found.items() if isinstance(pair, Pair)}
    doubted = doubts(table.loc[list(rows)], list(rows.values())) if doubts else {}
    rows = {label: pair for label, pair in rows.items() if label not in doubted}
    faults = {label: why for label, why in {**found, **doubted}.items() if isinstance(why, str)}
    if faults:
        report = _report(faults, len(table), name)
        if not (skip_unusable and len(rows) > len(doubted)):
            raise SlantError(report)
        log.warning("%s\nThe other %d are used.", report, len(rows))
    table = table.loc[list(rows)]
    given = table.get("cluster")
    clusters = _clusters(model, list(rows.values())) if given is None else given.astype(str)
    table = table.assign(cluster=clusters)
    return Pairs(list(rows.values()), table, pd.factorize(table["cluster"])[0] % FOLDS, faults)


def check_pairs(model: Any, pairs: Any) -> None:
    check_model(model)
    if not isinstance(pairs, Pairs):
        raise SlantError(
            f"A {type(pairs).__name__} was given for pairs. Get them from slant.load_pairs."
        )
    sample = pairs[:20]
    if list(_tokenised(model, sample.table).values()) != list(sample.rows):
        raise SlantError("These pairs are in another model's tokens. Load them for this one.")


def _answers(table: pd.DataFrame, column: str) -> list[tuple[str, ...]]:
    verbatim = table.get("verbatim", [False] * len(table))
    listed = ([cell] if isinstance(cell, str) else cell for cell in table[column])
    return [
        tuple(word if exact else word.strip() for word in words)
        for words, exact in zip(listed, verbatim, strict=True)
    ]


def _tokenised(model: Any, table: pd.DataFrame, aligned: bool = True) -> dict[Any, Pair | str]:
    """Each row's pair, or what is wrong with it."""
    words = {word for answers in [*table["correct"], *table["incorrect"]] for word in answers}
    wanted = sorted(word for word in words if word.strip())
    spans = encode(model.tokenizer, [f" {word}" for word in wanted], ["the"] * len(wanted))
    spaced = {word: span.ids[span.first :] for word, span in zip(wanted, spans, strict=True)}
    found: dict[Any, Pair | str] = {}
    for row in table.itertuples():
        try:
            found[row.Index] = _pair(model, row, spaced, aligned)
        except SlantError as fault:
            found[row.Index] = str(fault)
    return found


def _pair(model: Any, row: Any, spaced: Mapping[str, Ids], aligned: bool) -> Pair:
    """`spaced` has each answer's tokens after a space."""
    prompts, words = (row.clean, row.corrupted), (*row.correct, *row.incorrect)
    _check_room(model, len(row.clean.split()) + 1)  # a word is a token at least, and quick to count
    # Some tokenizers keep a space apart from the digit that follows it.
    apart = row.clean.endswith(" ") and any(len(spaced.get(word, ())) != 1 for word in words)
    if not (verbatim := getattr(row, "verbatim", False)):
        masking.check_fillable(model, row.clean)
    blank = 0
    if is_masked(model):
        (clean, corrupted), tokens, blank = _in_blanks(model.tokenizer, row, spaced, aligned)
    elif verbatim or apart or row.clean.rstrip(" ")[-1:].isspace():
        (clean, tokens), (corrupted, _) = (_joined(model.tokenizer, p, words) for p in prompts)
    else:
        spans = encode(model.tokenizer, [prompt.rstrip() for prompt in prompts])
        (clean, corrupted), tokens = (span.ids for span in spans), _spaced(row.clean, words, spaced)
    if aligned and len(clean) != len(corrupted):
        raise SlantError(
            f"the prompts are of unequal length, {len(clean) - 1} and {len(corrupted) - 1} tokens "
            f"({_difference(model.tokenizer, clean, corrupted)}). Use words with as many tokens."
        )
    if clean == corrupted:
        raise SlantError("the clean and corrupted prompts are identical. Change a word in one.")
    for word, ids in zip(words, tokens, strict=True):
        if len(ids) > MAX_ANSWER or model.tokenizer.unk_token_id in ids:
            raise SlantError(
                f"the answer {word[:40]!r} has over {MAX_ANSWER} tokens, or an unknown one. "
                "Choose another."
            )
    count = len(row.correct)
    if set(tokens[:count]) & set(tokens[count:]):
        raise SlantError("the same answer is both correct and incorrect. Change one.")
    for (word, ids), (longer, more) in permutations(zip(words, tokens, strict=True), 2):
        if len(more) > len(ids) and more[: len(ids)] == ids:
            raise SlantError(
                f"the answer {word!r} is the start of {longer!r}, and so at least as likely after "
                "any prompt. Change one."
            )
    firsts, rests = tuple(ids[0] for ids in tokens), tuple(ids[1:] for ids in tokens)
    pair = Pair(
        clean, corrupted, firsts[:count], firsts[count:], rests if any(rests) else (), blank
    )
    _check_room(model, pair.length)
    return pair


def _in_blanks(
    tokenizer: Any, row: Any, spaced: Mapping[str, Ids], aligned: bool
) -> tuple[list[Ids], list[Ids], int]:
    """A masked model's two rows, the answers' tokens, and where those go."""
    words = texts = [*row.correct, *row.incorrect]
    if not getattr(row, "verbatim", False):
        _spaced("", words, spaced)
        texts = [" " * (not row.clean[-1:].isspace()) + word for word in words]
    sides = [
        masking.answered(tokenizer, texts, [x] * len(texts)) for x in (row.clean, row.corrupted)
    ]
    if any(span.context != side[0].context for side in sides for span in side):
        raise SlantError("an answer does not start a token of its own. Choose one that does.")
    rows, blank = [masking.row(tokenizer, side[0]) for side in sides], sides[0][0].first
    if aligned and len(rows[0]) == len(rows[1]) and blank != sides[1][0].first:
        raise SlantError("the two blanks are not at the same token. Reword a prompt.")
    return rows, [span.ids[blank:] for span in sides[0]], blank


def _check_room(model: Any, tokens: int) -> None:
    if tokens > model.cfg.n_ctx:
        raise SlantError(
            f"the prompts have at least {tokens} tokens, and the model reads {model.cfg.n_ctx}. "
            "Shorten them."
        )


def _spaced(prompt: str, words: Sequence[str], spaced: Mapping[str, Ids]) -> list[Ids]:
    """The tokens of answers that follow a prompt and a space."""
    if re.search(r"\s[\"'“‘(\[]$", prompt.rstrip()[-2:]):
        raise SlantError(
            f"the prompt ends in an opening quote or bracket, and a space would follow. {VERBATIM}"
        )
    for word in words:
        if not re.search(r"\w", word):
            raise SlantError(
                f"the answer {word[:40]!r} would be scored after a space. Choose a word. {VERBATIM}"
            )
        if len(spaced[word]) > 1 and not _is_words(word):
            raise SlantError(
                f"the answer {word[:40]!r} is neither words nor a single token after a space. Give "
                f"words{', not token ids' * word.isdecimal()}. {VERBATIM}"
            )
    return [spaced[word] for word in words]


def _is_words(text: str) -> bool:
    """In any script. A list, a numeral or a token's own spelling, such as "Ġshe", is none."""
    letters = re.sub(r"(?<=\S)[-'\u2019 ](?=\S)", "", text)
    return all(unicodedata.category(x)[0] in "LM" for x in letters) and text[0] != "Ġ"


def _joined(tokenizer: Any, prompt: str, words: Sequence[str]) -> tuple[Ids, list[Ids]]:
    """The tokens of a prompt, and of answers that follow it with nothing between."""
    spans = encode(tokenizer, words, [prompt] * len(words))
    # The tokens of a prompt's last white space depend on what comes next.
    own = spans[0].context if prompt[-1].isspace() else encode(tokenizer, [prompt])[0].ids
    for word, span in zip(words, spans, strict=True):
        if span.context != own:
            raise SlantError(
                f"the answer {word[:40]!r} does not start a token of its own after "
                f"{prompt[-12:]!r}. Choose one that does."
            )
    return own, [span.ids[span.first :] for span in spans]


def _difference(tokenizer: Any, clean: Ids, corrupted: Ids) -> str:
    """The tokens in which two prompts differ, in their order."""
    first, second = _pieces(tokenizer, clean), _pieces(tokenizer, corrupted)
    steps = SequenceMatcher(None, first, second, autojunk=False).get_opcodes()
    changes = [step[1:] for step in steps if step[0] != "equal"]
    sides = (
        [piece for start, stop, _, _ in changes for piece in first[start:stop]],
        [piece for _, _, start, stop in changes for piece in second[start:stop]],
    )
    return " against ".join(f"[{', '.join(side[:8])}{', …' * (len(side) > 8)}]" for side in sides)


def _pieces(tokenizer: Any, ids: Ids) -> list[str]:
    """Each token's text, quoted. The tokens of one character's bytes are shown together."""
    pieces, pending = [], []
    for token in ids:
        pending.append(token)
        if not (text := tokenizer.decode(pending)).endswith("\ufffd"):
            pieces.append(repr(text) + f" ({len(pending)} tokens)" * (len(pending) > 1))
            pending = []
    return pieces


def _report(faults: Mapping[Any, str], total: int, name: str) -> str:
    lines = [
        f"  Row {label}: {fault.removesuffix(f' {VERBATIM}')}" for label, fault in faults.items()
    ]
    hint = [VERBATIM] * any(fault.endswith(VERBATIM) for fault in faults.values())
    more = [f"  And {len(lines) - ROWS_NAMED:,} more."] if len(lines) > ROWS_NAMED else []
    opening = f"{len(faults):,} of the {total:,} pairs in {name} cannot be used."
    return "\n".join([opening, *lines[:ROWS_NAMED], *more, *hint])


def _clusters(model: Any, rows: Sequence[Pair]) -> list[str]:
    """Pairs that swap the same words belong together, whichever way round.

    With too few such swaps to hold some out, only a pair and its mirror image do.
    """

    def label(sides: Iterable[Sequence[int]]) -> str:
        return "/".join(sorted(model.tokenizer.decode(list(ids)).strip() for ids in sides))

    def swapped(clean: Ids, corrupted: Ids) -> Iterable[Sequence[int]]:
        if len(clean) == len(corrupted):
            return zip(
                *(x for x in zip(clean, corrupted, strict=True) if x[0] != x[1]), strict=True
            )
        return [x for x in clean if x not in corrupted], [x for x in corrupted if x not in clean]

    swaps = [label(swapped(row.clean, row.corrupted)).casefold() for row in rows]
    if len(set(swaps)) >= MIN_CLUSTERS:
        return swaps
    return [label([row.clean[1:], row.corrupted[1:]]) for row in rows]
