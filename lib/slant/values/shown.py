"""How results show themselves: in Jupyter, and as tables for a paper."""

import re
from abc import ABC, abstractmethod
from numbers import Real
from typing import Any

import pandas as pd
import plotly.graph_objects as go

from slant.errors import check_count
from slant.storage.provenance import stamp
from slant.values.stats import Estimate, number

_LATEX = str.maketrans(
    {mark: f"\\{mark}" for mark in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": "$<$", ">": "$>$", "|": "$|$", "[": "{[}", "]": "{]}", "*": "{*}"}
    | {"−": "$-$", "×": r"$\times$", "←": r"$\leftarrow$", "→": r"$\to$", "Δ": r"$\Delta$"}
)


class Result(ABC):
    """Has a tidy table, which also goes to Markdown and LaTeX, with its caption and provenance."""

    @abstractmethod
    def to_pandas(self) -> pd.DataFrame: ...

    @abstractmethod
    def caption(self) -> str:
        """What was measured, in which model and on what data."""

    def for_print(self) -> pd.DataFrame:
        """The table as a reader wants it: by default, with each estimate in one cell."""
        table = self.to_pandas()
        if "low" not in table:
            return table
        parts = table.reindex(columns=["value", "low", "high", "n", "withheld"])
        rows = parts.astype(object).where(parts.notna() | (parts.columns != "withheld"), None)
        cells = [format(Estimate(*row)) for row in rows.itertuples(index=False)]
        return table.drop(columns=parts.columns, errors="ignore").assign(**{"value [95%]": cells})

    def to_markdown(self, rows: int | None = None) -> str:
        """The table, or its first `rows`."""
        header, *body = ([_markdown(cell) for cell in row] for row in self._cells(rows))
        lines = [f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *body)]
        return "\n".join([*lines, "", _markdown(f"{self.caption().rstrip('.')}. {stamp()}"), ""])

    def to_latex(self, rows: int | None = None) -> str:
        """The same as a `table`, which needs the package booktabs."""
        cells = self._cells(rows)
        header, *body = (" & ".join(x.translate(_LATEX) for x in row) + r" \\" for row in cells)
        caption = " ".join(self.caption().split()).translate(_LATEX)
        opening = f"% {stamp()}", r"\begin{table}", r"\centering", rf"\caption{{{caption}}}"
        grid = rf"\begin{{tabular}}{{{'l' * len(cells[0])}}}", r"\toprule", header, r"\midrule"
        closing = r"\bottomrule", r"\end{tabular}", r"\end{table}", ""
        return "\n".join([*opening, *grid, *body, *closing])

    def _cells(self, rows: int | None) -> list[list[str]]:
        check_count(1 if rows is None else rows)
        table = self.for_print().iloc[:rows]
        table = table.reset_index(allow_duplicates=True) if any(table.index.names) else table
        return [list(map(_text, row)) for row in (table.columns, *table.itertuples(index=False))]


class Drawn(Result):
    """A result that Jupyter shows as its figure."""

    @abstractmethod
    def draw(self) -> go.Figure: ...

    def __repr__(self) -> str:
        table = self.for_print()
        shown = {"index": any(table.index.names), "max_rows": 40, "float_format": "{:.3g}".format}
        return f"{self.caption()}\n{table.to_string(**shown)}"

    def _repr_mimebundle_(self, **keywords: Any) -> dict[str, Any]:
        return self.draw()._repr_mimebundle_(**keywords) | {"text/plain": repr(self)}


def _text(cell: Any) -> str:
    if cell is None or (isinstance(cell, Real) and pd.isna(cell)):
        return ""
    return number(cell, ".4g") if isinstance(cell, float) else " ".join(str(cell).split())


def _markdown(text: str) -> str:
    return re.sub(r"[\\`*_|<>&$~]|\](?=[(\[])", r"\\\g<0>", " ".join(text.split()))
