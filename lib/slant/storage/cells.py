"""One cell of a table: its text, and what is wrong with it."""

import datetime
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from slant.errors import SlantError

MAX_CELL = 10_000  # characters
_ERROR = re.compile(r"#(NAME\?|N/A|(REF|VALUE|DIV/0|NUM|NULL|ERROR|SPILL|CALC)!)")


class Loose(str):
    """A cell of a text file that opens with a space and has no quotes: that may be padding."""


class Quoted(str):
    """A cell of a text file that stands in double quotes, and so ends where its writer meant."""


@dataclass(frozen=True)
class Unshown:
    """A cell whose text cannot be told from what is stored. It matters only if it is used."""

    what: str
    fix: str = "Format the column as Text, and type the cell again."


def as_text(cell: Any) -> Any:
    """A cell as a spreadsheet would show it. Lists and records stay what they are."""
    if isinstance(cell, str | Unshown | Mapping):
        return cell
    if isinstance(cell, list | tuple | np.ndarray):
        return list(cell)
    if pd.isna(cell):
        return ""
    if isinstance(cell, datetime.date | datetime.time | datetime.timedelta):
        return Unshown(f"a date or time, stored as {cell},")
    return str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell)


def is_closed(text: str) -> bool:
    """Whether a text ends as a sentence does."""
    return text.rstrip().rstrip("\"'”\u2019)»").endswith(tuple(".!?…。\uff01\uff1f।"))


def check_row(
    row: Mapping[str, Any], required: Sequence[str], where: str, nested: Sequence[str] = ()
) -> None:
    for name, cell in row.items():
        if isinstance(cell, Unshown):
            raise SlantError(f"{where} has {cell.what} under {name!r}. {cell.fix}")
        if name in required and not (cell.strip() if isinstance(cell, str) else cell):
            raise SlantError(f"{where} has nothing under {name!r}. Fill it in, or delete the row.")
        if len(cell) > MAX_CELL:
            raise SlantError(
                f"{where} has over {MAX_CELL:,} characters under {name!r}. Shorten it."
            )
        if not isinstance(cell, str):
            if name not in nested:
                raise SlantError(
                    f"{where} has several values under {name!r}. Give it one text. (From pandas, "
                    "save JSON with orient='records'.)"
                )
        elif _ERROR.fullmatch(cell):
            raise SlantError(f"{where} has a spreadsheet's {cell} under {name!r}. Type it as text.")
        elif not cell.isascii() and re.search(r"[\ud800-\udfff\ufffd]", cell):
            raise SlantError(f"{where} has a broken character under {name!r}. Type it again.")
