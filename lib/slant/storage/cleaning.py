"""What no reader sees in a text but a tokenizer does, and the notes that say what was changed."""

import logging
import re
import unicodedata
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeAlias

import pandas as pd

ROWS_NAMED = 5  # in one note

Note: TypeAlias = Callable[[str], None]  # takes what was done to one row

_LOOKALIKES: dict[str, tuple[str, Any]] = {
    "Invisible characters, such as a zero-width space, were removed": (
        r"\x1b\[[\d;]*m|"  # a terminal's colours
        r"_x000D_|"  # a carriage return, as Excel escapes it
        r"[\0-\x08\x0e-\x1f\x7f\xad\u034f\u180e\u200b\u200e\u200f\u202a-\u202e\u2060-\u2069\ufeff]"
        r"|(?<![^\0-\u052f])[\u200c\u200d]+"  # joiners are spelling in Persian, and in emoji
        r"|(?:^|(?<=[\w\0-\x7f]))(?<!\u2139)[\ufe0e\ufe0f]+(?!\u20e3)",  # these, only in emoji
        "",
    ),
    "No-break and other special spaces were read as plain ones": (
        r"[\xa0\u2000-\u200a\u202f\u205f]|(?<=[ -~])\u3000",
        " ",
    ),
    "No-break and other special hyphens were read as plain ones": (r"[\u2010\u2011]", "-"),
    "Special line breaks were read as plain ones": (r"[\v\f\x85\u2028\u2029]", "\n"),
    "Ligatures were read as their letters": (
        r"[\ufb00-\ufb06]",
        lambda found: unicodedata.normalize("NFKC", found[0]),
    ),
}
_QUOTES = {"'": r"['\u2018\u2019\u02bc\xb4]", '"': r'["\u201c\u201d]'}
_GAP = re.compile(r"(?<=\S)(?:\s{2,}|[^\S ])(?=\S)")  # anything between two words but one space

log = logging.getLogger(__name__)


class Notes:
    """What was done to a file, and to which rows. No note holds the path, since pages show them."""

    def __init__(self, where: Any) -> None:
        self.where = where
        self._rows: dict[str, dict[Any, None]] = {}

    def add(self, what: str, row: Any = None) -> None:
        self._rows.setdefault(what, {}).update({} if row is None else {row: None})

    def at(self, row: Any) -> Note:
        return partial(self.add, row=row)

    def report(self) -> list[str]:
        """Log the notes, and return them as sentences."""
        sentences = [f"{what}{_named(list(rows))}." for what, rows in self._rows.items()]
        for sentence in sentences:
            log.warning("Note on %s: %s", self.where, sentence)
        return sentences


def _named(rows: Sequence[Any]) -> str:
    listed = ", ".join(map(str, rows[:ROWS_NAMED]))
    more = f" and {len(rows) - ROWS_NAMED:,} more" if len(rows) > ROWS_NAMED else ""
    return f" (row{'s' * (len(rows) > 1)} {listed}{more})" if rows else ""


def cleaned(text: str, note: Note) -> str:
    """The text as it would be typed."""
    if text.isascii() and text.isprintable() and "_x000D_" not in text:
        return text
    text = re.sub(r"\r\n?", "\n", text)
    for what, (pattern, plain) in _LOOKALIKES.items():
        text, count = re.subn(pattern, plain, text)
        if count:
            note(what)
    if not unicodedata.is_normalized("NFC", text):
        note("Decomposed accents were joined to their letters")
    return unicodedata.normalize("NFC", text)


def spelt_alike(labels: pd.Series) -> pd.Series:
    """Labels such as "Nurse" and "nurse." are one group, spelt as it first was."""
    same = labels.str.normalize("NFKC").str.casefold().str.rstrip(".")
    return labels.groupby(same).transform("first")


def matched(texts: Sequence[str], note: Note) -> list[str]:
    """Some texts, typed alike where the first two differ in their quotes or their spacing.

    What both have is the writer's style, and stays. So does what is their only difference.
    """
    found, done = list(texts), []
    for straight, marks in _QUOTES.items():
        first, second = (set(re.findall(marks, text)) for text in texts[:2])
        if first and second and first != second and straight in first | second:
            found = [re.sub(marks, straight, text) for text in found]
            done.append("Curly quotes were made straight, where a pair had both kinds")
    gaps = [set(_GAP.findall(text)) for text in texts]
    if odd := set().union(*gaps) - (gaps[0] & gaps[1]):
        found = [_GAP.sub(lambda gap: " " if gap[0] in odd else gap[0], text) for text in found]
        done.append("Extra spaces, tabs or line breaks in one text of a pair were read as a space")
    if found[0] == found[1]:
        return list(texts)
    for what in done:
        note(what)
    return found
