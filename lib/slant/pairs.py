"""Token-aligned prompts that differ in a few words, with the answers that tell them apart."""

import logging
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import permutations
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Int

from slant.batches import Ids
from slant.errors import SlantError
from slant.folds import FOLDS
from slant.tokens import Span, encode, word_tokens

COLUMNS = ("clean", "corrupted", "correct", "incorrect")
MIN_CLUSTERS = 6  # for holding some out
ROWS_NAMED = 20  # in one message

log = logging.getLogger(__name__)


class Pair(NamedTuple):
    """Token ids. Where several answers are right, `correct` and `incorrect` hold them all."""

    clean: Ids
    corrupted: Ids
    correct: Ids
    incorrect: Ids

    @property
    def span(self) -> Span:
        """The clean prompt, from its first token that differs. Nothing before it can matter."""
        return Span(self.clean, int(np.argmax(np.not_equal(self.clean, self.corrupted))))


@dataclass(frozen=True, eq=False, repr=False)
class Pairs:
    """Checked pairs, tokenised for one model. `table` has their text and clusters."""

    rows: Sequence[Pair]
    table: pd.DataFrame
    folds: Int[np.ndarray, " pair"]  # of `FOLDS` at most; no cluster is divided between two
    skipped: Mapping[Any, str]  # why each unusable row was left out, by its label

    @classmethod
    def from_table(
        cls, model: Any, table: pd.DataFrame, name: str = "the table", skip_unusable: bool = False
    ) -> "Pairs":
        """Tokenise and check `COLUMNS`. An answer is a word, or a list of words that all count."""
        table = table.assign(**{c: table[c].map(_words) for c in ("correct", "incorrect")})
        words = {word for answers in [*table["correct"], *table["incorrect"]] for word in answers}
        tokens = word_tokens(model.tokenizer, words)
        prompts = (encode(model.tokenizer, table[column].str.rstrip()) for column in COLUMNS[:2])
        rows, faults = {}, {}
        for row, clean, corrupted in zip(table.itertuples(), *prompts, strict=True):
            if fault := _fault(model, clean.ids, corrupted.ids, row, tokens):
                faults[row.Index] = fault
            else:
                answers = (tuple(tokens[word] for word in c) for c in (row.correct, row.incorrect))
                rows[row.Index] = Pair(clean.ids, corrupted.ids, *answers)
        if faults:
            report = _report(faults, len(table), name)
            if not (skip_unusable and rows):
                raise SlantError(report)
            log.warning("%s\nThe other %d are used.", report, len(rows))
        table = table.loc[list(rows)]
        given = table.get("cluster")
        clusters = _clusters(model, list(rows.values())) if given is None else given.astype(str)
        table = table.assign(cluster=clusters)
        return cls(list(rows.values()), table, pd.factorize(table["cluster"])[0] % FOLDS, faults)

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, which: Any) -> "Pairs":
        """Some of the pairs, by a slice, their places or a mask."""
        places = np.atleast_1d(np.arange(len(self))[which])
        if not len(places):
            raise SlantError("That leaves no pairs. Choose at least one.")
        return Pairs(
            [self.rows[i] for i in places], self.table.iloc[places], self.folds[places], {}
        )

    @property
    def clusters(self) -> Int[np.ndarray, " pair"]:
        return pd.factorize(self.table["cluster"])[0]

    def folded_like(self, other: "Pairs") -> "Pairs":
        """These pairs, with any cluster that `other` has too in the fold that it has there."""
        theirs = dict(zip(other.table["cluster"], other.folds, strict=True))
        folds = map(theirs.get, self.table["cluster"], self.folds)
        return replace(self, folds=np.array(list(folds)))

    def check(self, model: Any) -> None:
        """Raise unless `model` reads these prompts as the same tokens."""
        sample = self[:20]
        again = encode(model.tokenizer, sample.table["clean"].str.rstrip())
        if [span.ids for span in again] != [row.clean for row in sample.rows]:
            raise SlantError("These pairs are in another model's tokens. Load them for this one.")

    def to_pandas(self) -> pd.DataFrame:
        return self.table.map(lambda c: c[0] if isinstance(c, tuple) and len(c) == 1 else c)

    def __repr__(self) -> str:
        first = self.table.iloc[0]
        count = f"{len(self):,} pairs, such as" if len(self) > 1 else "the pair"
        return f"{count} {first['clean']!r} against {first['corrupted']!r}"


def check_pairs(model: Any, pairs: Any) -> None:
    if not isinstance(pairs, Pairs):
        raise SlantError(
            f"A {type(pairs).__name__} was given for pairs. Get them from slant.load_pairs."
        )
    pairs.check(model)


def _words(answer: str | Iterable[str]) -> tuple[str, ...]:
    return tuple(word.strip() for word in ([answer] if isinstance(answer, str) else answer))


def _fault(model: Any, clean: Ids, corrupted: Ids, row: Any, tokens: Mapping[str, int]) -> str:
    limit = model.cfg.n_ctx
    if len(clean) != len(corrupted):
        differing = (
            sorted({*ids} - {*others})[:5] for ids, others in permutations([clean, corrupted])
        )
        own = [list(map(model.tokenizer.decode, tokens)) for tokens in differing]
        return (
            f"the prompts are of unequal length, {len(clean) - 1} and {len(corrupted) - 1} "
            f"tokens ({' against '.join(map(str, own))}). Swap in words with as many tokens."
        )
    if clean == corrupted:
        return "the clean and corrupted prompts are identical. Change a word in one."
    if len(clean) > limit:
        return f"the prompts have {len(clean)} tokens, and the model reads {limit}. Shorten them."
    if re.search(r"\s[\"'“‘(\[]\s*$", row.clean):
        return "the prompt ends in an opening quote or bracket, and a space must follow. Reword it."
    for word in (*row.correct, *row.incorrect):
        if not re.search(r"\w", word):
            return f"the answer {word[:40]!r} would be scored after a space. Choose a word."
        if word not in tokens:
            return f"the answer {word[:40]!r} is not a single token. Choose a word that is."
    if set(row.correct) & set(row.incorrect):
        return "the same answer is both correct and incorrect. Change one."
    return ""


def _report(faults: Mapping[Any, str], total: int, name: str) -> str:
    lines = [f"  Row {label}: {fault}" for label, fault in faults.items()]
    more = [f"  And {len(lines) - ROWS_NAMED:,} more."] if len(lines) > ROWS_NAMED else []
    opening = f"{len(faults):,} of the {total:,} pairs in {name} cannot be used."
    return "\n".join([opening, *lines[:ROWS_NAMED], *more])


def _clusters(model: Any, rows: Sequence[Pair]) -> list[str]:
    """Pairs that swap the same words belong together, whichever way round.

    With too few such swaps to hold some out, only a pair and its mirror image do.
    """

    def label(sides: Iterable[Sequence[int]]) -> str:
        return "/".join(sorted(model.tokenizer.decode(list(ids)).strip() for ids in sides))

    differing = ([(a, b) for a, b in zip(*row[:2], strict=True) if a != b] for row in rows)
    swaps = [label(zip(*places, strict=True)).casefold() for places in differing]
    if len(set(swaps)) >= MIN_CLUSTERS:
        return swaps
    return [label([row.clean[1:], row.corrupted[1:]]) for row in rows]
