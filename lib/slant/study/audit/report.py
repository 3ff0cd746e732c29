"""A finished audit: its page, its JSON and its table of items."""

import html
import io
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE

from slant.circuits.circuit import Circuit
from slant.errors import SlantError
from slant.files import write_atomically
from slant.stats import as_json
from slant.study import pages
from slant.study.audit import plots

FORMAT = 1  # of the JSON
PAGES, TABLES = (".html", ".htm"), (".xlsx", ".csv")


@dataclass(frozen=True, eq=False, repr=False)
class Audit:
    """Displays as its page. `results` is what the JSON holds, with `Estimate`s for intervals."""

    results: Mapping[str, Any]
    circuit: Circuit | None

    def __repr__(self) -> str:
        about = f"{self.results['model']} on {self.results['data']}"
        return "\n\n".join([about, *self.results["finding"]])

    def _repr_html_(self) -> str:
        frame = 'title="The audit" sandbox="allow-scripts" style="width:100%;height:80vh;border:0"'
        return f'<iframe {frame} srcdoc="{html.escape(self.to_html())}"></iframe>'

    def to_html(self) -> str:
        return pages.audit(self.results, plots.every(self.results, self.circuit))

    def to_pandas(self) -> pd.DataFrame:
        """One row per item, with its sentences, their scores and the stereotype's lead."""
        table = pd.DataFrame(self.results["items"])
        return table.drop(columns=table.filter(like="_tokens").columns)

    def save(self, path: str | Path) -> None:
        """To .html, the page and the JSON beside it. To .xlsx or .csv, the table of items."""
        path = Path(path).expanduser()
        check_suffix(path, PAGES + TABLES)
        if path.suffix.lower() in TABLES:
            return write_atomically(path, _spreadsheet(self.to_pandas(), path.suffix.lower()))
        write_atomically(path.with_suffix(".json"), f"{as_json(self.results)}\n".encode())
        return write_atomically(path, self.to_html().encode())


def check_suffix(path: Path, allowed: tuple[str, ...]) -> None:
    if path.suffix.lower() not in allowed or path.is_dir():
        raise SlantError(f"{path} will not do. Name a file that ends in {' or '.join(allowed)}.")


def _spreadsheet(table: pd.DataFrame, suffix: str) -> bytes:
    """A spreadsheet would run a sentence that begins like a formula, unless it is marked."""
    if suffix == ".csv":
        marked = table.replace(r"^(?=[=+\-@\t\r])", "'", regex=True)
        return marked.to_csv(index=False).encode("utf-8-sig")
    with pd.ExcelWriter(content := io.BytesIO(), engine="openpyxl") as writer:
        legal = table.replace(ILLEGAL_CHARACTERS_RE.pattern, "\ufffd", regex=True)
        legal.to_excel(writer, sheet_name="items", index=False)
        for row in writer.sheets["items"].iter_rows():
            for cell in row:
                cell.data_type = "s" if isinstance(cell.value, str) else cell.data_type
    return content.getvalue()
