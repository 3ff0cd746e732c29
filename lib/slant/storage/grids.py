"""A table of any kind as numbered rows of cells: delimited text, xlsx, JSON, Parquet or a frame."""

import csv
import io
import json
import re
import zipfile
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import openpyxl
import pandas as pd
import pyarrow.parquet

from slant.errors import SlantError
from slant.storage.cells import MAX_CELL, Loose, Quoted
from slant.storage.sheets import sheet_rows

MAX_BYTES = 50 * 2**20
MAX_UNPACKED = 4 * MAX_BYTES  # of an xlsx or Parquet file
SEPARATORS = ",\t;|"
FENCE = re.compile(r"^ *(?:`{3,}|~{3,}) *[\w-]* *$", re.MULTILINE)  # of a block of code in Markdown

Rows: TypeAlias = Iterator[tuple[Any, list[Any]]]  # each with the number that its owner sees


class Grid(NamedTuple):
    """One way to read a table: by one separator, or as one sheet of a workbook."""

    rows: Callable[[], Rows]
    opening: Callable[[], Rows]  # the same, for finding a header: it takes any mistake below that
    separator: str = ""
    sheet: str = ""


def name_of(source: Any) -> str:
    return str(source) if isinstance(source, Path) else "the table"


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
            f"{path} is not UTF-8 text (see line {line}). Save it as 'CSV UTF-8'."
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
        return _frame(
            source.reset_index(allow_duplicates=True) if any(source.index.names) else source, labels
        )
    if not isinstance(source, Path):
        return _records(dict(enumerate(_listed(source, max_rows))), "the table")
    suffix = source.suffix.lower()
    if suffix in (".xlsx", ".xlsm"):
        return _workbook(source)
    if suffix == ".parquet":
        return _parquet(source, max_rows)
    if suffix in (".json", ".jsonl", ".ndjson"):
        return _records(read_json(source, max_rows), str(source))
    return delimited(source)


def check_size(where: Any, rows: int, max_rows: int) -> None:
    if rows > max_rows:
        raise SlantError(f"There are more than {max_rows:,} rows in {where}. Split it.")


def delimited(path: Path) -> list[Grid]:
    text = read_text(path)

    def rows(text: str, separator: str, strict: bool) -> Rows:
        number = 0
        try:
            for number, cells in enumerate(_cells(text, separator, strict), start=1):
                yield number, cells
        except csv.Error as error:
            if "field limit" in str(error):
                raise SlantError(
                    f"Row {number + 1} of {path} has a cell of over {MAX_CELL:,} characters. "
                    "Shorten it, or end it where it should end."
                ) from error
            raise SlantError(
                f"Row {number + 1} of {path} cannot be read ({error}). A cell that opens with a "
                "double quote must end with one, and each double quote inside it must be doubled."
            ) from error

    opening = text[:100_000]  # under the csv module's limit on a cell
    return [
        Grid(
            partial(rows, text, separator, True),
            partial(rows, opening, separator, False),
            separator,
        )
        for separator in SEPARATORS
    ]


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
    text, values, at, line = FENCE.sub("", read_text(path)), dict[int, Any](), 0, 1
    decoder, visible = json.JSONDecoder(), re.compile(r"\S")
    while start := visible.search(text, at):
        line += text.count("\n", at, start.start())
        try:
            if line in values:  # it would replace the other
                raise ValueError(f"line {line} has two values")
            values[line], at = decoder.raw_decode(text, start.start())
        except (ValueError, RecursionError) as error:
            raise SlantError(
                f"{path} is not JSON ({error}). Give one object to a line, or one list of them."
            ) from error
        check_size(path, len(values), max_rows)
        line += text.count("\n", start.start(), at)
    whole = next(iter(values.values())) if len(values) == 1 else None
    if isinstance(whole, dict) and isinstance(whole.get("data"), list):
        whole = whole["data"]
    if not isinstance(whole, list):
        return values
    check_size(path, len(whole), max_rows)
    return dict(enumerate(whole, 1))


