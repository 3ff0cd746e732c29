"""A workbook's sheet as it looks: a cell that is merged down several rows stands in each."""

import re
from collections.abc import Iterable, Iterator, Sequence
from decimal import ROUND_HALF_UP, Decimal, localcontext
from itertools import zip_longest
from typing import Any

from openpyxl.utils.escape import unescape

from slant.storage.cells import Unshown

_NUMBER_FORMAT = re.compile(r"(#,##)?0(?:\.(0+))?(%?)")


def shown_rows(typed: Iterable[Sequence[Any]], sheet: Any) -> Iterator[tuple[int, list[Any]]]:
    """openpyxl gives formulas or their values: `typed` has the first, and `sheet` the second."""
    tops = {place: span.start_cell for span in sheet.merged_cells.ranges for place in span.left}
    merged_width = max((column for _, column in tops), default=0)
    for number, row in enumerate(typed, start=1):
        width = max(len(row), merged_width) if row else 0
        cells = [tops.get((number, i + 1)) or sheet.cell(number, i + 1) for i in range(width)]
        yield number, [_shown(*both) for both in zip_longest(cells, row)]


def _shown(cell: Any, typed: Any) -> Any:
    value = cell.value
    # For a formula that it has not worked out, a program stores nothing, or 0.
    if not value and cell.data_type == "n" and typed not in (None, value):
        fix = "Open the file in a spreadsheet program and save it, or paste the cells as values."
        return Unshown("a formula with no stored value", fix)
    if isinstance(value, str):
        return unescape(value)
    if isinstance(value, bool):
        return str(value).upper()
    if not isinstance(value, int | float) or cell.number_format.lower() in ("general", "@"):
        return value
    if not (found := _NUMBER_FORMAT.fullmatch(cell.number_format)):
        return Unshown(f"a number stored as {value} and shown as {cell.number_format!r}")
    grouped, decimals, percent = found.groups("")
    with localcontext(rounding=ROUND_HALF_UP):
        return format(Decimal(str(value)), f"{',' * bool(grouped)}.{len(decimals)}{percent or 'f'}")
