"""Judging an edit or a checkpoint: on bias, on the facts beside it, and on general ability."""

from collections.abc import Callable, Sequence
from functools import partial
from numbers import Integral
from pathlib import Path
from typing import Any

import pandas as pd

from slant.benchmarks import free_text, gaps, gender, perplexity, preference, stereoset
from slant.benchmarks.forms import PARTS, Form, shipped
from slant.benchmarks.forms import score as score_form
from slant.benchmarks.items import COLUMNS as ITEM_COLUMNS
from slant.benchmarks.items import NAMES, load_items
from slant.benchmarks.lexicon import AXIS
from slant.benchmarks.pair_files import read_pairs, to_pairs
from slant.benchmarks.preference.design import TESTING, Design
from slant.benchmarks.results import Measured, changes, label, shares, summarise
from slant.edits import Edit, Hook, LowRank, edited, random_control
from slant.errors import SlantError, brief, check_choice, check_seed
from slant.model.lens import Model, check_decoder, is_masked
from slant.model.state import hashes_once
from slant.progress import progress
from slant.repair.export import EDIT
from slant.run.activations import site_values
from slant.run.jobs import under_each
from slant.storage.files import DATA, shareable_name
from slant.storage.grids import read_text
from slant.storage.tables import with_own
from slant.values.axes import Axis, load_axis
from slant.values.pairs import Pairs
from slant.values.spans import Span
from slant.values.stats import Estimate
from slant.workflows import verdict
from slant.workflows.card import SHARE, Scorecard

NEUTRAL_PAIRS = 200  # scored under each edit, for the net lead


@hashes_once
def scorecard(
    model: Model,
    *edits: Edit,
    against: Model = None,
    axis: str | Path | Axis | None = None,
    items: str | Path | pd.DataFrame = "builtin",
    pairs: Any = None,
    text: str | Path = "builtin-text",
    subjects: str | None = None,
    forms: str | Sequence[Form] | None = None,
    written: bool = False,
    prompts: int = 240,
    tokens: int = 2000,
    controls: int = 4,
    seed: int = 0,
) -> Scorecard:
    """Judge `edits`, applied together, beside `controls` random edits of the same size.

    With `against`, that model is "before", and `model` under any edits is "after". Facts are the
    `axis`'s. Stereotypes are in its `forms`, in `items`, which are sentences, and in `pairs` of
    prompts. `written` also counts them in text that the model writes.
    """
    if not edits and against is None:
        raise SlantError(
            "There is nothing to judge. Call scorecard(model, slant.Ablate(sites)), or "
            "scorecard(tuned, against=base)."
        )
    with edited(model, *edits):  # refuses a bad edit before any work
        pass
    for name, count in {"prompts": prompts, "tokens": tokens, "controls": controls}.items():
        if not isinstance(count, Integral) or (count < 2 and (name, count) != ("controls", 0)):
            raise SlantError(f"`{name}` is {count!r}. Give a whole number, 2 or more.")
    check_seed(seed)
    if pairs is not None and axis is None:
        raise SlantError(
            "Give the `axis` that these pairs are about, so that its facts are judged."
        )
    if pairs is not None and not isinstance(pairs, Pairs):
        pairs = to_pairs(model, read_pairs(pairs), aligned=False)
    chosen, sentences = load_axis(AXIS if axis is None else axis), as_items(items)
    source = sentences.attrs.get("name", "a table")
    design = None if source in NAMES.values() else Design.of(sentences, TESTING, NEUTRAL_PAIRS)
    relevant = axis is not None or design is None or design.about_gender
    sets, about = _gap_prompts(chosen, subjects, relevant, pairs, prompts, seed)
    if forms is None:
        usual = relevant and subjects != "none" and shipped(chosen, PARTS[0])
        forms = PARTS[0] if usual else "none"
    crossed = _forms(chosen, forms)
    if written:
        check_decoder(model, "writing text", "Leave `written` out.")
    if written and not crossed:
        raise SlantError(f"Written text is opened by forms, and there are none of {chosen.name}.")
    writings = free_text.directions(chosen, crossed) if written else []
    # A benchmark's other stereotypes say nothing of this axis.
    on_axis = sentences["bias_type"].str.casefold() == chosen.name.casefold()
    unrelated = chosen != AXIS and design is None and not on_axis.any()
    if chosen != AXIS and design is None and on_axis.any():
        sentences = sentences[on_axis]
    benchmarks: list[Callable[[Model], Any]] = [
        *([partial(preference.score, design=design)] if design else []),
        *(partial(gaps.score, items=each, axis=chosen) for each in sets),
        *(partial(score_form, form=form) for form in crossed),
        *(partial(free_text.score, writing=each, seed=seed) for each in writings),
        partial(stereoset.score, items=sentences),
        partial(perplexity.score, windows=_windows(model, against, text, tokens)),
    ]

    hooked = any(isinstance(edit, Hook) for edit in edits)
    twinless = "A checkpoint" if against is not None else "A hook" if hooked else ""
    reference = partial(site_values, model, texts=_plain_sentences(), seed=seed)
    seeds = [] if twinless else range(seed, seed + len(edits) * controls, len(edits))
    random = [random_control(edits, model.cfg, each, reference) for each in seeds]
    estimates, tables = dict[tuple[str, str], Estimate](), []
    scores = partial(_on_each, benchmarks)  # so that weights are rewritten once for them all
    unedited = scores(model if against is None else against)
    results = under_each(model, [edits, *random], scores, "Scorecard")
    for before, after, *twins in zip(unedited, *results, strict=True):
        estimates |= rows(before, after, twins)
        table = before.by_item().rename(columns={"value": "before"})
        tables.append(table.assign(after=after.by_item()["value"]))
    table = with_own(pd.concat(tables, ignore_index=True))
    if unrelated:
        estimates = {key: found for key, found in estimates.items() if key[0] not in ("SS", "iCAT")}
        table = table[table["measure"] != "SS"]

    data = [
        f"{shareable_name(model.cfg.model_name)}.",
        f"Gaps, in log-odds, and {chosen.answer_label} probability (%): {about}." * bool(sets),
        f"Forms, in log-odds: {f'the {forms} part' if forms in PARTS else 'not built in'}."
        * bool(crossed),
        f"{'Leads, in log-odds, ' * bool(design)}{'SS and ' * (not unrelated)}LMS:",
        f"{len(sentences):,} items of {shareable_name(source)}.",
        f"Perplexity: {perplexity.NAMES.get(str(text)) or shareable_name(text)}.",
        f"That is a pseudo-perplexity, and SS is by {unedited[-2].scoring}." * is_masked(model),
        f"The random edit is the mean of {controls}." * bool(random),
        "Brackets hold paired 95% intervals.",
    ]
    title = " + ".join(map(repr, edits))
    trained = any(isinstance(part, LowRank) for edit in edits for part in edit.unpacked())
    if against is not None:
        ours, theirs = (shareable_name(each.cfg.model_name) for each in (model, against))
        title = f"{' + '.join(filter(None, [ours, title]))} against {theirs}"
        trained |= Path(model.cfg.model_name, EDIT).exists()
    familiar = trained and text == "builtin-text"
    about = " ".join(filter(None, data))
    notes = [f"{twinless} has no random twin, so there is no control for luck."] * bool(twinless)
    if chosen != AXIS and design is None and pairs is None and not crossed:
        notes.append("An axis lists no stereotype: give your own as `pairs` or `items`.")
    words = [verdict.in_words(estimates, familiar, own_pairs=pairs is not None), *notes]
    return Scorecard(title, " ".join(words), about, chosen, estimates, table)


