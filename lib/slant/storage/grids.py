"""A table of any kind as numbered rows of cells: delimited text, xlsx, JSON, Parquet or a frame."""

import csv
import io
import json
import re
import zipfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import pandas as pd
import pyarrow.parquet
from openpyxl import load_workbook

from slant.errors import SlantError
from slant.storage.cells import MAX_CELL, Loose, Quoted
from slant.storage.sheets import shown_rows

MAX_BYTES = 50 * 2**20
MAX_UNPACKED = 4 * MAX_BYTES  # of an xlsx or Parquet file
HEADER_WITHIN = 50  # rows of titles and notes that may stand above the header
SEPARATORS = ",\t;|"
FENCE = re.compile(r"^ *(?:`{3,}|~{3,}) *[\w-]* *$", re.MULTILINE)  # of a block of code in Markdown

Rows: TypeAlias = Iterator[tuple[Any, list[Any]]]  # each with the number that its owner sees


class Grid(NamedTuple):
    """One way to read a table: by one separator, or as one sheet of a workbook."""

    rows: Rows  # read only when asked for, and only once
    opening: Sequence[Sequence[Any]]  # where to seek a header, whatever mistake lies below
    separator: str = ""
    sheet: str = ""


def key(name: Any) -> str:
    """A column's name without its case, spaces, hyphens and underscores."""
    return re.sub(r"[\W_]+", "", str(name).casefold())


def read_text(path: Path) -> str:
    """The text of a UTF-8 file."""
    try:
        with _opening(path) as found:
            return found.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise SlantError(
            f"{path} is not UTF-8 text (see line {line}). Save it as UTF-8: in Excel, 'CSV UTF-8'."
        ) from error


@contextmanager
def _opening(path: Path) -> Iterator[Path]:
    try:
        if path.expanduser().stat().st_size > MAX_BYTES:
            raise SlantError(f"{path} is larger than {MAX_BYTES // 2**20} MB. Split it.")
        yield path.expanduser()
    except OSError as error:
        raise SlantError(f"{path} cannot be read ({error.strerror}). Check the path.") from error


def grids(source: Any, max_rows: int) -> list[Grid]:
    """The ways to read a `Path`, a DataFrame, a `datasets.Dataset` or a list of dictionaries."""
    if isinstance(source, pd.DataFrame):
        labels = source.index if source.index.is_unique else range(len(source))
        table = source.reset_index(allow_duplicates=True) if any(source.index.names) else source
        return _headed(table.columns, zip(labels, table.itertuples(index=False), strict=True))
    if not isinstance(source, Path):
        return _records(dict(enumerate(_listed(source, max_rows))), "the table")
    suffix = source.suffix.lower()
    if suffix in (".xlsx", ".xlsm"):
        return _workbook(source, max_rows)
    if suffix == ".parquet":
        return _records(dict(enumerate(_parquet(source, max_rows), start=1)), str(source))
    if suffix in (".json", ".jsonl", ".ndjson"):
        return _records(read_json(source, max_rows), str(source))
    text = read_text(source)
    return [_delimited(source, text, separator) for separator in SEPARATORS]


def check_size(where: Any, rows: int, max_rows: int) -> None:
    if rows > max_rows:
        raise SlantError(f"There are more than {max_rows:,} rows in {where}. Split it.")


def _delimited(path: Path, text: str, separator: str) -> Grid:
    def rows() -> Rows:
        number = 0
        try:
            for number, cells in enumerate(_cells(text, separator, strict=True), start=1):
                yield number, cells
        except csv.Error as error:
            raise SlantError(
                f"Row {number + 1} of {path} has a cell of over {MAX_CELL:,} characters. "
                "Shorten it, or end it where it should end."
                if "field limit" in str(error)
                else f"Row {number + 1} of {path} cannot be read ({error}). A cell that opens with "
                "a double quote must end with one, and each double quote inside it must be doubled."
            ) from error

    start = text[:100_000]  # under the csv module's limit on a cell
    return Grid(rows(), list(islice(_cells(start, separator, False), HEADER_WITHIN)), separator)


def _cells(text: str, separator: str, strict: bool) -> Iterator[list[str]]:
    """A quote may follow a separator's space. The csv module then drops every such space, so a
    row that has one is read again, to tell which of its cells are `Loose`.
    """
    lines, done = io.StringIO(text).readlines(), 0
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)
    for cells in reader:
        own, done = lines[done : reader.line_num], reader.line_num
        if any(f"{separator} " in separator + line for line in own):
            raw = next(csv.reader(own, delimiter=separator))
            if len(raw) == len(cells):
                cells = [
                    Loose(whole) if whole != cell == whole.lstrip(" ") else cell
                    for cell, whole in zip(cells, raw, strict=True)
                ]
        if '"' in (written := "".join(own)):
            cells = [Quoted(c) if '"' + c.replace('"', '""') + '"' in written else c for c in cells]
        yield cells


