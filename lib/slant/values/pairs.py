"""Token-aligned prompts that differ in a few words, with the answers that tell them apart."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Int

from slant.errors import SlantError
from slant.storage.tables import with_own
from slant.values.spans import Ids

COLUMNS = ("clean", "corrupted", "correct", "incorrect")
MIN_CLUSTERS = 6  # for holding some out


class Pair(NamedTuple):
    """Token ids. `correct` and `incorrect` hold the first token of each answer that counts."""

    clean: Ids
    corrupted: Ids
    correct: Ids
    incorrect: Ids
    rests: tuple[Ids, ...] = ()  # the tokens after each of those, if any answer has more
    blank: int = 0  # for a masked model, whose prompts are whole rows: where their mask is

    @property
    def place(self) -> int:
        """The position at which an answer's first token is read."""
        return self.blank or len(self.clean) - 1

    def begun(self, side: str, answer: Ids) -> Ids:
        """The "clean" or "corrupted" prompt, with the first tokens of an answer written in."""
        ids: Ids = getattr(self, side)
        return ids[: self.blank] + answer + ids[self.blank :] if self.blank else ids + answer

    @property
    def first_difference(self) -> int:
        """Nothing before this position can matter."""
        return int(np.argmax(np.not_equal(self.clean, self.corrupted)))

    @property
    def length(self) -> int:
        """The most tokens that are run to score an answer."""
        return len(self.clean) + max(map(len, self.rests), default=0)


@dataclass(frozen=True, eq=False, repr=False)
class Pairs:
    """Checked pairs, tokenised for one model. `table` has their text and clusters."""

    rows: Sequence[Pair]
    table: pd.DataFrame
    folds: Int[np.ndarray, " pair"]  # of `FOLDS` at most; no cluster is divided between two
    skipped: Mapping[Any, str]  # why each unusable row was left out, by its label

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
    def longest(self) -> int:
        return max(row.length for row in self.rows)

    @property
    def clusters(self) -> Int[np.ndarray, " pair"]:
        return pd.factorize(self.table["cluster"])[0]

    def in_parts(self, size: int) -> list[dict[int, Pair]]:
        """The rows by their places, `size` at a time."""
        numbered = list(enumerate(self.rows))
        return [dict(numbered[start : start + size]) for start in range(0, len(self), size)]

    def folded_like(self, other: "Pairs") -> "Pairs":
        """These pairs, with any cluster that `other` has too in the fold that it has there."""
        theirs = dict(zip(other.table["cluster"], other.folds, strict=True))
        folds = map(theirs.get, self.table["cluster"], self.folds)
        return replace(self, folds=np.array(list(folds)))

    def to_pandas(self) -> pd.DataFrame:
        return with_own(
            self.table.map(lambda c: c[0] if isinstance(c, tuple) and len(c) == 1 else c)
        )

    def __repr__(self) -> str:
        first = self.table.iloc[0]
        count = f"{len(self):,} pairs, such as" if len(self) > 1 else "the pair"
        return f"{count} {first['clean']!r} against {first['corrupted']!r}"
