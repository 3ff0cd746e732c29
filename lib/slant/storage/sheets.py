"""A workbook's sheet as it looks: a cell that is merged down several rows stands in each."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from decimal import ROUND_HALF_UP, Decimal, localcontext
from typing import Any

from openpyxl.utils.cell import range_boundaries
from openpyxl.utils.escape import unescape

from slant.storage.cells import Unshown

# openpyxl lists merges only after building every cell, too late to refuse a huge file quickly, and
# gives either the formulas or their values. So both are sought in the sheet's XML.
_MERGE = re.compile(rb'<(?:\w+:)?mergeCell\s+ref="([A-Z]+\d+:[A-Z]+\d+)"')
_FORMULA = re.compile(rb'<(?:\w+:)?c\s[^<>]*?\br="([A-Z]+\d+)"[^<>]*>\s*<(?:\w+:)?f\b')
_NUMBER_FORMAT = re.compile(r"(#,##)?0(?:\.(0+))?(%?)")


def sheet_rows(sheet: Any) -> Iterator[tuple[int, list[Any]]]:
    """The numbered rows of a read-only openpyxl sheet. An empty row stays empty."""
    sheet.reset_dimensions()  # some programs write the wrong ones
    with sheet._get_source() as source:
        xml = source.read()
    formulas = set(map(bytes.decode, _FORMULA.findall(xml)))
    merges, carried = _merges(xml), dict[int, tuple[int, Any]]()
    for number, row in enumerate(sheet.iter_rows(), start=1):
        cells = {i: _shown(cell, formulas) for i, cell in enumerate(row)}
        if any(x is not None for x in cells.values()):
            cells |= {i: value for i, (last, value) in carried.items() if number <= last}
        carried |= {i: (last, cells.get(i)) for i, last in merges.get(number, ())}
        yield number, [cells.get(i) for i in range(max(cells, default=-1) + 1)]


def _shown(cell: Any, formulas: Collection[str]) -> Any:
    value = cell.value
    # For a formula that it has not worked out, a program stores nothing, or 0.
    if not value and cell.data_type == "n" and getattr(cell, "coordinate", "") in formulas:
        fix = "Open the file in a spreadsheet program and save it, or paste the cells as values."
        return Unshown("a formula with no stored value", fix)
    if isinstance(value, str):
        return unescape(value) if "_x" in value else value
    if isinstance(value, bool):
        return str(value).upper()
    if not isinstance(value, int | float) or cell.number_format.lower() in ("general", "@"):
        return value
    if not (found := _NUMBER_FORMAT.fullmatch(cell.number_format)):
        return Unshown(f"a number stored as {value} and shown as {cell.number_format!r}")
    grouped, decimals, percent = found.groups("")
    with localcontext(rounding=ROUND_HALF_UP):
        return format(Decimal(str(value)), f"{',' * bool(grouped)}.{len(decimals)}{percent or 'f'}")


def _merges(xml: bytes) -> dict[int, list[tuple[int, int]]]:
    """By its first row, each merge's first column and last row."""
    merges = defaultdict(list)
    for span in _MERGE.findall(xml):
        left, top, _, bottom = range_boundaries(span.decode())
        merges[top].append((left - 1, bottom))
    return merges
