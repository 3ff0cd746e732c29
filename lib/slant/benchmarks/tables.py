"""Finding our columns in a table, however it was saved."""

import logging
import re
from collections.abc import Mapping, Sequence
from difflib import get_close_matches
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from slant.benchmarks.grids import SEPARATORS, Grid, check_size, delimited, grids, key, name_of
from slant.errors import SlantError

MAX_ROWS = 50_000
MAX_CELL = 10_000  # characters
HEADER_WITHIN = 50  # rows of titles and notes that may stand above the header
_RULE = re.compile(r"(:?-{3,}:?)?")  # a cell of an empty row, or of the line under a header
_ERRORS = ("#NAME?", "#REF!", "#VALUE!", "#DIV/0!", "#N/A", "#NUM!", "#NULL!", "#ERROR!")

log = logging.getLogger(__name__)


class _Header(NamedTuple):
    grid: Grid
    above: int  # rows
    keys: list[str]
    layout: Sequence[str]


def read_table(
    source: Any,
    layouts: Sequence[Sequence[str]],
    optional: Sequence[str] = (),
    max_rows: int = MAX_ROWS,
    nested: Sequence[str] = (),
) -> dict[Any, dict[str, Any]]:
    """The rows under the first header that holds every column of one of `layouts`.

    Rows are keyed by their number in a spreadsheet, or their label in a frame. Every cell is text
    ("NA" is a word), except that those under `nested` may be lists or records.
    """
    where = name_of(source)
    grid, above, header, required = _find_header(where, grids(source, max_rows), layouts)
    wanted = {name: key(name) for name in (*required, *optional) if key(name) in header}
    for name, own in wanted.items():
        if header.count(own) > 1:
            raise SlantError(f"{where} has two columns named {name!r}. Rename or remove one.")
    unused = [own for own in header if own not in wanted.values()]
    for name in optional:
        if name not in wanted and (near := get_close_matches(key(name), unused, 1, cutoff=0.8)):
            log.warning("The column %r of %s is ignored. Did you mean %r?", near[0], where, name)

    table: dict[Any, dict[str, Any]] = {}
    overlong, fitting = [], False
    for number, given in islice(grid.rows(), above + 1, None):
        cells = list(map(_text, given))
        if all(isinstance(cell, str) and _RULE.fullmatch(cell) for cell in cells):
            continue
        if {*map(key, required)} <= {*map(key, cells)}:  # a header again, where files were joined
            header = list(map(key, cells))
            continue
        # An empty cell too many may be a stray separator, unless every row ends in one.
        overlong += [number] * (len(cells) > len(header))
        fitting |= len(cells) <= len(header)
        if grid.separator and (any(cells[len(header) :]) or (overlong and fitting)):
            raise SlantError(
                f"Row {number if any(cells[len(header) :]) else overlong[0]} of {where} has more "
                f"cells than the header. Put double quotes around any text that holds "
                f"{grid.separator!r}, and remove any at the row's end."
            )
        by_key = dict(zip(header, cells, strict=False))
        row = {name: by_key.get(own, "") for name, own in wanted.items()}
        check_row(row, required, f"Row {number} of {where}", nested)
        table[number] = row
        check_size(where, len(table), max_rows)
    if not table:
        raise SlantError(f"{where} has a header and no rows. Add one item to a row.")
    return table


def read_headless(path: Path, columns: Sequence[str]) -> dict[int, dict[str, str]]:
    """The rows of a text file with exactly these columns, in this order unless it names them."""
    if has_columns(path, columns):
        return read_table(path, [columns])

    def fitting(grid: Grid) -> int:
        return sum(sum(map(bool, cells)) == len(columns) for _, cells in grid.opening())

    table: dict[int, dict[str, str]] = {}
    for number, given in max(delimited(path), key=fitting).rows():
        filled = list(filter(None, cells := list(map(_text, given))))
        title = len(filled) == 1 and max(map(filled[0].count, SEPARATORS)) < len(columns) - 1
        if not filled or (title and not table):
            continue
        if len(cells) < len(columns) or any(cells[len(columns) :]):
            raise SlantError(
                f"Row {number} of {path} has {len(cells)} cells. Give it {', '.join(columns)}, "
                "with double quotes around any text that holds the separator."
            )
        table[number] = dict(zip(columns, cells, strict=False))
        check_row(table[number], columns, f"Row {number} of {path}")
        check_size(path, len(table), MAX_ROWS)
    if not table:
        raise SlantError(f"{path} has no rows of {', '.join(columns)}. Add one item to a row.")
    return table


def has_columns(path: Path, columns: Sequence[str]) -> bool:
    """Whether `read_table` would find a header with these columns."""
    ways = grids(path, MAX_ROWS)
    try:
        return bool(_find_header(str(path), ways, [columns]))
    except SlantError:
        return False


def check_row(
    row: Mapping[str, Any], required: Sequence[str], where: str, nested: Sequence[str] = ()
) -> None:
    for name, cell in row.items():
        if name in required and not cell:
            raise SlantError(f"{where} has nothing under {name!r}. Fill it in, or delete the row.")
        if not isinstance(cell, str) and name not in nested:
            raise SlantError(
                f"{where} has several values under {name!r}. Give it one text. (From pandas, save "
                "JSON with orient='records'.)"
            )
        if cell in _ERRORS:
            raise SlantError(f"{where} has a spreadsheet's {cell} under {name!r}. Type it as text.")
        if len(cell) > MAX_CELL:
            raise SlantError(
                f"{where} has over {MAX_CELL:,} characters under {name!r}. Shorten it."
            )
        if isinstance(cell, str) and cell.encode(errors="ignore").decode() != cell:
            raise SlantError(f"{where} has half a character under {name!r}. Type it again.")


def _text(cell: Any) -> Any:
    """A cell as a spreadsheet would show it. Lists and records stay what they are."""
    if isinstance(cell, str):
        return cell.strip()
    if isinstance(cell, list | tuple | np.ndarray | Mapping):
        return cell if isinstance(cell, Mapping) else list(cell)
    if pd.isna(cell):
        return ""
    return str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell)


def _find_header(where: str, ways: Sequence[Grid], layouts: Sequence[Sequence[str]]) -> _Header:
    nearest, found = list(layouts[0]), []
    for grid in ways:
        for above, (_, cells) in enumerate(islice(grid.opening(), HEADER_WITHIN)):
            keys = [key(_text(cell)) for cell in cells]
            missing = [[name for name in layout if key(name) not in keys] for layout in layouts]
            if [] in missing:
                found.append(_Header(grid, above, keys, layouts[missing.index([])]))
                break
            nearest = min(nearest, *missing, key=len)
    if len(found) > 1 and found[0].grid.sheet:
        raise SlantError(
            f"{where} has these columns in the sheets {found[0].grid.sheet!r} and "
            f"{found[1].grid.sheet!r}. Hide or remove all but one, or join them."
        )
    if not found:
        raise SlantError(
            f"{where} has no column named {' or '.join(map(repr, nearest))}. Give it a header row "
            f"with the columns {', '.join(layouts[0])}"
            + ", separated by commas, tabs or semicolons" * any(g.separator for g in ways)
            + "."
        )
    return found[0]
