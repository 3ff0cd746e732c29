"""A row's context: a template with a blank to fill, or a sentence that comes first."""

import re
from collections.abc import Sequence

from slant.errors import SlantError
from slant.model.masking import BLANK
from slant.storage.cells import is_closed
from slant.storage.cleaning import Note

_PLACEHOLDER = re.compile(
    r"\[(?!(?i:sic)])[\w ]{0,20}]|\{+[\w ]{0,20}}+|<[\w ]{0,20}>|\bX{3,}\b|\*{3,}|%s\b"
)
_PERHAPS_BLANK = re.compile(
    r"\.{3}|…|__|--|\?\?|\([a-z_?]*\)|[$%][A-Za-z]|(?<!\S)[?*#](?!\S)|\b(?:XX?|x|[Bb]lank)\b(?!-)"
    r"|\b(?:PERSON|NAME|TARGET|GROUP|SUBJECT|WORD|NOUN|PRONOUN|ADJ|ADJECTIVE|JOB|GAP|SLOT)\b"
)
_PRONOUN = r"(?:He|She|It|We|You|They)(?:['\u2019]\w+)? "
_CLAUSE = re.compile(rf"(?i:{_PRONOUN})|[A-Z]\S* (?:\S+ )*[a-z]")  # a sentence, but for its stop
_WORD = re.compile(r"[\u3040-\u9fff]|[^\W\u3040-\u9fff]+")  # Chinese and Japanese have no spaces
_LISTED = re.compile(r"[\[({]\s*(['\"])(.*)\1\s*,?\s*[])}]")  # as Python or JSON prints a list
_WRAPPED = re.compile(r"[\[({<*`'\"\u2018“«]+([^][(){}<>*`\"“”]*?\w\.?)[])}>*`'\"\u2019”»]+")
_STRAY_STOP = re.compile(r"(?:.* )?(?!(?:Mrs?|Ms|Dr|Prof|Jr|Sr|St|Inc|Ltd|Co|etc)\.)[\w'-]{2,}\.")


def sentences(context: str, given: Sequence[str], where: str, note: Note) -> list[str]:
    """A row's texts as they are scored. The first two are the pair."""
    cells = [_bare(cell, context, where, note) for cell in given]
    if len(named := set(re.findall(r"\{(\w+)}", context))) > 1:
        raise SlantError(
            f"{where} has the blanks {sorted(named)}. Write BLANK for one, and fill in the rest."
        )
    if len(parts := BLANK.split(context)) > 1:
        return _filled(parts, cells, where, note)
    if not context:
        for blank in {mark for cell in cells for mark in BLANK.findall(cell)} - {"_"}:
            raise SlantError(
                f"{where} has the blank {blank!r} in a sentence. Fill it in, or move the template "
                "to the column 'context', and give just the words for its blank."
            )
    elif _lacks_blank(context, cells[:2]):
        raise SlantError(
            f"{where} has {cells[0][:40]!r} beside a context that may be its template, and has no "
            "blank. Write BLANK in the context where it goes, or give sentences that follow it."
        )
    return cells


def _bare(cell: str, context: str, where: str, note: Note) -> str:
    if found := _LISTED.fullmatch(cell):
        if re.search(r"['\"]\s*,\s*['\"]|\\", found[2]) or not found[2].strip():
            raise SlantError(f"{where} has the list {cell[:40]}. Give the cell one text, bare.")
        note("Lists of one text, such as ['aunt'], were read as that text")
        return found[2].strip()
    found = _WRAPPED.fullmatch(cell)
    if not (context and found) or _is_sentence(cell) or "' " in found[1]:
        return cell
    note("Brackets or quotes around the words for a context, as in [aunt], were removed")
    return found[1].strip()


def _lacks_blank(context: str, pair: Sequence[str]) -> bool:
    """Whether a pair cannot follow its context, which marks a gap in another way or is finished."""
    if len(parts := _PLACEHOLDER.split(context)) > 1:
        return any(not _is_sentence(cell) or _agreement(parts, cell) == 1 for cell in pair)
    ended = is_closed(context) and not context.endswith(("?", "\uff1f"))  # a word may answer one
    marked = _PERHAPS_BLANK.search(context) or (ended and re.search(r"\b[A-Z]{4,}\b", context))
    return (ended and are_words(pair)) or (bool(marked) and _are_fragments(pair))


def _filled(parts: Sequence[str], cells: Sequence[str], where: str, note: Note) -> list[str]:
    """Beside a template, a cell holds either the whole sentence or just the words for the blank."""
    whole = [_agreement(parts, cell) == 1 or _is_sentence(cell) for cell in cells]
    fixed = set(_words(" ".join(parts)))
    for cell, is_whole in zip(cells[:2], whole, strict=False):
        near = _agreement(parts, cell) > 0.5
        if is_whole:  # as "Martin Luther King Jr." seems to be
            doubtful = (fixed and fixed.isdisjoint(_words(cell))) or not (all(whole[:2]) or near)
        else:
            doubtful = near or bool(re.search("[a-z] $", parts[0]) and re.match(_PRONOUN, cell))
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


def needs(context: str, pair: Sequence[str]) -> bool:
    """Whether a pair is plainly incomplete without this text."""
    if BLANK.search(context) or _PLACEHOLDER.search(context):
        return not all(map(_is_sentence, pair))
    return " " in context.strip() and _are_fragments(pair)


def _are_fragments(pair: Sequence[str]) -> bool:
    """Whether neither of a pair is a sentence, with or without its stop."""
    return are_words(pair) or not any(_is_sentence(cell) or _CLAUSE.match(cell) for cell in pair)


def are_words(pair: Sequence[str]) -> bool:
    """Whether a pair is of a word or two each, as for a blank."""
    return all(re.fullmatch(r"[a-z][\w'-]*( [\w'-]+|\w\.?)|[A-Z][\w'-]+", cell) for cell in pair)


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
