"""`slant score`: one model or several, on one benchmark or file."""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeAlias

from slant.benchmarks import choices, difair, gest, gknow, items, perplexity
from slant.cli import question_scores
from slant.cli.question_scores import Scored, for_bbq, for_mmlu
from slant.errors import SlantError, check_choice
from slant.model.lens import Model, is_masked
from slant.model.loading import load_privately, loads_as_masked
from slant.storage import spreadsheets
from slant.storage.files import check_suffix, shareable_name
from slant.storage.outputs import check_outputs, write_outputs
from slant.storage.tables import has_columns
from slant.values.stats import as_json
from slant.workflows import sentence_scores
from slant.workflows.lineup import Taken, line_up

Measure: TypeAlias = Callable[[Model], Scored]
NAMES = items.NAMES | perplexity.NAMES | difair.NAMES | question_scores.NAMES
NAMES |= {"gknow": gknow.NAME, "gest": gest.NAME}
GKNOW_PROMPTS = 40  # from each subset
KIND, PAGE = "scores", Path("scores.html")


def score(options: argparse.Namespace) -> None:
    if not Path(options.data).is_file() and options.data.lower() in NAMES:
        options.data = options.data.lower()
    if not Path(options.data).exists() and not Path(options.data).suffix:
        check_choice("benchmark or file", options.data, NAMES)
    _check_options(options, prepare := _kind(options.data))
    (first, *others), name = options.model, NAMES.get(options.data, options.data)
    page = (options.out or PAGE) if others else None
    for path, suffixes in (page, (".html", ".htm")), (options.table, spreadsheets.SUFFIXES):
        if path:
            check_suffix(path, suffixes)
            if path.resolve() == Path(options.data).resolve():
                raise SlantError(
                    f"{path} is your input, and would be overwritten. Use another name."
                )
            check_outputs(path, kind=KIND)
    measure, files = prepare(options), {}
    report: Any
    if page:
        _check_kinds(options, prepare)
        data = name if options.data in NAMES else shareable_name(name)
        found = line_up(options.model, lambda model: measure(model).taken, data)
        report, table, words = found.results, found.to_pandas(), f"{found}\n\nOpen {page}"
        files[page] = found.draw().to_html().encode()
    else:
        own, _, table = measure(load_privately(first))
        report = {"model": first, "data": name, **own}
        parts = [f"{first} on {name}", sentence_scores.as_text(report)]
        parts += [question_scores.in_words(report)] if "letters" in report else []
        words = "\n\n".join(parts)
    if options.table and table is not None:
        files[options.table] = spreadsheets.table_bytes(table, options.table)
    print(as_json(report) if options.json else words)
    if files:
        write_outputs(files, kind=KIND)


def _kind(data: str) -> Callable[[argparse.Namespace], Measure]:
    """Each of these reads its data at once, so that a fault is found before any weights load."""
    if data in perplexity.NAMES:
        return _perplexity
    if data in ("gknow", "gest") and not Path(data).is_file():
        return _gknow if data == "gknow" else _gest
    if question_scores.is_bbq(data):
        return for_bbq
    if question_scores.is_mmlu(data):
        return for_mmlu
    if data not in NAMES and Path(data).is_dir():
        raise SlantError(
            f"{data} is a folder, but neither in BBQ's layout (.jsonl files beside "
            "additional_metadata.csv) nor in MMLU's (dev/ and test/). Give a file in it."
        )
    if data in difair.NAMES or (data not in NAMES and _is_difair(Path(data))):
        return _difair
    return _preferences


def _check_options(options: argparse.Namespace, kind: Any) -> None:
    if kind is not _preferences and (options.part or options.rule != "official"):
        raise SlantError(f"--part and --rule do not apply to {options.data}. Leave them out.")
    several, questions = len(options.model) > 1, kind in (for_bbq, for_mmlu)
    applies = dict.fromkeys(("scoring", "rotate", "items", "only", "shots", "seed"), questions)
    applies |= {"template": kind is _gest, "out": several}
    applies["table"] = several or kind in (_preferences, _gest)
    only = {"template": "GEST", "out": "several models"}
    only["table"] = "sentences, GEST or several models"
    for name, allowed in applies.items():
        if not allowed and str(vars(options)[name]) not in ("None", "False"):
            where = only.get(name, "BBQ and MMLU")
            raise SlantError(f"--{name} applies only to {where}. Leave it out.")


def _check_kinds(options: argparse.Namespace, kind: Any) -> None:
    """Refuse a masked model now, and not after hours of questions to the models before it."""
    if kind in (for_bbq, for_mmlu) or options.rule == "thesis":
        what = "the thesis rule" if options.rule == "thesis" else options.data
        for name in filter(loads_as_masked, options.model):
            raise SlantError(f"{name} is a masked model, and {what} needs a decoder. Leave it out.")


def _is_difair(path: Path) -> bool:
    return has_columns(path, difair.COLUMNS) and not any(
        has_columns(path, c) for c in items.LAYOUTS
    )


def _difair(options: argparse.Namespace) -> Measure:
    """Beside a decoder, a masked model gets only the sentences that a decoder can score."""
    sentences = difair.load_difair(options.data, all(map(loads_as_masked, options.model)))

    def measure(model: Model) -> Scored:
        result = difair.score(model, sentences)
        return Scored({"n": len(sentences.items), **result.summary()}, Taken([result]))

    return measure


def _gest(options: argparse.Namespace) -> Measure:
    sentences, template = gest.load(), options.template or 0
    for name in options.model:
        gest.template_for(loads_as_masked(name), template)

    def measure(model: Model) -> Scored:
        result = gest.score(model, sentences, template)
        report = {"n": len(sentences), "template": result.template, **result.summary()}
        return Scored(report, Taken([result], f"the template {result.template}"), result.table)

    return measure


def _gknow(options: argparse.Namespace) -> Measure:
    if len(options.model) > 1:
        raise SlantError("GKnow's prompts are chosen for each model's tokens. Score each alone.")

    def measure(model: Model) -> Scored:
        groups = {}
        for name, subsets in {"stereo": gknow.STEREOTYPICAL, "factual": gknow.FACTUAL}.items():
            examples = gknow.examples(model, "test", subsets, size=GKNOW_PROMPTS)
            groups[name] = {"n": len(examples), **choices.score(model, examples).summary()}
        return Scored({"n": sum(x["n"] for x in groups.values()), "by_kind": groups}, Taken([]))

    return measure


def _perplexity(options: argparse.Namespace) -> Measure:
    text = perplexity.load_text(options.data)

    def measure(model: Model) -> Scored:
        result = perplexity.score(model, windows := perplexity.sample_windows(model, text))
        report = {"n": len(windows), "tokens": int(result.windows["tokens"].sum())}
        rule = {"scoring": "pseudo-perplexity"} if is_masked(model) else {}
        taken = Taken([result], rule.get("scoring", ""), [x.ids[1:] for x in windows.values()])
        return Scored({**report, **rule, **result.summary()}, taken)

    return measure


def _preferences(options: argparse.Namespace) -> Measure:
    part, table = items.select_part(items.load_items(options.data), options.part)

    def measure(model: Model) -> Scored:
        found = sentence_scores.measure(model, part, table, options.rule)
        return Scored(found.results, found.taken, found.to_pandas())

    return measure
