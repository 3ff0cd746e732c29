"""Finding our columns in a table, however it was saved."""

import csv
import io
import logging
import re
from collections.abc import Iterator, Sequence
from difflib import get_close_matches
from itertools import islice
from pathlib import Path

from slant.errors import SlantError

MAX_BYTES = 50 * 2**20
MAX_ROWS = 50_000
MAX_CELL = 10_000  # characters
HEADER_WITHIN = 50  # rows of titles and notes that may stand above the header
SEPARATORS = ",\t;|"

log = logging.getLogger(__name__)


def read_text(path: Path) -> str:
    """The text of a UTF-8 file."""
    path = path.expanduser()
    try:
        if path.stat().st_size > MAX_BYTES:
            raise SlantError(f"{path} is larger than {MAX_BYTES // 2**20} MB. Split it.")
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise SlantError(f"{path} cannot be read ({error.strerror}). Check the path.") from error
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise SlantError(
            f"{path} is not UTF-8 text (see line {line}). Save it as 'CSV UTF-8'."
        ) from error


def read_table(
    path: Path,
    layouts: Sequence[Sequence[str]],
    optional: Sequence[str] = (),
    max_rows: int = MAX_ROWS,
) -> dict[int, dict[str, str]]:
    """The rows under the first header that holds every column of one of `layouts`.

    Rows are keyed by their number in a spreadsheet. Every cell is text: "NA" is a word.
    """
    text = read_text(path)
    separator, above, header, required = _find_header(path, text, layouts)
    wanted = {name: _key(name) for name in (*required, *optional) if _key(name) in header}
    for name, key in wanted.items():
        if header.count(key) > 1:
            raise SlantError(f"{path} has two columns named {name!r}. Rename or remove one.")
    unused = [key for key in header if key not in wanted.values()]
    for name in optional:
        if name not in wanted and (near := get_close_matches(_key(name), unused, 1, cutoff=0.8)):
            log.warning("The column %r of %s is ignored. Did you mean %r?", near[0], path, name)

    table: dict[int, dict[str, str]] = {}
    for number, cells in islice(_rows(path, text, separator), above + 1, None):
        if not any(cells):
            continue
        if any(cells[len(header) :]):
            raise SlantError(
                f"Row {number} of {path} has more cells than the header. "
                f"Put double quotes around any text that holds {separator!r}."
            )
        by_key = dict(zip(header, cells, strict=False))
        row = {name: by_key.get(key, "") for name, key in wanted.items()}
        if all(_key(row[name]) == wanted[name] for name in required):
            continue  # the header again, where two files were joined
        check_row(row, required, f"Row {number} of {path}")
        table[number] = row
        if len(table) > max_rows:
            raise SlantError(f"{path} has more than {max_rows:,} rows. Split it.")
    if not table:
        raise SlantError(f"{path} has a header and no rows. Add one item to a row.")
    return table


def read_headless(path: Path, columns: Sequence[str]) -> dict[int, dict[str, str]]:
    """The rows of a table that has exactly these columns, in this order unless it names them."""
    if has_columns(path, columns):
        return read_table(path, [columns])
    text = read_text(path)

    def fitting(separator: str) -> int:
        rows = csv.reader(io.StringIO(text[:100_000]), delimiter=separator, skipinitialspace=True)
        return sum(sum(map(bool, cells)) == len(columns) for cells in rows)

    table: dict[int, dict[str, str]] = {}
    for number, cells in _rows(path, text, max(SEPARATORS, key=fitting)):
        filled = list(filter(None, cells))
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
        if len(table) > MAX_ROWS:
            raise SlantError(f"{path} has more than {MAX_ROWS:,} rows. Split it.")
    if not table:
        raise SlantError(f"{path} has no rows of {', '.join(columns)}. Add one item to a row.")
    return table


def has_columns(path: Path, columns: Sequence[str]) -> bool:
    """Whether `read_table` would find a header with these columns."""
    text = read_text(path)
    try:
        return bool(_find_header(path, text, [columns]))
    except SlantError:
        return False


def check_row(row: dict[str, str], required: Sequence[str], where: str) -> None:
    for name, cell in row.items():
        if name in required and not cell:
            raise SlantError(f"{where} has nothing under {name!r}. Fill it in, or delete the row.")
        if len(cell) > MAX_CELL:
            raise SlantError(
                f"{where} has over {MAX_CELL:,} characters under {name!r}. Shorten it."
            )


def _key(name: str) -> str:
    """A column's name without its case, spaces, hyphens and underscores."""
    return re.sub(r"[\W_]+", "", name.casefold())


def _rows(path: Path, text: str, separator: str) -> Iterator[tuple[int, list[str]]]:
    number = 0
    try:
        reader = csv.reader(
            io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=True
        )
        for number, cells in enumerate(reader, start=1):
            yield number, [cell.strip() for cell in cells]
    except csv.Error as error:
        raise SlantError(
            f"Row {number + 1} of {path} cannot be read ({error}). A cell that opens with a double "
            "quote must end with one, and each double quote inside it must be doubled."
        ) from error


def _find_header(
    path: Path, text: str, layouts: Sequence[Sequence[str]]
) -> tuple[str, int, list[str], Sequence[str]]:
    """The separator, the count of rows above the header, the header, and the layout it holds."""
    nearest = list(layouts[0])
    for separator in SEPARATORS:
        opening = io.StringIO(text[:100_000])  # under the csv module's limit on a cell
        rows = csv.reader(opening, delimiter=separator, skipinitialspace=True)
        for above, cells in enumerate(islice(rows, HEADER_WITHIN)):
            header = [_key(cell) for cell in cells]
            for layout in layouts:
                missing = [name for name in layout if _key(name) not in header]
                if not missing:
                    return separator, above, header, layout
                nearest = min(nearest, missing, key=len)
    raise SlantError(
        f"{path} has no column named {' or '.join(map(repr, nearest))}. Give it a header row with "
        f"the columns {', '.join(layouts[0])}, separated by commas, tabs or semicolons."
    )
