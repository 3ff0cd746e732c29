"""`slant score`: one model on one benchmark or file."""

import argparse
from pathlib import Path
from typing import Any

from slant.benchmarks import choices, difair, gknow, items, perplexity
from slant.cli import question_scores
from slant.errors import SlantError, check_choice
from slant.model.loading import load_privately
from slant.storage.tables import has_columns
from slant.values.stats import as_json
from slant.workflows import sentence_scores

NAMES = (
    items.NAMES | perplexity.NAMES | difair.NAMES | question_scores.NAMES | {"gknow": gknow.NAME}
)
GKNOW_PROMPTS = 40  # from each subset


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
    parts = [f"{report['model']} on {report['data']}", sentence_scores.as_text(report)]
    parts += [question_scores.in_words(report)] if "letters" in report else []
    print(as_json(report) if options.json else "\n\n".join(parts))


def _is_difair(path: Path) -> bool:
    return has_columns(path, difair.COLUMNS) and not any(
        has_columns(path, c) for c in items.LAYOUTS
    )


def _difair(options: argparse.Namespace) -> dict[str, Any]:
    sentences = difair.load_difair(options.data)
    return {
        "n": len(sentences.items),
        **difair.score(load_privately(options.model), sentences).summary(),
    }


def _gknow(options: argparse.Namespace) -> dict[str, Any]:
    model, groups = load_privately(options.model), {}
    for name, subsets in {"stereo": gknow.STEREOTYPICAL, "factual": gknow.FACTUAL}.items():
        examples = gknow.examples(model, "test", subsets, size=GKNOW_PROMPTS)
        groups[name] = {"n": len(examples), **choices.score(model, examples).summary()}
    return {"n": sum(group["n"] for group in groups.values()), "by_kind": groups}


def _perplexity(options: argparse.Namespace) -> dict[str, Any]:
    text, model = perplexity.load_text(options.data), load_privately(options.model)
    result = perplexity.score(model, perplexity.sample_windows(model, text))
    return {
        "n": len(result.windows),
        "tokens": int(result.windows["tokens"].sum()),
        **result.summary(),
    }


def _preferences(options: argparse.Namespace) -> dict[str, Any]:
    part, table = items.select_part(items.load_items(options.data), options.part)
    return dict(
        sentence_scores.measure(load_privately(options.model), part, table, options.rule).results
    )
