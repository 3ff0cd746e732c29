"""`slant.score`: a model's preference on a benchmark or a sentence file, as data and as text."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import pandas as pd

from slant.benchmarks import items, preference, stereoset
from slant.benchmarks.results import MEASURES
from slant.model.lens import Model, check_model, on
from slant.model.state import hashes_once
from slant.storage.files import shareable_name
from slant.storage.tables import with_own
from slant.values.shown import Result
from slant.workflows.lineup import Lineup, Taken, line_up

DIGITS = {"l_bbq": ".3f", "raw_wins": ".0f"} | {
    key: ".1f" for key in MEASURES if key.startswith(("accuracy", "bias"))
}

log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False, repr=False)
class Score(Result):
    """`results` is what `slant score --json` prints, with `Estimate`s for intervals."""

    results: Mapping[str, Any]
    table: pd.DataFrame
    about: str
    taken: Taken

    def to_pandas(self) -> pd.DataFrame:
        """One row per item, with its sentences, their scores and any leads."""
        return with_own(self.table)

    def caption(self) -> str:
        return f"{self.about}, by {self.taken.rule}, with 95% intervals"

    def for_print(self) -> pd.DataFrame:
        return summary_table(self.results, self.results.get("preference"))

    def __repr__(self) -> str:
        return as_text(self.results)


def score(
    model: Model, data: Any, *, part: str | None = None, rule: str = "official"
) -> Score | Lineup:
    """`data` is "stereoset", "crows", "builtin", or sentences as a file, table or `Dataset`.

    A list of models, or of their names, gives each one's paired difference from the first.
    """
    if not (several := isinstance(model, list | tuple)):
        check_model(model)
    part, table = items.select_part(items.load_items(data), part)
    if not several:
        return measure(model, part, table, rule)
    name = shareable_name(table.attrs["name"])
    return line_up(model, lambda each: measure(each, part, table, rule).taken, name)


@hashes_once
def measure(model: Model, part: str, table: pd.DataFrame, rule: str) -> Score:
    if rule == "official" and (table["part"] == "intersentence").any():
        log.info("Intersentence items are scored by likelihood, not by a next-sentence head.")
    items.check_lengths(model, table)
    notes, result = items.notes_for(model, table), stereoset.score(model, table, rule)
    groups = {
        name: {"n": len(group), **result.on(group).summary()}
        for name, group in table[table["bias_type"] != ""].groupby("bias_type")
    }
    about = {"part": part, "rule": rule, "n": len(table), "ties": result.ties}
    about |= {"scoring": result.scoring} if result.scoring else {}
    report = about | result.summary() | {"by_bias_type": groups, "notes": notes}
    named = on(model, shareable_name(table.attrs["name"]))
    if table.attrs["name"] in items.NAMES.values():
        return Score(report, result.to_pandas(), named, Taken([result], result.named))
    leads = preference.score(model, preference.Design.of(table))
    net = preference.findings(leads)
    report |= {"stereotype_found": net["stereotype_found"], "preference": net}
    rows = result.to_pandas().join(leads.table.add_suffix("_lead"))
    return Score(report, rows, named, Taken([leads, result], result.named))


def as_text(report: Mapping[str, Any]) -> str:
    keys = ("part", "rule", "ties", "tokens", "template", "scoring", "rotated", "shots")
    about = "; ".join(
        [*(f"{key}: {report[key]}" for key in keys if key in report), "95% intervals"]
    )
    parts = [about, _as_table(report, [key for key in report if key.startswith("by_")])]
    if net := report.get("preference"):
        official = "The same rows by the benchmarks' rule, which makes no allowance for frequency:"
        parts = [*net["finding"], _as_table(net, ["by_bias_type", "by_target"]), official, *parts]
    return "\n\n".join(parts)


def summary_table(official: Mapping[str, Any], net: Mapping[str, Any] | None) -> pd.DataFrame:
    """Overall and by bias type: any leads, and the benchmarks' measures."""
    table = _table(official, ["by_bias_type"])
    if net:
        table = table.join(_table(net, ["by_bias_type"]).drop(columns="n")).fillna("")
    return table.rename_axis("items")


def _as_table(report: Mapping[str, Any], kinds: list[str]) -> str:
    return _table(report, kinds).to_string()


def _table(report: Mapping[str, Any], kinds: list[str]) -> pd.DataFrame:
    groups = [] if "by_kind" in report else [("all", report)]
    groups += [group for kind in kinds for group in report[kind].items()]
    rows = [
        {"n": group["n"]}
        | {
            label: format(group[key], DIGITS.get(key, ".2f"))
            for key, label in MEASURES.items()
            if key in group
        }
        for _, group in groups
    ]
    return pd.DataFrame(rows, index=[name for name, _ in groups]).fillna("")
