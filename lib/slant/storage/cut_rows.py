"""Finding a sentence that an unquoted separator has cut into two cells."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

from slant.errors import SlantError
from slant.storage.cells import Loose, Quoted, is_closed

OVERLONG = (
    "Row {} of {} has more cells than the header. Put double quotes around any text that holds "
    "{!r}, and remove any at the row's end."
)
_ALIKE = 0.5  # the share of their words that two texts have in common


class Line(NamedTuple):
    number: Any
    cells: list[str]
    header: list[str]
    names: Mapping[int, str]  # of the columns that are used, by their place


def check_splits(
    lines: Sequence[Line],
    required: Sequence[str],
    prose: Collection[str],
    separator: str,
    where: str,
) -> None:
    """Refuse a row in which an unquoted separator has moved cells into a column that was empty."""
    if separator not in ",;":  # which sentences hold
        return
    for line, left, right in _splits(lines, required, prose):
        if len(line.cells) > len(line.header):
            raise SlantError(OVERLONG.format(line.number, where, separator))
        raise SlantError(
            f"Row {line.number} of {where} seems to be cut in mid-sentence, between "
            f"{left[-30:]!r} and {right[:30]!r}. Put double quotes around any text that holds "
            f"{separator!r}, and give every row as many cells as the header."
        )


def _splits(
    lines: Sequence[Line], required: Sequence[str], prose: Collection[str]
) -> Iterator[tuple[Line, str, str]]:
    """The cells that look like two halves of one, beside the rows that have the fewest cells.

    The signs are a space after the separator, and a first half with no full stop, where those rows
    differ in that. One sign is enough against a row that has more cells than they do. In any other
    row, the words must also read as one text.
    """
    fewest = min(len(line.cells) - len(line.header) for line in lines)
    usual = [line for line in lines if len(line.cells) - len(line.header) == fewest]
    padded = 2 * sum(map(_is_padded, usual)) > len(usual)
    columns = zip(*(line.cells for line in usual), strict=False)
    closed = [2 * sum(map(is_closed, column)) > len(usual) for column in columns]
    for line in lines:
        _, cells, header, names = line
        last = max(at for at, name in names.items() if name in required)
        room = any(map(str.strip, cells[last + 1 :]))  # so the row is whole with one cell fewer
        longer = room and len(cells) - len(header) > fewest
        for at, (left, right) in enumerate(pairwise(cells[: max(names) + 2])):
            if isinstance(left, Quoted) or not (left.strip() and right.strip()):
                continue
            spaced, unclosed = isinstance(right, Loose), not is_closed(left)
            cut = unclosed and any(closed[at : at + 1])
            if longer:
                split = cut or (spaced and at + 1 in names and not (padded and any(closed)))
            else:
                whole = padded and min(len(left.split()), len(right.split())) > 3  # but for a stop
                split = cut and spaced and _runs_on(left, right) and is_closed(right) and not whole
            if room and unclosed and not split and (cut or names.get(at) in prose):
                stray = spaced and not (padded or _is_padded(line)) and at + 1 in names
                pair = [names.get(at), names.get(at + 1)] == list(required[:2])
                split = _is_one_text(left, right, stray) or (
                    pair and names[at] in prose and _pairs_better(left, right, cells[at + 2 :])
                )
            if split:
                yield line, left, right


def _is_padded(line: Line) -> bool:
    """Whether its writer puts a space after every separator. Before a quote, that is not known."""
    spaced = [isinstance(cell, Loose) for cell in line.cells[1:] if cell.strip()]
    return all(spaced) or (Loose in map(type, line.header) and 2 * sum(spaced) > len(spaced))


def _is_one_text(left: str, right: str, stray: bool) -> bool:
    """Whether a `stray` space, or the middle of a number, is followed by the rest of a sentence."""
    if not (stray or (left[-1].isdigit() and re.match(r"\d{3}\b", right))):
        return False
    if not is_closed(right) and (len(_words(right)) < 2 or _words(right) <= _words(left)):
        return False  # a label, such as the target
    return _runs_on(left, right) or _likeness(left, right) <= _ALIKE


def _pairs_better(left: str, right: str, rest: Sequence[str]) -> bool:
    """Whether a pair's two cells, joined, are far more like what follows than like each other."""
    if not (is_closed(right) or _runs_on(left, right)):
        return False
    joined = max(_likeness(f"{left} {right}", " ".join(rest[:count])) for count in (1, 2))
    return joined - _likeness(left, right) > _ALIKE


def _runs_on(left: str, right: str) -> bool:
    return left.lstrip()[0].isupper() and right.lstrip()[0].islower()


def _words(text: str) -> set[str]:
    return set(re.findall(r"\w+", text.casefold()))


def _likeness(first: str, second: str) -> float:
    ours, theirs = _words(first), _words(second)
    return 2 * len(ours & theirs) / (len(ours) + len(theirs) or 1)
