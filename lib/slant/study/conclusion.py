"""How a notebook ends: its findings beside a recorded run's and the paper's."""

import html
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from slant.errors import SlantError
from slant.model.state import fingerprint
from slant.study.claims import load_claims
from slant.study.records import MIME_TYPE, Record, recorded
from slant.study.setting import Study
from slant.values.shown import Result
from slant.values.stats import Estimate

MOST_ROWS = 10


@dataclass(frozen=True)
class Conclusion(Result):
    """Displays as one short table, and carries the whole record, which `slant reproduce` saves."""

    record: Record
    recorded: Record | None
    rows: Sequence[str]
    lesson: bool  # then the recorded run stands alone, since this one ran smaller cases

    def to_pandas(self) -> pd.DataFrame:
        """The findings named in `rows`, with the paper's figure and the verdict on its claim."""
        runs = {} if self.lesson and self.recorded else {"this run": self.record}
        runs |= {"recorded run": self.recorded} if self.recorded else {}
        columns = {
            name: {row: f"{run.findings[row]}" for row in self.rows if row in run.findings}
            for name, run in runs.items()
        }
        claims = [claim for claim in load_claims() if claim.notebook == self.record.notebook]
        judged = next(iter(runs.values()))
        columns["published"] = {c.finding: f"{c.published:g}" for c in claims if c.quoted}
        columns["verdict"] = {c.finding: c.verdict(judged).partition(":")[0] for c in claims}
        table = pd.DataFrame(columns, pd.Index(self.rows, name="finding"))
        return table.dropna(how="all").dropna(axis="columns", how="all").fillna("")

    def caption(self) -> str:
        ours = f"This run, which any verdict is on: {self.record.model} on {self.record.data}. "
        theirs = f"{self.recorded.shown.label}. " if self.recorded else ""
        return f"{'' if self.lesson and theirs else ours}{theirs}Brackets hold 95% intervals."

    def _repr_mimebundle_(self, **_: Any) -> dict[str, Any]:
        table = self.to_pandas().rename_axis(None)
        return {
            "text/plain": f"{self.caption()}\n\n{table.to_string()}",
            "text/html": f"<p>{html.escape(self.caption())}</p>{table.to_html()}",
            MIME_TYPE: self.record.to_json(),
        }


def conclude(
    study: Study,
    notebook: str,
    findings: Mapping[str, Estimate],
    rows: Sequence[str],
    sites: Mapping[str, Sequence[Any]] | None = None,
    data: str = "",
    beside: str = "full",
) -> Conclusion:
    """Record what a notebook found, on `data` if not the run's items, and show `rows` of it."""
    if len(rows) > MOST_ROWS:
        raise SlantError(f"A notebook closes with {MOST_ROWS} rows at most, not {len(rows)}.")
    record = Record(
        notebook=notebook,
        model=study.model_name,
        data=data or study.data_name,
        whole_benchmark=study.public and study.profile.items is None,
        seed=study.seed,
        findings={name: found for name, found in findings.items() if found.n},  # 0: not run
        sites={name: [str(site) for site in group] for name, group in (sites or {}).items()},
        provenance=study.asked | {"weights": fingerprint(study.model)},
    )
    return Conclusion(record, recorded(beside).get(notebook), rows, study.lesson)
