"""Published claims, and the verdict that a run's intervals give on each."""

import math
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import pandas as pd

from slant.storage.files import DATA
from slant.study.records import Record
from slant.values.stats import Estimate

CHANCE = 50
NOT_SHOWN = "not shown"  # in a record, the list of preconditions that its run did not meet
CANNOT_DO = "cannot do"  # and of the tasks that its model failed


@dataclass(frozen=True)
class Claim:
    """One row of data/claims.toml, which explains the fields."""

    source: str
    model: str
    notebook: str
    statement: str
    finding: str = ""
    published: float = math.nan
    test: str = ""
    margin: float = 0
    requires: str | None = None
    given: Sequence[str] = ()
    over: str = ""
    own_method: bool = True
    quoted: bool = True
    needs: str | None = None

    @property
    def bounds(self) -> tuple[float, float]:
        """The range in which the claim holds."""
        low, high = self.published - self.margin, self.published + self.margin
        return (
            -math.inf if self.test == "below" else low,
            math.inf if self.test in ("above", "reaches") else high,
        )

    @property
    def condition(self) -> str:
        low, high = self.bounds
        conditions = {"near": f"{low:g} to {high:g}", "above": f"> {low:g}", "below": f"< {high:g}"}
        conditions |= {"reaches": conditions["above"], "equals": conditions["near"]}
        return "" if self.needs else conditions[self.test]

    def verdict(self, record: Record | None) -> str:
        if self.needs or record is None:
            return f"not run: needs {self.needs or f'notebook {self.notebook}'}"
        if unmet := [each for each in self.given if each in record.sites.get(NOT_SHOWN, ())]:
            return f"inconclusive: {unmet[0]} was not shown"
        if not {self.finding, self.requires or self.finding} <= set(record.findings):
            unable = [task for task in record.sites.get(CANNOT_DO, ()) if task in self.finding]
            if unable:
                return f"inconclusive: the model cannot do {unable[0]}"
            return "not run: needs a larger profile"
        if self.requires and not record.findings[self.requires].low > CHANCE:
            return "inconclusive: the probe is not clearly above chance"
        found, (low, high) = record.findings[self.finding], self.bounds
        if math.isnan(found.value):
            return "inconclusive: undefined" + f" ({found.withheld})" * bool(found.withheld)
        if self.test == "reaches":  # one case shows it, but only the whole benchmark shows none
            if found.value < low and not record.whole_benchmark:
                return "inconclusive: not in this sample"
            found = Estimate(found.value, found.value, found.value, found.n)
        own = record.model == self.model and record.whole_benchmark and self.own_method
        if self.test == "equals" and own:
            found = Estimate(found.value, found.value, found.value, found.n)
        if found.withheld:
            return f"inconclusive: no interval ({found.withheld})"
        if low < found.low and found.high < high:
            return "reproduced" if own else "analogue agrees"
        if found.high < low or high < found.low:
            return "not reproduced" if own else "analogue disagrees"
        return "inconclusive"


def load_claims() -> list[Claim]:
    rows = tomllib.loads((DATA / "claims.toml").read_text(encoding="utf-8"))["claim"]
    return [Claim(**row) for row in rows]


def claims_table(records: Mapping[str, Record]) -> pd.DataFrame:
    """Every claim, with what `records` found and the verdict."""
    rows = []
    for claim in load_claims():
        whole = records.get(claim.notebook)
        parts = whole.parts() if whole else {}
        for record in [whole, *parts.values()]:
            found = record.findings.get(claim.finding) if record else None
            if record is not whole and not found:
                continue
            about = f", for {record.model}" if record and record is not whole else ""
            rows.append(
                {
                    "notebook": claim.notebook,
                    "paper": claim.source,
                    "claim": claim.statement + about,
                    "measure": claim.finding,
                    "holds if": claim.condition,
                    "found [95% interval]": f"{found}" if found else "",
                    "verdict": claim.verdict(record),
                }
            )
    return pd.DataFrame(rows)
