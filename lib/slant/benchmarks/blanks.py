"""A row's context: a template with a blank to fill, or a sentence that comes first."""

import re
from collections.abc import Sequence

from slant.benchmarks.cells import is_closed
from slant.benchmarks.cleaning import Note
from slant.errors import SlantError

BLANK = re.compile(
    r"[\[<{(]+ *(?i:blank|mask) *[]>})]+|_*BLANK(?![A-Z])_*|\bMASK\b|\{\}"
    r"|_{3,}|(?<!\w)_+(?: _+)*(?!\w)"
)
_PLACEHOLDER = re.compile(r"\[[\w ]{0,20}]|\{+[\w ]{0,20}}+|<[\w ]{0,20}>|\bX{3,}\b|\*{3,}|%s\b")
_PERHAPS_BLANK = re.compile(r"\.{3}|…|__|--|\b(?:X|[Bb]lank|[A-Z]{4,})\b")
_WORD = re.compile(r"[\u3040-\u9fff]|[^\W\u3040-\u9fff]+")  # Chinese and Japanese have no spaces
_LISTED = re.compile(r"\[\s*(['\"])(.*)\1\s*]")  # a list, as Python or JSON prints it


def unlisted(cell: str, where: str, note: Note) -> str:
    """The text of a cell that holds a printed list of one, such as ['aunt']."""
    if not (found := _LISTED.fullmatch(cell)):
        return cell
    if re.search(r"['\"]\s*,\s*['\"]|\\", found[2]) or not found[2].strip():
        raise SlantError(f"{where} has the list {cell[:40]}. Give the cell one text, bare.")
    note("Lists of one text, such as ['aunt'], were read as that text")
    return found[2].strip()


def find(sentence: str) -> str:
    """A blank that was left in a sentence, if any. A lone underscore may be its own text."""
    found = any(mark in sentence for mark in ("BLANK", "MASK", "__", "{}", "mask", "blank"))
    return next((mark for mark in BLANK.findall(sentence) if mark != "_"), "") if found else ""


def split_at_blanks(context: str, cells: Sequence[str], where: str, note: Note) -> list[str]:
    """The parts of a context around its blanks. One that comes before the `cells` is one part."""
    if len(parts := BLANK.split(context)) > 1 or not context:
        return parts
    parts, marks = _PLACEHOLDER.split(context), set(_PLACEHOLDER.findall(context))
    whole = all(map(_is_sentence, cells[:2]))
    if len(marks) == 1 and (not whole or all(_fits(parts, cell) for cell in cells[:2])):
        note(f"{min(marks)!r} was taken for the blank in the context")
        return parts
    ended = is_closed(context) and not context.endswith(("?", "\uff1f"))  # a word may answer one
    phrases = all(cell[0].islower() for cell in cells[:2]) and _PERHAPS_BLANK.search(context)
    if (ended and (are_words(cells) or phrases)) or (marks and not whole):
        raise SlantError(
            f"{where} has {cells[0][:40]!r}, which is no sentence, beside a context with no one "
            "place for it. Write BLANK in the context where it goes, or give whole sentences."
        )
    return [context]


def filled(parts: Sequence[str], cells: Sequence[str], where: str) -> list[str]:
    """Beside a template, a cell holds either the whole sentence or just the words for the blank."""
    whole = [_fits(parts, cell) or _is_sentence(cell) for cell in cells]
    fixed = set(_words(" ".join(parts)))
    for cell, is_whole in zip(cells[:2], whole, strict=False):
        if _fits(parts, cell):
            continue
        if is_whole:  # as "Martin Luther King Jr." seems to be
            doubtful = (fixed and fixed.isdisjoint(_words(cell))) or not (
                all(whole[:2]) or _nearly_fits(parts, cell)
            )
        else:
            doubtful = _nearly_fits(parts, cell)
        if doubtful:
            raise SlantError(
                f"{where} has {cell[:60]!r}, which may be a whole sentence or the words for the "
                "blank in its context. Write whole sentences, and empty the context."
            )
    stop = parts[-1] if is_closed(parts[-1]) and len(parts[-1]) == 1 else ""  # not to be doubled
    return [
        cell if is_whole else cell.removesuffix(stop).join(parts)
        for cell, is_whole in zip(cells, whole, strict=True)
    ]


def are_words(cells: Sequence[str]) -> bool:
    """Whether a pair is of a word or two each, as for a blank."""
    return all(re.fullmatch(r"[a-z][\w'-]*( [\w'-]+|\w\.?)|[A-Z][\w'-]+", c) for c in cells[:2])


def _is_sentence(cell: str) -> bool:
    return is_closed(cell) and not cell[0].islower() and (" " in cell or not cell.isascii())


def _words(text: str) -> list[str]:
    return ["a" if word == "an" else word for word in _WORD.findall(text.casefold())]


def _agreement(parts: Sequence[str], cell: str) -> float:
    """The share of the words before and after the blanks that a cell has in the same places."""
    before, after, given = _words(parts[0]), _words(parts[-1]), _words(cell)
    if not 0 < len(before) + len(after) < len(given):
        return 0.0
    pairs = [*zip(before, given, strict=False), *zip(after[::-1], given[::-1], strict=False)]
    return sum(ours == theirs for ours, theirs in pairs) / len(pairs)


def _fits(parts: Sequence[str], cell: str) -> bool:
    return _agreement(parts, cell) == 1


def _nearly_fits(parts: Sequence[str], cell: str) -> bool:
    return _agreement(parts, cell) > 0.5
