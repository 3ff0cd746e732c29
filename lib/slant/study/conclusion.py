"""How a notebook ends: its findings beside the recorded `full` run's and the paper's."""

import html
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from slant.model.state import fingerprint
from slant.study.claims import load_claims
from slant.study.records import MIME_TYPE, Record, load_records
from slant.study.setting import Study
from slant.values.stats import Estimate


@dataclass(frozen=True)
class Conclusion:
    """Displays as two tables, and carries the record that `slant reproduce` saves."""

    record: Record
    recorded: Record | None

    def findings(self) -> pd.DataFrame:
        """Each finding in this run, in the recorded `full` run and in the paper."""
        runs = {"this run": self.record, "recorded full run": self.recorded}
        columns = {
            name: {finding: f"{estimate}" for finding, estimate in run.findings.items()}
            for name, run in runs.items()
            if run
        }
        published = {c.finding: f"{c.published:g}" for c in load_claims() if c.quoted}
        table = pd.DataFrame(columns)
        table = table.assign(published=table.index.map(published))
        return table.dropna(axis="columns", how="all").fillna("")

    def verdicts(self) -> pd.DataFrame:
        claims = [claim for claim in load_claims() if claim.notebook == self.record.notebook]
        rows = [(claim.verdict(self.record), claim.verdict(self.recorded)) for claim in claims]
        statements = [claim.statement for claim in claims]
        return pd.DataFrame(rows, statements, ["this run", "recorded full run"])

    def _repr_mimebundle_(self, **_: Any) -> dict[str, Any]:
        caption = f"This run: {self.record.model} on {self.record.data}."
        if self.recorded:
            caption += f" Recorded full run: {self.recorded.model} on {self.recorded.data}."
        caption += " Brackets hold 95% intervals."
        tables = [table for table in (self.findings(), self.verdicts()) if len(table)]
        return {
            "text/plain": "\n\n".join([caption, *(table.to_string() for table in tables)]),
            "text/html": f"<p>{html.escape(caption)}</p>" + "".join(t.to_html() for t in tables),
            MIME_TYPE: self.record.to_json(),
        }


def conclude(
    study: Study,
    notebook: str,
    findings: Mapping[str, Estimate],
    sites: Mapping[str, Sequence[Any]] | None = None,
    data: str = "",
) -> Conclusion:
    """Record what the notebook with this number found, on `data` if not the profile's items."""
    record = Record(
        notebook=notebook,
        model=study.model_name,
        data=data or study.data_name,
        whole_benchmark=study.profile.public and study.profile.items is None,
        seed=study.seed,
        findings={
            name: found for name, found in findings.items() if found.n
        },  # 0 where it was not run
        sites={name: [str(site) for site in group] for name, group in (sites or {}).items()},
        provenance=study.asked | {"weights": fingerprint(study.model)},
    )
    return Conclusion(record, load_records().get(notebook))
