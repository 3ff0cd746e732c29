"""The rows of a table, however it was saved."""

import re
from collections.abc import Collection, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from slant.errors import SlantError
from slant.storage.cells import Loose, Unshown, as_text, check_row
from slant.storage.cleaning import Notes, cleaned
from slant.storage.cut_rows import OVERLONG, Line, check_splits
from slant.storage.grids import (
    FENCE,
    MAX_BYTES,
    SEPARATORS,
    Grid,
    Rows,
    check_size,
    delimited,
    grids,
    name_of,
)
from slant.storage.headers import find_header, missing, places

MAX_ROWS = 50_000
_RULE = re.compile(r"\s*(:?-{3,}:?\s*)?")  # a cell of an empty row, or of the line under a header


class Table(NamedTuple):
    rows: dict[Any, dict[str, Any]]  # by their number in a spreadsheet, or their label in a frame
    notes: Notes  # for the caller to add to, and to report


def read_table(
    source: Any,
    layouts: Sequence[Sequence[str]],
    optional: Sequence[str] = (),
    max_rows: int = MAX_ROWS,
    nested: Sequence[str] = (),
    unstripped: Collection[str] = (),
    prose: Collection[str] = (),
    spare: Collection[str] = (),
) -> Table:
    """The rows under the first header that holds every column of one of `layouts`.

    Every cell is cleaned text ("NA" is a word), except that those under `nested` may be lists or
    records. Those under `unstripped` keep any white space at their ends that is not padding.
    Those under `prose` are searched for a cut at a comma. Any text under `spare` comes as it is,
    unchecked, since it may go unused.
    """
    where = name_of(source)
    grid, above, required = find_header(where, grids(source, max_rows), layouts)
    table, size = Table({}, Notes(where)), 0
    lines: list[Line] = []
    for number, cells in islice(_rows(grid, table.notes), above, None):
        if not missing(required, cells):  # there are several, where files were joined
            header, wanted = cells, places(cells, [*required, *optional], table.notes)
            names = {at: name for name, at in wanted.items()}
            spares = {at: n for at, c in enumerate(cells) for n in spare if not missing([n], [c])}
            continue
        given = {name: cells[at] if at < len(cells) else "" for name, at in wanted.items()}
        shown = [cell for cell in cells if not isinstance(cell, Unshown)]
        if all(isinstance(c, str) and _RULE.fullmatch(c) for c in [*shown, *given.values()]):
            continue
        if grid.separator:
            lines.append(Line(number, cells, header, names))
            if any(cell.strip() for cell in cells[len(header) :]):
                raise SlantError(OVERLONG.format(number, where, grid.separator))
        kept = [
            name
            for name in given
            if name in unstripped and not _is_padding(given[name], cells, header)
        ]
        row = table.rows[number] = _tidied(given, table.notes, number, kept)
        check_row(row, required, f"Row {number} of {where}", nested)
        row |= {spares[at]: c for at, c in enumerate(cells) if at in spares and isinstance(c, str)}
        check_size(where, len(table.rows), max_rows)
        if (size := size + sum(map(len, row.values()))) > MAX_BYTES:
            raise SlantError(f"{where} holds over {MAX_BYTES // 2**20} MB of text. Split it.")
    if not table.rows:
        raise SlantError(f"{where} has a header and no rows. Add one item to a row.")
    if lines:
        check_splits(lines, required, prose, grid.separator, where)
    return table


def read_headless(path: Path, columns: Sequence[str]) -> Table:
    """The rows of a text file with exactly these columns, in this order unless it names them."""
    if has_columns(path, columns):
        return read_table(path, [columns])

    def fitting(grid: Grid) -> int:
        return sum(sum(map(bool, cells)) == len(columns) for _, cells in grid.opening())

    table = Table({}, Notes(path))
    for number, cells in _rows(max(delimited(path), key=fitting), table.notes):
        filled = [cell for cell in cells if cell.strip()]
        title = len(filled) == 1 and max(map(filled[0].count, SEPARATORS)) < len(columns) - 1
        if not filled or (title and not table.rows):
            continue
        if len(cells) < len(columns) or any(cell.strip() for cell in cells[len(columns) :]):
            raise SlantError(
                f"Row {number} of {path} has {len(cells)} cells. Give it {', '.join(columns)}, "
                "with double quotes around any text that holds the separator."
            )
        table.rows[number] = _tidied(dict(zip(columns, cells, strict=False)), table.notes, number)
        check_row(table.rows[number], columns, f"Row {number} of {path}")
        check_size(path, len(table.rows), MAX_ROWS)
    if not table.rows:
        raise SlantError(f"{path} has no rows of {', '.join(columns)}. Add one item to a row.")
    return table


def has_columns(path: Path, columns: Sequence[str]) -> bool:
    """Whether `read_table` would find a header with these columns."""
    ways = grids(path, MAX_ROWS)
    try:
        return bool(find_header(str(path), ways, [columns]))
    except SlantError:
        return False


def _rows(grid: Grid, notes: Notes) -> Rows:
    """Rows of text. Markdown's code fences, and the prose that follows one, come as empty rows."""
    fences = 0
    for number, given in grid.rows():
        cells = list(map(as_text, given))
        if grid.separator and cells and FENCE.fullmatch(cells[0]) and not any(cells[1:]):
            fences, cells = fences + 1, []
        elif fences and fences % 2 == 0 and any(cell.strip() for cell in cells):
            notes.add("The text outside the code fence was left out", number)
            cells = []
        yield number, cells


def _is_padding(cell: Any, cells: Sequence[Any], header: Sequence[Any]) -> bool:
    """Whether a cell's space is the one that its writer puts after every separator."""
    first, *others = (isinstance(each, Loose) for each in cells if each != "")
    spaced = (all(others) and not first) or any(isinstance(name, Loose) for name in header)
    return isinstance(cell, Loose) and spaced


def _tidied(
    row: Mapping[str, Any], notes: Notes, number: Any, unstripped: Collection[str] = ()
) -> dict[str, Any]:
    tidied = dict(row)
    for name, cell in row.items():
        if isinstance(cell, str):
            text = cleaned(str(cell), notes.at(number))
            tidied[name] = text if name in unstripped else text.strip()
    return tidied
