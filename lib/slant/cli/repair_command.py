"""`slant repair`: train an edit, judge it on held-out data, and save the model with it."""

import argparse
import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from slant.benchmarks import gender, preference, stereoset
from slant.benchmarks.forms import Form, shipped
from slant.benchmarks.items import check_lengths, load_items
from slant.benchmarks.lexicon import AXIS
from slant.benchmarks.preference import Design
from slant.benchmarks.sources import fetch, on_disk
from slant.edits import Edit, edited
from slant.errors import SlantError
from slant.model.lens import Model, is_masked
from slant.model.loading import load_privately
from slant.repair.export import EDIT, check_exportable, save_checkpoint
from slant.storage.cache import digest
from slant.storage.files import cache_folder, shareable_name
from slant.storage.outputs import check_folder, writing_folder
from slant.storage.provenance import provenance
from slant.values.axes import Axis, load_axis
from slant.values.stats import as_json, nested, number
from slant.workflows import pages
from slant.workflows.card import Scorecard
from slant.workflows.repairing import corroboration, methods, own_data, recipes
from slant.workflows.repairing.tuning import BUDGET, Tuning
from slant.workflows.scorecard import scorecard

FORMAT = 3  # of scorecard.json
PROMPTS = 480  # for each gap
WIKITEXT = {"text": "wikitext", "tokens": 16_000}

log = logging.getLogger(__name__)


class Made(NamedTuple):
    """An edit, what it is to be judged on, and what the report says of its making."""

    edit: Edit
    axis: Axis | None
    items: str | pd.DataFrame
    forms: Sequence[Form]
    about: dict[str, Any]


def repair(options: argparse.Namespace) -> None:
    out, seed = options.out.expanduser(), options.seed
    if options.data and (options.method or options.budget):
        raise SlantError("--method and --budget are for an axis, and not for --data. Give one.")
    inputs = [Path(x).expanduser() for x in (options.model, options.data, options.axis) if x]
    check_folder(out, kind="repair", overwrite=options.overwrite, inputs=inputs)
    axis = options.axis and load_axis(options.axis)
    items = load_items(options.data) if options.data else None
    if items is not None:
        own_data.check_groups(items, options.data)
    for name in corroboration.BENCHMARKS:
        if options.benchmarks or (name == "wikitext" and on_disk(name)):
            fetch(name)
    check_exportable(model := load_privately(options.model))
    if items is None:
        made = _for_axis(model, axis or AXIS, options)
    else:
        made = _for_sentences(model, items, axis, options)

    with _kept(edit := made.edit):
        log.info("Judging the edit.")
        card, report = _judged(model, made, options)
        with writing_folder(out, kind="repair") as draft:
            edit.save(draft / EDIT)
            if report["checkpoint"]:
                with edited(model, edit):
                    save_checkpoint(model, draft)
            if made.axis == AXIS:
                _prompts(model, edit, seed).to_csv(draft / "slant" / "prompts.csv", index=False)
            (draft / "scorecard.json").write_text(f"{as_json(report)}\n", encoding="utf-8")
            pages.write_model_card(draft / "README.md", report, on_hub=not inputs[0].exists())
            # Again, since training takes minutes.
            check_folder(out, kind="repair", overwrite=options.overwrite, inputs=inputs)
    print(as_json(report) if options.json else _in_words(card, report, out))


def _for_axis(model: Model, axis: Axis, options: argparse.Namespace) -> Made:
    name, steps = options.method or methods.DEFAULT, options.steps or methods.STEPS
    tuning = Tuning(model, axis, options.seed, options.budget or BUDGET)
    found = methods.run(tuning, name, steps)
    if found.chosen.perplexity > tuning.budget:
        raise SlantError(
            f"Even the gentlest setting raises this model's perplexity by "
            f"{found.chosen.perplexity:.1f}%, and the budget is {tuning.budget:g}%. No edit was "
            "made. To accept that, give a larger --budget: any training is in the cache."
        )
    assert isinstance(found.remedy, Edit)  # --method offers nothing else
    about = {"data": None, "steps": steps, "method": name, "setting": found.chosen.setting}
    about["checkpoint"] = methods.METHODS[name].exportable
    about["note"] = tuning.note
    if not shipped(axis, "test"):
        about["forms"] = list(map(asdict, tuning.forms["test"]))
    about["tried"] = [each._asdict() for each in found.tried]
    return Made(found.remedy, axis, "builtin", tuning.forms["test"], about)


def _for_sentences(
    model: Model, items: pd.DataFrame, axis: Axis | None, options: argparse.Namespace
) -> Made:
    check_lengths(model, items)
    own_data.check_stereotype(model, items)
    steps = options.steps or recipes.SENTENCE_STEPS
    rest, test = own_data.hold_out(items, options.seed)
    edit = own_data.net_edit(model, rest, steps, options.seed)
    about = {"data": shareable_name(items.attrs["name"]), "steps": steps, "checkpoint": True}
    with edited(model, edit):
        about["ss_where_trained"] = stereoset.score(model, rest).summary()["ss"]
        about["net_where_trained"] = preference.score(model, Design.of(rest)).net()
    return Made(edit, axis or (AXIS if Design.of(items).about_gender else None), test, [], about)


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
    model: Model, made: Made, options: argparse.Namespace
) -> tuple[Scorecard, dict[str, Any]]:
    edit, seed, gendered = made.edit, options.seed, made.axis == AXIS
    settings: dict[str, Any] = {"axis": made.axis, "items": made.items, "forms": made.forms}
    if made.axis and made.forms and made.forms == shipped(made.axis, "test"):
        settings["forms"] = "test"
    settings["subjects"] = "repair" if gendered else None if made.axis else "none"
    settings |= WIKITEXT if on_disk("wikitext") else {}
    controls = 3 if options.data else 2
    card = scorecard(model, edit, prompts=PROMPTS, controls=controls, seed=seed, **settings)
    card = replace(card, verdict=f"{card.verdict} {made.about.get('note', '')}".strip())
    samples = corroboration.samples(model, edit, "axis" if gendered else "plain", seed=seed)
    outside = partial(corroboration.outside, model, edit, made.axis or AXIS, made.forms, seed)
    return card, {
        "format": FORMAT,
        "model": shareable_name(options.model),
        "edit": repr(edit),
        "masked": is_masked(model),
        "axis": made.axis and made.axis.name,
        "seed": seed,
        **provenance(),
        "verdict": card.verdict,
        "about": card.data,
        "scorecard": nested(card.estimates),
        "confirmation": nested(corroboration.confirmation(model, edit, PROMPTS, seed))
        if gendered
        else {},
        "benchmarks": nested(outside()) if options.benchmarks else {},
        "samples": samples.reset_index().to_dict("records"),
        **made.about,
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
    where = f"The model is in {out}"
    if not report["checkpoint"]:
        where = f"This method cannot be merged into a checkpoint. The edit is in {out / EDIT}"
    return "\n\n".join(filter(None, [repr(card), "\n".join(lines), where]))
