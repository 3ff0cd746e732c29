"""Token-aligned prompts that differ in a few words, with the answers that tell them apart."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from slant.batches import Ids
from slant.errors import SlantError
from slant.folds import FOLDS
from slant.tokens import Span, encode, word_tokens

COLUMNS = ("clean", "corrupted", "correct", "incorrect")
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
            if fault := _fault(clean.ids, corrupted.ids, row, tokens, model.cfg.n_ctx):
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
        if "cluster" not in table:
            table = table.assign(cluster=_clusters(list(rows.values())))
        return cls(list(rows.values()), table[[*COLUMNS, "cluster"]], faults)

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, which: Any) -> "Pairs":
        """Some of the pairs, by a slice, their places or a mask."""
        places = np.atleast_1d(np.arange(len(self))[which])
        if not len(places):
            raise SlantError("That leaves no pairs. Choose at least one.")
        return Pairs([self.rows[i] for i in places], self.table.iloc[places], {})

    @property
    def clusters(self) -> np.ndarray:
        """Each pair's cluster as a number: its own, or else counted as they first appear."""
        given = self.table["cluster"]
        return given.to_numpy() if given.dtype == int else pd.factorize(given.astype(str))[0]

    @property
    def folds(self) -> np.ndarray:
        """Each pair's fold, of `FOLDS` at most. No cluster is divided between two."""
        return self.clusters % FOLDS

    def check(self, model: Any) -> None:
        """Raise unless `model` reads these prompts as the same tokens."""
        sample = self[:20]
        again = encode(model.tokenizer, sample.table["clean"].str.rstrip())
        if [span.ids for span in again] != [row.clean for row in sample.rows]:
            raise SlantError("These pairs are in another model's tokens. Load them for this one.")

    def to_pandas(self) -> pd.DataFrame:
        return self.table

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


def _fault(clean: Ids, corrupted: Ids, row: Any, tokens: Mapping[str, int], limit: int) -> str:
    if len(clean) != len(corrupted):
        return (
            f"the prompts are of unequal length, {len(clean) - 1} and {len(corrupted) - 1} "
            "tokens. Swap in words with as many tokens."
        )
    if clean == corrupted:
        return "the clean and corrupted prompts are identical. Change a word in one."
    if len(clean) > limit:
        return f"the prompts have {len(clean)} tokens, and the model reads {limit}. Shorten them."
    for word in (*row.correct, *row.incorrect):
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


def _clusters(rows: Sequence[Pair]) -> list[int]:
    """Pairs that swap the same words belong together, whichever way round.

    With too few such swaps to resample, only a pair and its mirror image do.
    """
    whole = [frozenset([row.clean, row.corrupted]) for row in rows]
    swaps = [
        frozenset(zip(*((a, b) for a, b in zip(*row[:2], strict=True) if a != b), strict=True))
        for row in rows
    ]
    return pd.factorize(pd.Series(swaps if len(set(swaps)) >= 6 else whole))[0].tolist()
