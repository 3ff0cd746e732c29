"""Refusing a row in which an unquoted comma may belong to a sentence."""

from collections.abc import Collection, Mapping, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

from slant.errors import SlantError
from slant.storage.cells import Loose, Quoted, is_closed


class Line(NamedTuple):
    number: Any
    cells: list[str]
    surplus: int  # cells, over the header's
    padded: bool  # by a space after every separator
    names: Mapping[int, str]  # of the columns that are used, by their place


def check_cuts(
    lines: Sequence[Line], required: Sequence[str], prose: Collection[str], where: str
) -> None:
    """A cut moves cells to the right, which passes unseen if the row left out its last cell."""
    fewest = min((line.surplus for line in lines), default=0)
    for number, cells, surplus, padded, names in lines:
        last = max(at for at, name in names.items() if name in required)
        if not any(map(str.strip, cells[last + 1 :])):  # with one cell fewer it would not be whole
            continue
        for at, (left, right) in enumerate(pairwise(cells)):
            if at not in names or isinstance(left, Quoted) or not left.strip() or is_closed(left):
                continue
            spaced = isinstance(right, Loose) and right.strip() and at + 1 in names
            one_sentence = left.lstrip()[0].isupper() and is_closed(right)
            if surplus > fewest:
                cut = spaced or one_sentence
            else:
                stray = spaced and not padded and not isinstance(left, Loose)
                opening_word = names[at] == required[0] and " " not in left
                as_in_prose = isinstance(right, Loose) or left[-1].isdigit() or opening_word
                cut = names[at] in prose and (stray or (one_sentence and as_in_prose))
            if cut:
                raise SlantError(
                    f"Row {number} of {where} may be cut in mid-sentence, between {left[-30:]!r} "
                    f"and {right[:30]!r}. Put double quotes around each text, and give every row "
                    "as many cells as the header."
                )
