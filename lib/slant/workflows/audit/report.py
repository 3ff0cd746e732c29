"""A finished audit: its page, its JSON and its table of items."""

import html
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
import plotly.graph_objects as go

from slant.circuits.circuit import Circuit
from slant.storage import spreadsheets
from slant.storage.files import check_suffix
from slant.storage.outputs import write_outputs
from slant.storage.tables import OWN, with_own
from slant.values.shown import Result
from slant.values.stats import as_json
from slant.workflows import pages
from slant.workflows.audit import audit_figures
from slant.workflows.lineup import Lineup
from slant.workflows.sentence_scores import summary_table

FORMAT = 2  # of the JSON
KIND = "audit"
PAGES, TABLES = (".html", ".htm"), spreadsheets.SUFFIXES


@dataclass(frozen=True, eq=False, repr=False)
class Audit(Result):
    """Displays as its page. `results` is what the JSON holds, with `Estimate`s for intervals."""

    results: Mapping[str, Any]
    circuit: Circuit | None
    own: Sequence[Any] = ()  # each item's cells in its file's other columns, which no page shows

    def __repr__(self) -> str:
        models = [repr(Lineup(self.results["models"]))] if "models" in self.results else []
        return "\n\n".join([self.caption(), *self.results["finding"], *models])

    def caption(self) -> str:
        return f"{self.results['model']} on {self.results['data']}"

    def for_print(self) -> pd.DataFrame:
        scores = self.results["scores"]
        kinds = {each["group"]: each for each in scores["groups"] if each["by"] == "bias_type"}
        return summary_table(scores | {"by_bias_type": kinds}, self.results["preference"])

    @property
    def figures(self) -> dict[str, go.Figure]:
        """The page's figures by section, each with a title of its own."""
        return audit_figures.every(self.results, self.circuit, self.caption())

    def _repr_html_(self) -> str:
        frame = 'title="The audit" sandbox="allow-scripts" style="width:100%;height:80vh;border:0"'
        return f'<iframe {frame} srcdoc="{html.escape(self.to_html())}"></iframe>'

    def to_html(self) -> str:
        return pages.audit(self.results, audit_figures.for_page(self.figures))

    def to_pandas(self) -> pd.DataFrame:
        """One row per item, with its sentences, their scores and the stereotype's leads."""
        table = pd.DataFrame(self.results["items"])
        table = table.drop(columns=table.filter(like="_tokens").columns)
        return with_own(table.assign(**{OWN: self.own}) if self.own else table)

    def save(self, path: str | Path) -> None:
        """To .html, the page and the JSON beside it. To .xlsx or .csv, the table of items."""
        write_outputs(self.files(Path(path).expanduser()), kind=KIND)

    def files(self, path: Path) -> dict[Path, bytes]:
        """What saving to `path` writes."""
        check_suffix(path, PAGES + TABLES)
        if path.suffix.lower() in TABLES:
            return {path: spreadsheets.table_bytes(self.to_pandas(), path)}
        results = f"{as_json(self.results)}\n"
        return {path: self.to_html().encode(), path.with_suffix(".json"): results.encode()}