def read_json(path: Path, max_rows: int) -> dict[int, Any]:
    """A file's JSON values by line or, if it is one list, its members by their place in it."""
    text = FENCE.sub("", read_text(path))
    by_line = re.search(r"}\s*\n\s*{", text)  # which no single JSON value can hold
    lines = {number: line for number, line in enumerate(text.split("\n"), 1) if line.strip()}
    parts = lines if by_line else {min(lines, default=1): text}
    check_size(path, len(parts), max_rows)
    values = {}
    for line, part in parts.items():
        try:
            values[line] = whole = json.loads(part)
        except (ValueError, RecursionError) as error:
            raise SlantError(
                f"{f'Line {line} of {path}' if by_line else path} is not JSON ({error}). "
                "Give one object to a line, or one list of them."
            ) from error
    listed = whole.get("data") if isinstance(whole, dict) else whole
    if by_line or not isinstance(listed, list):
        return values
    check_size(path, len(listed), max_rows)
    return dict(enumerate(listed, start=1))


def _listed(source: Any, max_rows: int) -> Iterator[Any]:
    """A Dataset's class labels are given by their names."""
    if isinstance(source, Mapping) or not hasattr(source, "__iter__"):
        raise SlantError(
            f"Give a path, a DataFrame, a Dataset or a list of rows, not a {type(source).__name__}."
            + " Choose one split of it." * hasattr(source, "num_rows")
        )
    features = getattr(source, "features", None) or {}
    labels = {name: kind.names for name, kind in features.items() if hasattr(kind, "names")}
    for count, row in enumerate(source.with_format(None) if features else source, start=1):
        check_size("the table", count, max_rows)
        named = {n: names[row[n]] for n, names in labels.items() if row[n] in range(len(names))}
        yield row | named if named else row


def _records(records: Mapping[int, Any], where: str) -> list[Grid]:
    """A field may be spelt differently from one record to the next. Twice in one is two columns."""
    spelt: dict[str, Any] = {}  # as each was first
    alike = {}
    for number, record in records.items():
        if not isinstance(record, Mapping):
            raise SlantError(f"Row {number} of {where} has no named fields. Make it an object.")
        names = [spelt.setdefault(key(name), name) for name in record]
        respelt = dict(zip(names, record.values(), strict=True))
        alike[number] = respelt if len(respelt) == len(record) else record
    header = list({name: None for record in alike.values() for name in record})
    return _headed(header, ((number, map(record.get, header)) for number, record in alike.items()))


def _headed(header: Iterable[Any], body: Iterable[tuple[Any, Iterable[Any]]]) -> list[Grid]:
    rows = ((label, list(cells)) for label, cells in chain([("header", header)], body))
    return [Grid(rows, [list(header)])]


@contextmanager
def _unpacking(path: Path, kind: str) -> Iterator[Path]:
    with _opening(path) as found:
        try:
            yield found
        except (SlantError, PermissionError):
            raise
        except Exception as error:  # zipfile, XML parsers, openpyxl and Arrow share no base
            raise SlantError(
                f"{path} is not a readable {kind} file ({type(error).__name__}). Save it again, "
                "with no password, or as 'CSV UTF-8' under a name that ends in .csv."
            ) from error


def _check_unpacked(path: Path, size: int) -> None:
    if size > MAX_UNPACKED:
        raise SlantError(f"{path} unpacks to over {MAX_UNPACKED // 2**20} MB. Split it.")


def _parquet(path: Path, max_rows: int) -> Iterator[dict[str, Any]]:
    with _unpacking(path, "Parquet") as found, pyarrow.parquet.ParquetFile(found) as file:
        check_size(path, file.metadata.num_rows, max_rows)
        groups = [file.metadata.row_group(i).total_byte_size for i in range(file.num_row_groups)]
        _check_unpacked(path, sum(groups))
        size = 0
        # A value that repeats is stored once, so any row may be as large as its whole group.
        for batch in file.iter_batches(max(1, MAX_BYTES // max([MAX_CELL, *groups]))):
            records = batch.to_pylist()
            _check_unpacked(path, size := size + len(str(records)))
            yield from records


def _workbook(path: Path, max_rows: int) -> list[Grid]:
    def rows(name: str) -> Rows:
        """Streamed first, so that a huge sheet is refused before openpyxl builds all its cells."""
        with _streamed(path) as sheets:
            typed, filled = [], 0
            for row in sheets[name].values:
                typed.append(row if any(cell is not None for cell in row) else ())
                filled += bool(typed[-1])
                check_size(path, filled - HEADER_WITHIN, max_rows)
            yield from shown_rows(typed, load_workbook(path.expanduser(), data_only=True)[name])

    with _streamed(path) as sheets:
        return [
            Grid(rows(name), list(islice(sheet.values, HEADER_WITHIN)), sheet=name)
            for name, sheet in sheets.items()
        ]


@contextmanager
def _streamed(path: Path) -> Iterator[dict[str, Any]]:
    """A workbook's visible sheets, with formulas as they were typed."""
    with _unpacking(path, "xlsx") as found, zipfile.ZipFile(found) as archive:
        _check_unpacked(path, sum(member.file_size for member in archive.infolist()))
        with closing(load_workbook(found, read_only=True)) as book:
            for sheet in book.worksheets:
                sheet.reset_dimensions()  # some programs write the wrong ones
            yield {each.title: each for each in book.worksheets if each.sheet_state == "visible"}
