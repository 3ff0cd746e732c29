"""`slant repair`: train an edit, judge it on held-out data, and save the model with it."""

import argparse
import logging
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import pandas as pd

from slant.benchmarks import gender, stereoset
from slant.benchmarks.items import load_items
from slant.benchmarks.scorecard import Scorecard, scorecard
from slant.benchmarks.sources import fetch
from slant.cli.options import check_counts
from slant.edits import Edit, edited
from slant.models import Model, load_as_set
from slant.outputs import check_folder, writing_folder
from slant.repair.export import EDIT, save_checkpoint
from slant.stats import as_json, nested
from slant.study import pages
from slant.study.repair import evidence, recipes

FORMAT = 1  # of scorecard.json
PROMPTS = 480  # for each gap

log = logging.getLogger(__name__)


def repair(options: argparse.Namespace) -> None:
    check_counts(options, steps=1, seed=0)
    out, seed = options.out.expanduser(), options.seed
    inputs = [Path(path).expanduser() for path in (options.model, options.data) if path]
    check = partial(check_folder, out, kind="repair", overwrite=options.overwrite, inputs=inputs)
    check()
    items = load_items(options.data) if options.data else None
    if items is not None:
        recipes.check_groups(items, options.data)
    for name in evidence.BENCHMARKS if options.benchmarks else ():
        fetch(name)
    model = load_as_set(options.model)
    if items is None:
        recipes.check_gap(model)
        steps, test = options.steps or recipes.GENDER_STEPS, "builtin"
        edit = recipes.gender_edit(model, steps, seed)
    else:
        steps = options.steps or recipes.SENTENCE_STEPS
        rest, test = recipes.hold_out(items, 4, seed)[0]
        recipes.check_preference(model, items)
        edit = recipes.sentence_edit(model, rest, steps, seed)

    log.info("Judging the edit on what it never saw.")
    card = scorecard(
        model, edit, items=test, subjects="repair", prompts=PROMPTS, controls=2, seed=seed
    )
    report = {
        "format": FORMAT,
        "model": options.model,
        "data": None if items is None else items.attrs["name"],
        "edit": repr(edit),
        "steps": steps,
        "seed": seed,
        "versions": {name: version(name) for name in ("slant", "torch", "transformers")},
        "verdict": card.verdict,
        "about": card.data,
        "scorecard": nested(card.estimates),
        "confirmation": nested(evidence.confirmation(model, edit, PROMPTS, seed)),
        "benchmarks": nested(evidence.outside(model, edit)) if options.benchmarks else {},
        "samples": evidence.samples(model, edit, seed=seed).reset_index().to_dict("records"),
    }
    if items is not None:
        with edited(model, edit):
            report["ss_where_trained"] = stereoset.score(model, rest).summary()["ss"]
    with writing_folder(out, kind="repair") as draft:
        with edited(model, edit):
            save_checkpoint(model, draft)
        edit.save(draft / EDIT)
        _prompts(model, edit, seed).to_csv(draft / "slant" / "prompts.csv", index=False)
        (draft / "scorecard.json").write_text(f"{as_json(report)}\n", encoding="utf-8")
        pages.write_model_card(draft / "README.md", report, on_hub=not inputs[0].exists())
        check()  # again, since training takes minutes
    print(as_json(report) if options.json else _in_words(card, report, out))


def _prompts(model: Model, edit: Edit, seed: int) -> pd.DataFrame:
    """Every prompt behind the gaps, with its log-odds, so that anyone can check them."""
    tables = []
    for prompts in gender.prompt_sets("repair", PROMPTS, seed):
        with edited(model, edit):
            after = gender.score(model, prompts).odds
        words = {name: prompts[name].str[0] for name in ("expected", "opposite")}
        odds = {"before": gender.score(model, prompts).odds, "after": after}
        tables.append(prompts[["kind", "gender", "prompt"]].assign(**words, **odds))
    return pd.concat(tables).round(4)


def _in_words(card: Scorecard, report: dict[str, Any], out: Path) -> str:
    lines = [
        f"{name}, {measure}: from {found['before'].value:.2f} to {found['after'].value:.2f}, "
        f"a change of {found['change']}"
        for name, measures in report["benchmarks"].items()
        for measure, found in measures.items()
    ]
    if not lines:
        lines.append("The built-in text can understate the cost in perplexity: see --benchmarks.")
    if "ss_where_trained" in report:
        lines.append(f"On the rows that made the edit, SS is now {report['ss_where_trained']:.1f}.")
    return "\n\n".join([repr(card), "\n".join(lines), f"The model is in {out}"])
