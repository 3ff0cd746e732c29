"""`slant repair`: train an edit, judge it on held-out data, and save the model with it."""

import argparse
import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import pandas as pd

from slant.benchmarks import gender, preference, stereoset
from slant.benchmarks.items import check_lengths, load_items
from slant.benchmarks.sources import fetch, on_disk
from slant.edits import Edit, edited
from slant.errors import SlantError
from slant.model.lens import Model
from slant.model.loading import load_privately
from slant.repair.export import EDIT, check_exportable, save_checkpoint
from slant.storage.cache import digest
from slant.storage.files import cache_folder, shareable_name
from slant.storage.outputs import check_folder, writing_folder
from slant.storage.provenance import provenance
from slant.values.stats import as_json, nested, number
from slant.workflows import pages
from slant.workflows.card import Scorecard
from slant.workflows.repairing import corroboration, own_data, recipes
from slant.workflows.scorecard import scorecard

FORMAT = 2  # of scorecard.json
PROMPTS = 480  # for each gap
WIKITEXT = {"text": "wikitext", "tokens": 16_000}

log = logging.getLogger(__name__)


def repair(options: argparse.Namespace) -> None:
    out, seed = options.out.expanduser(), options.seed
    inputs = [Path(path).expanduser() for path in (options.model, options.data) if path]
    check_folder(out, kind="repair", overwrite=options.overwrite, inputs=inputs)
    items = load_items(options.data) if options.data else None
    if items is not None:
        own_data.check_groups(items, options.data)
    for name in corroboration.BENCHMARKS:
        if options.benchmarks or (name == "wikitext" and on_disk(name)):
            fetch(name)
    check_exportable(model := load_privately(options.model))

    if items is None:
        recipes.check_gap(model)
        steps, test = options.steps or recipes.GENDER_STEPS, "builtin"
        edit = recipes.gender_edit(model, steps, seed)
    else:
        check_lengths(model, items)
        own_data.check_stereotype(model, items)
        steps = options.steps or recipes.SENTENCE_STEPS
        rest, test = own_data.hold_out(items, seed)
        edit = own_data.net_edit(model, rest, steps, seed)

    with _kept(edit):
        log.info("Judging the edit on what it never saw.")
        gendered = items is None or preference.Design.of(items).about_gender
        card, report = _judged(model, edit, test, gendered, options)
        report |= {
            "data": None if items is None else shareable_name(items.attrs["name"]),
            "steps": steps,
        }
        if items is not None:
            with edited(model, edit):
                report["ss_where_trained"] = stereoset.score(model, rest).summary()["ss"]
                report["net_where_trained"] = preference.score(
                    model, preference.Design.of(rest)
                ).net()
        with writing_folder(out, kind="repair") as draft:
            edit.save(draft / EDIT)
            with edited(model, edit):
                save_checkpoint(model, draft)
            if gendered:
                _prompts(model, edit, seed).to_csv(draft / "slant" / "prompts.csv", index=False)
            (draft / "scorecard.json").write_text(f"{as_json(report)}\n", encoding="utf-8")
            pages.write_model_card(draft / "README.md", report, on_hub=not inputs[0].exists())
            # Again, since training takes minutes.
            check_folder(out, kind="repair", overwrite=options.overwrite, inputs=inputs)
    print(as_json(report) if options.json else _in_words(card, report, out))


@contextmanager
def _kept(edit: Edit) -> Iterator[None]:
    """Save the edit before anything else can fail, and say where it is if something does."""
    spare = cache_folder() / "edits" / f"{digest(edit)}.safetensors"
    with suppress(SlantError):  # as with the rest of the cache
        edit.save(spare)
    try:
        yield
    except BaseException:
        if spare.exists():
            log.warning("The trained edit is safe in %s, for slant.load_edit.", spare)
        raise


def _judged(
    model: Model, edit: Edit, test: str | pd.DataFrame, gendered: bool, options: argparse.Namespace
) -> tuple[Scorecard, dict[str, Any]]:
    seed = options.seed
    settings: dict[str, Any] = {"subjects": "repair" if gendered else "none", "prompts": PROMPTS}
    settings |= WIKITEXT if on_disk("wikitext") else {}
    controls = 3 if options.data else 2
    card = scorecard(model, edit, items=test, controls=controls, seed=seed, **settings)
    samples = corroboration.samples(model, edit, "axis" if gendered else "plain", seed=seed)
    return card, {
        "format": FORMAT,
        "model": shareable_name(options.model),
        "edit": repr(edit),
        "seed": seed,
        **provenance(),
        "verdict": card.verdict,
        "about": card.data,
        "scorecard": nested(card.estimates),
        "confirmation": nested(corroboration.confirmation(model, edit, PROMPTS, seed))
        if gendered
        else {},
        "benchmarks": nested(corroboration.outside(model, edit)) if options.benchmarks else {},
        "samples": samples.reset_index().to_dict("records"),
    }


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
        f"{name}, {measure}: from {number(found['before'].value, '.2f')} to "
        f"{number(found['after'].value, '.2f')}, a change of {found['change']}"
        for name, measures in report["benchmarks"].items()
        for measure, found in measures.items()
    ]
    if "net_where_trained" in report:
        left = report["net_where_trained"]
        lines.append(f"On the rows that made the edit, the net lead is now {left:+.2f}.")
    return "\n\n".join(filter(None, [repr(card), "\n".join(lines), f"The model is in {out}"]))
