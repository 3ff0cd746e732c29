"""A finished scorecard: its figures, its verdict, and how it is shown."""

import html
from collections.abc import Mapping
from dataclasses import dataclass

import pandas as pd

from slant.benchmarks.forms import ARROW
from slant.errors import SlantError
from slant.values.axes import Axis
from slant.values.shown import Result
from slant.values.stats import Estimate, number, tidy

COLUMNS = ("before", "after", "change", "random edit", "change − random edit")
SHARE = "% of before"  # a further column, which is not displayed


@dataclass(frozen=True, eq=False, repr=False)
class Scorecard(Result):
    """Estimates by (measure, column). The last three `COLUMNS` are paired differences."""

    title: str
    verdict: str  # what the figures amount to, in words
    data: str
    axis: Axis
    estimates: Mapping[tuple[str, str], Estimate]
    items: pd.DataFrame  # measure, item, cluster, before, after

    def __getitem__(self, key: tuple[str, str]) -> Estimate:
        if key not in self.estimates:
            measures = ", ".join(map(repr, dict.fromkeys(name for name, _ in self.estimates)))
            raise SlantError(
                f"Give (measure, column): one of {measures}, and one of {COLUMNS}. To add the "
                "gaps for sentences that are not about an axis, pass that `axis`."
            )
        return self.estimates[key]

    def to_pandas(self) -> pd.DataFrame:
        """A row for each estimate: group, measure, column, value, low, high and n."""
        return tidy(self._grouped((*COLUMNS, SHARE)), "group", "measure", "column")

    def _grouped(self, columns: tuple[str, ...]) -> dict[tuple[str, str, str], Estimate]:
        axis, facts = self.axis, ("", *self.axis.labels, "against a stereotype")
        answers = f"{axis.answer_label} probability", axis.neutral_label

        def of_forms(*openings: str) -> list[str]:
            every = dict.fromkeys(measure for measure, _ in self.estimates if ARROW in measure)
            return [measure for measure in every if measure.startswith(openings)]

        bias = ["net lead", "raw lead", "stereotype gap", "absolute gap", "SS"]
        gaps = [f"factual gap, {which}".removesuffix(", ") for which in facts]
        groups = {
            "bias": bias + of_forms("stereotype gap", "association"),
            "facts": gaps + of_forms("factual gap"),
            "defaults": of_forms("default"),
            "ability": [*answers, "LMS", "log perplexity", *of_forms("mentions", "repetition")],
        }
        return {
            (group, measure, column): self.estimates[measure, column]
            for group, measures in groups.items()
            for measure in measures
            for column in columns
            if (measure, column) in self.estimates
        }

    def caption(self) -> str:
        return f"{self.title}. {self.data}"

    def for_print(self) -> pd.DataFrame:
        return self._shown().rename_axis(["group", "measure"])

    def _shown(self) -> pd.DataFrame:
        rows: dict[tuple[str, str], dict[str, str]] = {}
        for (group, measure, column), found in self._grouped(COLUMNS).items():
            cell = number(found.value, ".2f") if column in COLUMNS[:2] else format(found)
            rows.setdefault((group, measure), {})[column] = cell
        return pd.DataFrame.from_dict(rows, orient="index")

    def __repr__(self) -> str:
        return "\n\n".join([self.title, self.verdict, self._shown().to_string(), self.data])

    def _repr_html_(self) -> str:
        title, words, data = map(html.escape, (self.title, self.verdict, self.data))
        return f"<p><b>{title}</b></p><p>{words}</p>{self._shown().to_html()}<p>{data}</p>"
