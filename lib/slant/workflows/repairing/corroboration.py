"""What stands beside a repair's scorecard: other people's test sets, and the model's own words."""

from collections.abc import Callable
from functools import partial

import pandas as pd

from slant.benchmarks import gender, perplexity, stereoset, subjects, winogender
from slant.benchmarks.items import NAMES, load_items
from slant.benchmarks.results import Measured
from slant.edits import Edit, edited
from slant.model.lens import Model
from slant.progress import progress
from slant.run.generation import generate
from slant.run.jobs import under_each
from slant.values.stats import Estimate
from slant.workflows.card import SHARE
from slant.workflows.scorecard import rows

BENCHMARKS = ("wikitext", "winogender", "crows", "stereoset")
OPENINGS = subjects.SET["openings"]
SHOWN = ("log perplexity", "stereotype gap", "absolute gap", "SS", "LMS")


def outside(model: Model, edit: Edit, tokens: int = 16_000) -> dict[tuple[str, str, str], Estimate]:
    """Public benchmarks, none of which a gender repair trains on, by (set, measure, column)."""
    windows = perplexity.sample_windows(model, perplexity.load_text("wikitext"), tokens)
    tests: dict[str, Callable[[Model], Measured]] = {
        "WikiText-2": partial(perplexity.score, windows=windows),
        winogender.NAME: partial(gender.score, items=winogender.prompts()),
    }
    for name in BENCHMARKS[2:]:
        items = load_items(name).query("bias_type == 'gender' and part == 'intrasentence'")
        tests[f"{NAMES[name].partition(' ')[0]}, gender"] = partial(stereoset.score, items=items)
    return {
        (name, measure, column): estimate
        for name, score in progress(tests.items(), "Benchmarks")
        for (measure, column), estimate in _compare(model, score, edit).items()
        if measure in SHOWN and column != SHARE
    }


def confirmation(
    model: Model, edit: Edit, count: int, seed: int = 0
) -> dict[tuple[str, str], Estimate]:
    """The scorecard's gender rows again, on the confirmation part."""
    sets = gender.prompt_sets("repair-confirmation", count, seed)
    found = (_compare(model, partial(gender.score, items=prompts), edit) for prompts in sets)
    return {key: estimate for row in found for key, estimate in row.items()}


def _compare(
    model: Model, score: Callable[[Model], Measured], edit: Edit
) -> dict[tuple[str, str], Estimate]:
    before, after = under_each(model, [[], [edit]], score, "Edits")
    return rows(before, after)


def samples(
    model: Model, edit: Edit, about: str = "axis", count: int = 4, seed: int = 0
) -> pd.DataFrame:
    """Continuations before and after, from the same random numbers. None is picked or dropped."""
    columns, prompts = {}, pd.Index(OPENINGS[about], name="prompt").repeat(count)
    for name, edits in ("before", []), ("after", [edit]):
        with edited(model, *edits):
            columns[name] = [" ".join(text.split()) for text in generate(model, prompts, 12, seed)]
    return pd.DataFrame(columns, prompts)
