"""The rows of a table, however it was saved."""

import re
from collections.abc import Collection, Sequence
from itertools import chain, dropwhile
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from slant.errors import SlantError
from slant.storage.cells import Loose, Quoted, Unshown, as_text, check_row
from slant.storage.cleaning import Notes, cleaned
from slant.storage.cut_rows import Line, check_cuts
from slant.storage.grids import FENCE, MAX_BYTES, SEPARATORS, Grid, check_size, grids, key
from slant.storage.headers import find_header, missing, places

MAX_ROWS = 50_000
OWN = "own columns"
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
    headless: bool = False,
    own: bool = False,
) -> Table:
    """The rows under the first header that holds every column of one of `layouts`.

    Every cell is cleaned text ("NA" is a word), except that those under `nested` may be lists or
    records. Those under `unstripped` keep any white space at their ends that is not padding.
    Those under `prose` are searched for a cut at a comma. Any text under `spare` comes as it is,
    unchecked, since it may go unused. A `headless` file with no header has the first layout.
    With `own`, a row's cells in any other columns are kept under `OWN`, for `with_own`.
    """
    where = str(source) if isinstance(source, Path) else "the table"
    ways = grids(source, max_rows)
    if headless and not _shows(ways, layouts[0]):
        ways = [_with_header(ways, layouts[0])]
    grid, required = find_header(where, ways, layouts)
    rows, notes = dict[Any, dict[str, Any]](), Notes(where)
    lines, size, fenced_off = list[Line](), 0, False
    for number, given in dropwhile(lambda row: missing(required, row[1]), grid.rows):
        cells = list(map(as_text, given))
        if not missing(required, cells):  # there are several, where files were joined
            names = places(cells, [*required, *optional], notes)
            header, fenced_off = cells, False
            continue
        shown = [c for at, c in enumerate(cells) if at in names or not isinstance(c, Unshown)]
        if all(isinstance(cell, str) and _RULE.fullmatch(cell) for cell in shown):
            continue
        if grid.separator and FENCE.fullmatch(cells[0]) and not any(cells[1:]):
            fenced_off = not fenced_off
            continue
        if fenced_off:
            notes.add("The text outside the code fence was left out", number)
            continue
        if any(map(str.strip, cells[len(header) :] if grid.separator else [])):
            raise SlantError(
                f"Row {number} of {where} has more cells than the header. Put double quotes around "
                f"any text that holds {grid.separator!r}, and remove any at the row's end."
            )
        padded = _is_padded(cells, header)
        if grid.separator in (",", ";"):  # which sentences hold
            lines.append(Line(number, cells, len(cells) - len(header), padded, names))
        row = rows[number] = {
            name: cells[at] if at < len(cells) else "" for at, name in names.items()
        }
        for name, cell in row.items():
            if isinstance(cell, str):
                text = cleaned(str(cell), notes.at(number))
                kept = name in unstripped and not (padded and isinstance(cell, Loose))
                row[name] = text if kept else text.strip()
        check_row(row, required, f"Row {number} of {where}", nested)
        spares = zip(map(key, header), cells, strict=False)
        row |= {name: cell for name, cell in spares if name in spare and isinstance(cell, str)}
        if own and (others := _others(header, given, names)):
            row[OWN] = others
        check_size(where, len(rows), max_rows)
        if (size := size + sum(map(len, row.values()))) > MAX_BYTES:
            raise SlantError(f"{where} holds over {MAX_BYTES // 2**20} MB of text. Split it.")
    if not rows:
        raise SlantError(f"{where} has a header and no rows. Add one item to a row.")
    check_cuts(lines, required, prose, where)
    return Table(rows, notes)


def with_own(table: pd.DataFrame) -> pd.DataFrame:
    """A table of items, with the columns that their file had of its own put first.

    A file's `id` takes the place of ours, which becomes `row`. Any other clash gets a suffix.
    """
    if OWN not in table:
        return table
    own = pd.DataFrame([x if isinstance(x, dict) else {} for x in table[OWN]], table.index)
    ours = table.drop(columns=OWN).rename(columns={"id": "row"} if "id" in own else {})
    own.columns = [f"{name} (file)" if name in ours else name for name in own]
    return pd.concat([own, ours], axis=1)


def _others(header: Sequence[Any], cells: Sequence[Any], used: Collection[int]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for at, (name, cell) in enumerate(zip(header, cells, strict=False)):
        if at not in used and isinstance(name, str) and name.strip():
            label = name.strip() + f" ({at + 1})" * (name.strip() in found)
            found[label] = str(cell).strip() if isinstance(cell, str) else cell
    return {name: None if isinstance(cell, Unshown) else cell for name, cell in found.items()}


def has_columns(path: Path, columns: Sequence[str]) -> bool:
    """Whether `read_table` would find a header with these columns."""
    return _shows(grids(path, MAX_ROWS), columns)


def _shows(ways: Sequence[Grid], columns: Sequence[str]) -> bool:
    return any(not missing(columns, cells) for grid in ways for cells in grid.opening)


def _with_header(ways: Sequence[Grid], columns: Sequence[str]) -> Grid:
    """By the separator that gives most rows the right width, and below any title of one cell."""

    def is_title(row: tuple[Any, list[str]]) -> bool:
        first, *others = [cell for cell in row[1] if cell.strip()] or [""]
        return not others and max(map(first.count, SEPARATORS)) < len(columns) - 1

    grid = max(ways, key=lambda way: [sum(map(bool, r)) for r in way.opening].count(len(columns)))
    rows = chain([("header", list(columns))], dropwhile(is_title, grid.rows))
    return Grid(rows, [columns], grid.separator)


def _is_padded(cells: Sequence[Any], header: Sequence[Any]) -> bool:
    """Whether a row's writer put a space after every separator. Before a quote, it cannot show."""
    spaced = (Loose, Quoted) if Loose in map(type, header) else Loose
    return not isinstance(cells[0], Loose) and all(isinstance(c, spaced) for c in cells[1:] if c)
