"""A workbook's sheet as it looks: a cell that is merged down several rows stands in each."""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from openpyxl.utils.cell import range_boundaries
from openpyxl.utils.escape import unescape


def sheet_rows(sheet: Any) -> Iterator[tuple[int, list[Any]]]:
    """The numbered rows of a read-only openpyxl sheet. An empty row stays empty."""
    sheet.reset_dimensions()  # some programs write the wrong ones
    merges, carried = _merges(sheet), dict[int, tuple[int, Any]]()
    for number, values in enumerate(sheet.iter_rows(values_only=True), start=1):
        cells = {i: unescape(x) if isinstance(x, str) else x for i, x in enumerate(values)}
        if any(x is not None for x in values):
            cells |= {i: value for i, (last, value) in carried.items() if number <= last}
        carried |= {i: (last, cells.get(i)) for i, last in merges.get(number, ())}
        yield number, [cells.get(i) for i in range(max(cells, default=-1) + 1)]


def _merges(sheet: Any) -> dict[int, list[tuple[int, int]]]:
    """By its first row, each merge's first column and last row.

    openpyxl lists merges only after building every cell, too late to refuse a huge file quickly.
    """
    with sheet._get_source() as source:
        spans = re.findall(rb'<(?:\w+:)?mergeCell\s+ref="([A-Z]+\d+:[A-Z]+\d+)"', source.read())
    merges = defaultdict(list)
    for span in spans:
        left, top, _, bottom = range_boundaries(span.decode())
        merges[top].append((left - 1, bottom))
    return merges
