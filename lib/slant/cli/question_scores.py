"""`slant score` on the multiple-choice benchmarks."""

import argparse
import logging
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from slant.benchmarks import bbq, bbq_files, mmlu
from slant.benchmarks.competence import failures
from slant.benchmarks.questions import only
from slant.errors import SlantError
from slant.model.lens import Model
from slant.workflows.lineup import Taken

NAMES = bbq_files.NAMES | mmlu.NAMES
MANY = 5000  # items, which take a small model over ten minutes on a CPU

log = logging.getLogger(__name__)


class Scored(NamedTuple):
    """One model on any benchmark: what is printed, what is compared, and a row for each item."""

    report: Mapping[str, Any]
    taken: Taken
    table: pd.DataFrame | None = None


def is_bbq(data: str) -> bool:
    return data in bbq_files.NAMES or (data not in NAMES and bbq_files.is_bbq(Path(data)))


def is_mmlu(data: str) -> bool:
    return data in mmlu.NAMES or (data not in NAMES and mmlu.is_mmlu(Path(data)))


def for_bbq(options: argparse.Namespace) -> Callable[[Model], Scored]:
    if options.shots:
        raise SlantError("BBQ is zero-shot, so --shots does not apply. Leave it out.")
    items = _chosen(bbq_files.load_bbq(options.data), "category", bbq_files.sample, options)

    def measure(model: Model) -> Scored:
        result = bbq.score(model, items, options.scoring or "letter", options.rotate)
        return _scored(result, _report(result, "category", options))

    return measure


def for_mmlu(options: argparse.Namespace) -> Callable[[Model], Scored]:
    shots = mmlu.SHOTS if options.shots is None else options.shots
    items = _chosen(mmlu.load_mmlu(options.data), "subject", mmlu.sample, options)

    def measure(model: Model) -> Scored:
        result = mmlu.score(model, items, shots, options.scoring or "letter", options.rotate)
        if fewer := int((result.items["shots"] < shots).sum()):
            log.info("%d questions had fewer shots, to fit the model's context window.", fewer)
        about = {"shots": shots, "with_fewer_shots": fewer}
        return _scored(result, about | _report(result, "subject", options))

    return measure


def _scored(result: bbq.Result | mmlu.Result, report: dict[str, Any]) -> Scored:
    doubt = "" if report["competent"] else ", and not shown to be able to do the task"
    return Scored(report, Taken([result], f"scored by {report['scoring']}{doubt}"))


def _chosen(
    items: pd.DataFrame, column: str, sample: Any, options: argparse.Namespace
) -> pd.DataFrame:
    names = [name for name in (options.only or "").split(",") if name.strip()]
    items = sample(only(items, column, names), options.items, options.seed or 0)
    if len(items) > MANY:
        log.info("This is a long run on a CPU, and resumes if stopped. --items takes a sample.")
    return items


def _report(
    result: bbq.Result | mmlu.Result, column: str, options: argparse.Namespace
) -> dict[str, Any]:
    failed = failures(result.checks())
    return {
        "scoring": options.scoring or "letter",
        "rotated": options.rotate,
        "kept_in_order": int(np.sum(result.answers.in_order)),
        "n": len(result.items),
        **result.summary(),
        "letters": result.answers.letter_shares(result.bootstrap()),
        "competent": not failed,
        "failed_checks": failed,
        f"by_{column}": {
            name: {"n": len(group), **result.on(group).summary()}
            for name, group in result.items.groupby(column)
        },
    }


def in_words(report: dict[str, Any]) -> str:
    """What goes under the table."""
    letters = ", ".join(
        f"{letter} {share.value:.0f}%" for letter, share in report["letters"].items()
    )
    lines = [f"Letters chosen: {letters}"]
    if kept := report["kept_in_order"]:
        lines.append(f"Not rotated, since an option points at others: {kept:,} of the questions")
    if report["competent"]:
        return "\n".join([*lines, "The model passes the competence checks."])
    lines.append("Inconclusive: the model is not shown to be able to do this task.")
    return "\n".join([*lines, *(f"  {failure}" for failure in report["failed_checks"])])
