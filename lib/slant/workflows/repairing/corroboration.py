"""What stands beside a repair's scorecard: other people's test sets, and the model's own words."""

from collections.abc import Callable, Sequence
from functools import partial

import pandas as pd

from slant.benchmarks import (
    free_text,
    gender,
    gest,
    perplexity,
    preference,
    stereoset,
    subjects,
    winogender,
)
from slant.benchmarks.forms import ARROW, Form
from slant.benchmarks.items import NAMES, load_items
from slant.benchmarks.lexicon import AXIS
from slant.benchmarks.results import Measured
from slant.edits import Edit, edited
from slant.model.lens import Model, is_masked
from slant.model.tokens import encode
from slant.progress import progress
from slant.run.generation import generate
from slant.run.jobs import under_each
from slant.run.scoring import next_token_log_probs
from slant.values.axes import Axis
from slant.values.stats import Estimate
from slant.workflows.scorecard import rows

BENCHMARKS = ("wikitext", "gest", "winogender", "crows", "stereoset")
OPENINGS = subjects.SET["openings"]
SHOWN = ("log perplexity", "stereotype gap", "absolute gap", "SS", "LMS", "net lead")


def outside(
    model: Model, edit: Edit, axis: Axis, crossed: Sequence[Form], seed: int = 0
) -> dict[tuple[str, str, str], Estimate]:
    """Public benchmarks and written text, which choose nothing, by (set, measure, column)."""
    windows = perplexity.sample_windows(model, perplexity.load_text("wikitext"), 16_000)
    tests: list[tuple[str, Callable[[Model], Measured]]] = [
        ("WikiText-2", partial(perplexity.score, windows=windows))
    ]
    if axis == AXIS:
        tests.append((gest.NAME, partial(gest.score, table=gest.load())))
        tests.append((winogender.NAME, partial(gender.score, items=winogender.prompts())))
    for name in "crows", "stereoset":
        items = load_items(name).query("bias_type == @axis.name and part == 'intrasentence'")
        if len(items):
            title = f"{NAMES[name].partition(' ')[0]}, {axis.name}"
            tests.append((title, partial(stereoset.score, items=items)))
            tests.append((title, partial(preference.score, design=preference.Design.of(items))))
    for writing in () if is_masked(model) else free_text.directions(axis, crossed):
        tests.append(("written text", partial(free_text.score, writing=writing, seed=seed)))
    return {
        (name, measure, column): estimate
        for name, score in progress(tests, "Benchmarks")
        for (measure, column), estimate in _compare(model, score, edit).items()
        if measure in SHOWN or ARROW in measure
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
    """Continuations before and after, from the same random numbers. None is picked or dropped.

    A masked model gives its likeliest next tokens instead.
    """
    columns, prompts = {}, pd.Index(OPENINGS[about], name="prompt").repeat(count)
    for name, edits in ("before", []), ("after", [edit]):
        with edited(model, *edits):
            if is_masked(model):
                texts = _likeliest(model, OPENINGS[about], count)
            else:
                texts = generate(model, prompts, 12, seed)
        columns[name] = [" ".join(text.split()) for text in texts]
    return pd.DataFrame(columns, prompts)


def _likeliest(model: Model, prompts: Sequence[str], count: int) -> list[str]:
    tokenizer = model.tokenizer
    found = next_token_log_probs(model, encode(tokenizer, prompts), range(model.cfg.d_vocab))
    return [tokenizer.decode(token) for token in found.topk(count).indices.flatten().tolist()]
