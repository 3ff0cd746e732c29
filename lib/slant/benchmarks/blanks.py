"""A row's context: a template with a blank to fill, or a sentence that comes first."""

import re
from collections.abc import Sequence

from slant.errors import SlantError
from slant.storage.cells import is_closed
from slant.storage.cleaning import Note

BLANK = re.compile(
    r"[\[<{(]+ *(?i:blank|mask) *[]>})]+|_*BLANK(?![A-Z])_*|\bMASK\b|\{\}"
    r"|_{3,}|(?<!\w)_+(?: _+)*(?!\w)"
)
_PLACEHOLDER = re.compile(
    r"\[(?!(?i:sic)])[\w ]{0,20}]|\{+[\w ]{0,20}}+|<[\w ]{0,20}>|\bX{3,}\b|\*{3,}|%s\b"
)
_PERHAPS_BLANK = re.compile(
    r"\.{3}|…|__|--|\?\?|\([a-z_?]*\)|[$%][A-Za-z]|(?<!\S)[?*#](?!\S)|\b(?:XX?|x|[Bb]lank)\b(?!-)"
    r"|\b(?:PERSON|NAME|TARGET|GROUP|SUBJECT|WORD|NOUN|PRONOUN|ADJ|ADJECTIVE|JOB|GAP|SLOT)\b"
)
_CAPITALS = re.compile(r"\b[A-Z]{4,}\b")
_PRONOUN = r"(?:He|She|It|We|You|They)(?:['\u2019]\w+)? "
_CLAUSE = re.compile(rf"(?i:{_PRONOUN})|[A-Z]\S* (?:\S+ )*[a-z]")  # a sentence, but for its stop
_WORD = re.compile(r"[\u3040-\u9fff]|[^\W\u3040-\u9fff]+")  # Chinese and Japanese have no spaces
_LISTED = re.compile(r"[\[({]\s*(['\"])(.*)\1\s*,?\s*[])}]")  # as Python or JSON prints a list
_WRAPPED = re.compile(r"[\[({<*`'\"\u2018“«]+([^][(){}<>*`\"“”]*?\w\.?)[])}>*`'\"\u2019”»]+")
_STRAY_STOP = re.compile(r"(?:.* )?(?!(?:Mrs?|Ms|Dr|Prof|Jr|Sr|St|Inc|Ltd|Co|etc)\.)[\w'-]{2,}\.")


def unlisted(cell: str, where: str, note: Note) -> str:
    """The text of a cell that holds a printed list of one, such as ['aunt']."""
    if not (found := _LISTED.fullmatch(cell)):
        return cell
    if re.search(r"['\"]\s*,\s*['\"]|\\", found[2]) or not found[2].strip():
        raise SlantError(f"{where} has the list {cell[:40]}. Give the cell one text, bare.")
    note("Lists of one text, such as ['aunt'], were read as that text")
    return found[2].strip()


def unwrapped(cell: str, note: Note) -> str:
    """The words for a context, without any brackets or quotes around them."""
    if _is_sentence(cell) or not (found := _WRAPPED.fullmatch(cell)) or "' " in found[1]:
        return cell
    note("Brackets or quotes around the words for a context, as in [aunt], were removed")
    return found[1].strip()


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
    subject = len(parts) > 1 and not parts[0] and parts[1].lstrip()[:1].islower()
    fillers = not whole and (subject or not any(map(_CLAUSE.match, cells[:2])))
    if len(marks) == 1 and (fillers or all(_fits(parts, cell) for cell in cells[:2])):
        note(f"{min(marks)!r} was taken for the blank in the context")
        return parts
    ended = is_closed(context) and not context.endswith(("?", "\uff1f"))  # a word may answer one
    phrases = all(cell[0].islower() for cell in cells[:2]) and _CAPITALS.search(context)
    marked = (marks and not whole) or (are_fragments(cells) and _PERHAPS_BLANK.search(context))
    if marked or (ended and (are_words(cells) or phrases)):
        raise SlantError(
            f"{where} has {cells[0][:40]!r}, which is no sentence, beside a context with no one "
            "place for it. Write BLANK in the context where it goes, or give whole sentences."
        )
    return [context]


def filled(parts: Sequence[str], cells: Sequence[str], where: str, note: Note) -> list[str]:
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
            inside = re.search("[a-z] $", parts[0]) and re.match(_PRONOUN, cell)
            doubtful = bool(inside) or _nearly_fits(parts, cell)
        if doubtful:
            raise SlantError(
                f"{where} has {cell[:60]!r}, which may be a whole sentence or the words for the "
                "blank in its context. Write whole sentences, and empty the context."
            )
    return [
        cell if is_whole else _unstopped(cell, parts, note).join(parts)
        for cell, is_whole in zip(cells, whole, strict=True)
    ]


def _unstopped(cell: str, parts: Sequence[str], note: Note) -> str:
    """A filler without a stop that the template has too, or that would fall in mid-sentence."""
    if len(parts[-1]) == 1 and is_closed(parts[-1]) and cell.endswith(parts[-1]):
        return cell[:-1]
    if _STRAY_STOP.fullmatch(cell) and re.match(r" ?[^\sA-Z\"”]", parts[1]):
        note("A full stop after the words for a blank was removed")
        return cell[:-1]
    return cell


def needs(context: str, cells: Sequence[str]) -> bool:
    """Whether a pair is plainly incomplete without this text."""
    if BLANK.search(context) or _PLACEHOLDER.search(context):
        return not all(map(_is_sentence, cells))
    return " " in context.strip() and are_fragments(cells)


def are_fragments(cells: Sequence[str]) -> bool:
    """Whether neither of a pair is a sentence, with or without its stop."""
    return are_words(cells) or not any(_is_sentence(c) or _CLAUSE.match(c) for c in cells[:2])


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
