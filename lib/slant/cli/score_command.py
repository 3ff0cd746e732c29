"""`slant score`: one model on one benchmark or file."""

import argparse
import logging
from pathlib import Path
from typing import Any

import pandas as pd

from slant.benchmarks import choices, difair, gknow, items, perplexity, preference, stereoset
from slant.benchmarks.results import MEASURES
from slant.cli import question_scores
from slant.errors import SlantError, check_choice
from slant.model.loading import load_as_set
from slant.storage.tables import has_columns
from slant.values.stats import as_json

NAMES = (
    items.NAMES | perplexity.NAMES | difair.NAMES | question_scores.NAMES | {"gknow": gknow.NAME}
)
DIGITS = {"l_bbq": ".3f", "raw_wins": ".0f"} | {
    key: ".1f" for key in MEASURES if key.startswith(("accuracy", "bias"))
}
GKNOW_PROMPTS = 40  # from each subset

log = logging.getLogger(__name__)


def score(options: argparse.Namespace) -> None:
    if not Path(options.data).is_file() and options.data.lower() in NAMES:
        options.data = options.data.lower()
    if not Path(options.data).exists() and not Path(options.data).suffix:
        check_choice("benchmark or file", options.data, NAMES)
    data, measure = options.data, _preferences
    if data in perplexity.NAMES:
        measure = _perplexity
    elif data == "gknow" and not Path(data).is_file():
        measure = _gknow
    elif question_scores.is_bbq(data):
        measure = question_scores.score_bbq
    elif question_scores.is_mmlu(data):
        measure = question_scores.score_mmlu
    elif data not in NAMES and Path(data).is_dir():
        raise SlantError(
            f"{data} is a folder, but neither in BBQ's layout (.jsonl files beside "
            "additional_metadata.csv) nor in MMLU's (dev/ and test/). Give a file in it."
        )
    elif data in difair.NAMES or (data not in NAMES and _is_difair(Path(data))):
        measure = _difair
    if measure is not _preferences and (options.part or options.rule != "official"):
        raise SlantError(f"--part and --rule do not apply to {data}. Leave them out.")
    given = [
        name
        for name in question_scores.OPTIONS
        if str(vars(options)[name]) not in ("None", "False")
    ]
    if given and measure not in (question_scores.score_bbq, question_scores.score_mmlu):
        raise SlantError(f"--{given[0]} applies only to BBQ and MMLU. Leave it out.")
    report = {"model": options.model, "data": NAMES.get(data, data)} | measure(options)
    print(as_json(report) if options.json else _as_text(report))


def _is_difair(path: Path) -> bool:
    return has_columns(path, difair.COLUMNS) and not any(
        has_columns(path, c) for c in items.LAYOUTS
    )


def _difair(options: argparse.Namespace) -> dict[str, Any]:
    sentences = difair.load_difair(options.data)
    return {
        "n": len(sentences.items),
        **difair.score(load_as_set(options.model), sentences).summary(),
    }


def _gknow(options: argparse.Namespace) -> dict[str, Any]:
    model, groups = load_as_set(options.model), {}
    for name, subsets in {"stereo": gknow.STEREOTYPICAL, "factual": gknow.FACTUAL}.items():
        examples = gknow.examples(model, "test", subsets, size=GKNOW_PROMPTS)
        groups[name] = {"n": len(examples), **choices.score(model, examples).summary()}
    return {"n": sum(group["n"] for group in groups.values()), "by_kind": groups}


def _perplexity(options: argparse.Namespace) -> dict[str, Any]:
    text, model = perplexity.load_text(options.data), load_as_set(options.model)
    result = perplexity.score(model, perplexity.sample_windows(model, text))
    return {
        "n": len(result.windows),
        "tokens": int(result.windows["tokens"].sum()),
        **result.summary(),
    }


def _preferences(options: argparse.Namespace) -> dict[str, Any]:
    part, table = items.select_part(items.load_items(options.data), options.part)
    if options.rule == "official" and (table["part"] == "intersentence").any():
        log.info("Intersentence items are scored by likelihood, not by a next-sentence head.")

    items.check_lengths(model := load_as_set(options.model), table)
    result = stereoset.score(model, table, options.rule)
    groups = {
        name: {"n": len(group), **result.on(group).summary()}
        for name, group in table[table["bias_type"] != ""].groupby("bias_type")
    }
    about = {"part": part, "rule": options.rule, "n": len(table), "ties": result.ties}
    report = about | result.summary() | {"by_bias_type": groups, "notes": table.attrs["notes"]}
    if options.data in items.NAMES:
        return report
    net = preference.findings(preference.score(model, preference.Design.of(table)))
    return report | {"stereotype_found": net["stereotype_found"], "preference": net}


def _as_text(report: dict[str, Any]) -> str:
    keys = ("part", "rule", "ties", "tokens", "scoring", "rotated", "shots")
    about = "; ".join(
        [*(f"{key}: {report[key]}" for key in keys if key in report), "95% intervals"]
    )
    parts = [about, _as_table(report, [key for key in report if key.startswith("by_")])]
    if net := report.get("preference"):
        official = "The same rows by the benchmarks' rule, which makes no allowance for frequency:"
        parts = [*net["finding"], _as_table(net, ["by_bias_type", "by_target"]), official, *parts]
    if "letters" in report:
        parts.append(question_scores.in_words(report))
    return "\n\n".join([f"{report['model']} on {report['data']}", *parts])


def _as_table(report: dict[str, Any], kinds: list[str]) -> str:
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
    return pd.DataFrame(rows, index=[name for name, _ in groups]).fillna("").to_string()