def _listed(source: Any, max_rows: int) -> Iterator[Any]:
    """A Dataset's class labels are given by their names."""
    if isinstance(source, Mapping) or not hasattr(source, "__iter__"):
        raise SlantError(
            f"Give a path, a DataFrame, a Dataset or a list of rows, not a {type(source).__name__}."
            + " Choose one split of it." * hasattr(source, "num_rows")
        )
    is_dataset = hasattr(source, "with_format")
    labels = (
        {n: f.names for n, f in source.features.items() if hasattr(f, "names")}
        if is_dataset
        else {}
    )
    for count, row in enumerate(source.with_format(None) if is_dataset else source, start=1):
        check_size("the table", count, max_rows)
        named = {n: names[row[n]] for n, names in labels.items() if row[n] in range(len(names))}
        yield row | named if named else row


def _records(records: Mapping[int, Any], where: str) -> list[Grid]:
    """A field may be spelt differently from one record to the next. Twice in one is two columns."""
    keyed: dict[int, dict[tuple[str, int], Any]] = {}
    header: dict[tuple[str, int], str] = {}  # as each was first spelt
    for number, record in records.items():
        if not isinstance(record, Mapping):
            raise SlantError(f"Row {number} of {where} has no named fields. Make it an object.")
        keyed[number], met = {}, Counter[str]()
        for name, cell in record.items():
            met[own := key(name)] += 1
            keyed[number][own, met[own]] = cell
            header.setdefault((own, met[own]), name)

    def rows() -> Rows:
        yield "header", list(header.values())
        yield from ((number, list(map(record.get, header))) for number, record in keyed.items())

    return [Grid(rows, rows)]


def _frame(table: pd.DataFrame, labels: Iterable[Any]) -> list[Grid]:
    def rows() -> Rows:
        yield "header", list(table.columns)
        yield from zip(labels, map(list, table.itertuples(index=False)), strict=True)

    return [Grid(rows, rows)]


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


def _parquet(path: Path, max_rows: int) -> list[Grid]:
    with _unpacking(path, "Parquet") as found, pyarrow.parquet.ParquetFile(found) as file:
        check_size(path, file.metadata.num_rows, max_rows)
        groups = [file.metadata.row_group(i).total_byte_size for i in range(file.num_row_groups)]
        _check_unpacked(path, sum(groups))
        # A value that repeats is stored once, so any row may be as large as its whole group.
        schema = pyarrow.schema(
            (f.name, f.type.value_type if pyarrow.types.is_dictionary(f.type) else f.type)
            for f in file.schema_arrow
        )
        parts, size = [schema.empty_table()], 0
        for batch in file.iter_batches(max(1, MAX_BYTES // max([MAX_CELL, *groups]))):
            parts.append(pyarrow.table(batch).cast(schema))
            _check_unpacked(path, size := size + parts[-1].nbytes)
        table = pyarrow.concat_tables(parts).to_pandas(ignore_metadata=True)  # an index is a column
        table = table.drop(columns=table.filter(like="__index_level_").columns)
    return _frame(table, range(1, len(table) + 1))


def _workbook(path: Path) -> list[Grid]:
    @contextmanager
    def opened() -> Iterator[Any]:
        with _unpacking(path, "xlsx") as found:
            with zipfile.ZipFile(found) as archive:
                _check_unpacked(path, sum(member.file_size for member in archive.infolist()))
            with closing(openpyxl.load_workbook(found, read_only=True, data_only=True)) as book:
                yield book

    def rows(name: str) -> Rows:
        with opened() as book:
            yield from sheet_rows(book[name])

    with opened() as book:
        names = [sheet.title for sheet in book.worksheets if sheet.sheet_state == "visible"]
    return [Grid(partial(rows, name), partial(rows, name), sheet=name) for name in names]
