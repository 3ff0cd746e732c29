"""Writing a table for a spreadsheet, which would run any text that begins like a formula."""

import io
from pathlib import Path

import pandas as pd
from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE

SUFFIXES = (".xlsx", ".csv")


def table_bytes(table: pd.DataFrame, path: Path) -> bytes:
    """A workbook can mark a cell as text. In CSV, such text gets a leading apostrophe."""
    if path.suffix.lower() == ".csv":
        marked = table.map(
            lambda x: f"'{x}" if isinstance(x, str) and x[:1] in [*"=+-@\t\r"] else x
        )
        return marked.to_csv(index=False).encode("utf-8-sig")
    legal = table.map(lambda x: ILLEGAL_CHARACTERS_RE.sub("\ufffd", x) if isinstance(x, str) else x)
    with pd.ExcelWriter(content := io.BytesIO(), engine="openpyxl") as writer:
        legal.to_excel(writer, index=False)
        for row in writer.book.active.iter_rows():
            for cell in row:
                cell.data_type = "s" if isinstance(cell.value, str) else cell.data_type
    return content.getvalue()