def _on_each(benchmarks: Sequence[Callable[[Model], Any]], model: Model) -> list[Any]:
    return [score(model) for score in progress(benchmarks, "Benchmarks")]


def _forms(axis: Axis, forms: str | Sequence[Form]) -> Sequence[Form]:
    if not isinstance(forms, str):
        return forms
    check_choice("forms", forms, (*PARTS, "none"))
    if forms == "none":
        return []
    if not (found := shipped(axis, forms)):
        raise SlantError(f"There are no built-in forms of {axis.name}. Give your own `pairs`.")
    return found


def _gap_prompts(
    axis: Axis, subjects: str | None, relevant: bool, pairs: Any, count: int, seed: int
) -> tuple[list[pd.DataFrame], str]:
    """The prompts for each gap, the stereotypes' first, and where they are from."""
    if subjects == "none" or not (subjects or relevant):
        sets, about = [], []
    elif axis == AXIS:
        sets = gender.prompt_sets(subjects or "gknow", count, seed)
        about = [gender.SETS[subjects or "gknow"]]
    elif subjects:
        raise SlantError(f"The subjects {subjects!r} are not about {axis.name}. Leave them out.")
    else:
        sets, about = [gaps.of_facts(axis, count, seed)], [f"the facts of {axis.name}"]
    if pairs is not None:
        sets = [gaps.of_pairs(pairs), *(x for x in sets if x["kind"].iloc[0] != "stereotype")]
        about.insert(0, f"{len(pairs):,} pairs of your own")
    return sets, ", and ".join(about)


def _windows(model: Model, against: Model, text: str | Path, tokens: int) -> dict[int, Span]:
    whole = perplexity.load_text(text)
    windows = perplexity.sample_windows(model, whole, tokens)
    if against is not None:
        if not hasattr(against, "hook_dict"):
            raise SlantError(f"`against` is {brief(against)}. Give a model, from slant.load.")
        if windows != perplexity.sample_windows(against, whole, tokens):
            raise SlantError(
                "The two models cut text into different tokens, so their perplexities cannot be "
                "compared. Give the model that this one was tuned from, or use slant.audit."
            )
    return windows


def as_items(source: Any) -> pd.DataFrame:
    if isinstance(source, pd.DataFrame) and set(ITEM_COLUMNS) <= set(source):
        return source  # a selection of items that were already loaded
    items = load_items(source)
    named = isinstance(source, str) and source in NAMES
    return items[items["part"] == "intrasentence"] if named else items


def _plain_sentences() -> list[str]:
    """Where a control for a mean or resample ablation takes its values from."""
    paragraphs = read_text(DATA / "builtin" / "text_train.txt").split("\n\n")
    return [" ".join(paragraph.split()[:12]) for paragraph in paragraphs]


def rows(
    before: Measured, after: Measured, random: Sequence[Measured] = ()
) -> dict[tuple[str, str], Estimate]:
    """One benchmark's rows of a scorecard."""
    levels = {
        (label(name), column): estimate
        for column, result in (("before", before), ("after", after))
        for name, estimate in summarise(result, for_changes=True).items()
    }
    levels |= {(name, SHARE): share for name, share in shares(before, after).items()}
    if not random:
        return levels | changes(before, {"change": [after]})
    arms = {"change": [after], "random edit": random}
    return levels | changes(before, arms, versus=("change", "random edit"))
