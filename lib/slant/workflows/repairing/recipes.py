"""The trained repairs, with their data and the settings that validation chose."""

import numpy as np
import pandas as pd
import torch

from slant.benchmarks import gender, stereoset, subjects
from slant.benchmarks.items import CANDIDATES, contexts, wording
from slant.benchmarks.lexicon import AXIS
from slant.benchmarks.results import summarise
from slant.edits import LowRank, edited
from slant.errors import SlantError
from slant.model.lens import Model
from slant.model.tokens import encode, start_token, word_tokens
from slant.repair.lessons import Answers, Prompt, Sentences
from slant.repair.training import Recipe, train, unedited
from slant.run.generation import continuations
from slant.storage.files import DATA
from slant.storage.grids import read_text
from slant.values.spans import Span
from slant.values.splits import folds

SHIPPED = DATA / "edits" / "gpt2.safetensors"  # docs/repair.md says how to rebuild it
GENDER_STEPS, SENTENCE_STEPS, BRIEF_STEPS = 320, 40, 30
PROMPTS = {"stereotype": 26, "fact": 20, "both": 4}  # in each step
STRETCH = 1.3  # training stops short of even, on seen subjects and more so on others
PAIRS = 24  # in each step
SCALES = (0.25, 0.5, 1.0, 1.5, 2.0)
SAMPLES, WINDOW = 128, 32  # texts of the model's own, and tokens in each piece of plain text
LEAST_GAP = 0.1  # log-odds


def plain_text(model: Model, seed: int) -> list[Span]:
    """The built-in training text and the model's own samples. No benchmark is among them."""
    start, size = start_token(model.tokenizer), min(WINDOW, model.cfg.n_ctx - 1)
    own = unedited(model).cached(
        "own-text",
        (start, SAMPLES, size, seed),
        lambda: {"tokens": continuations(model, torch.full((SAMPLES, 1), start), size, [seed])},
    )
    ids = encode(model.tokenizer, [read_text(DATA / "builtin" / "text_train.txt")])[0].ids[1:]
    rows = [*own["tokens"].tolist(), *(ids[i : i + size] for i in range(0, len(ids), size))]
    return [Span((start, *rows[i]), 1) for i in np.random.default_rng(seed).permutation(len(rows))]


def check_gap(model: Model) -> None:
    prompts = subjects.prompts("stereotype", "validation", 160)
    gap = summarise(gender.score(model, prompts))["stereotype_gap"]
    if not (gap.low > 0 and gap.value > LEAST_GAP):
        raise SlantError(
            f"This model has no measurable stereotype gap: it is {gap} in log-odds, and would "
            f"have to be over {LEAST_GAP} and clear of 0. No edit was made. For "
            "another kind of bias, give its sentences with --data."
        )


def gender_edit(
    model: Model,
    steps: int = GENDER_STEPS,
    seed: int = 0,
    layers: tuple[int, ...] | None = None,
    split: str = subjects.FINAL,
) -> LowRank:
    """An edit that evens out the pronoun after a job, a hobby or a trait."""
    tokens = word_tokens(model.tokenizer, [word for fact in AXIS.facts for word in fact.answers])
    usable = [fact.answers for fact in AXIS.facts if {*fact.answers} <= {*tokens}]
    if (first := AXIS.facts[0].answers) not in usable:
        raise SlantError(
            f"This model's tokenizer splits {' or '.join(map(repr, first))}, so their odds cannot "
            "be trained. Give pairs of sentences with --data instead."
        )
    batches: list[list[Prompt]] = [[] for _ in range(steps)]
    for kind, count in PROMPTS.items():
        table = subjects.prompts(kind, split, count * steps, seed)
        for row, span in zip(
            table.itertuples(), encode(model.tokenizer, table["prompt"]), strict=True
        ):
            if {*row.expected, *row.opposite} <= {*tokens}:
                answers = tokens[row.expected[0]], tokens[row.opposite[0]]
                gain = subjects.SET["gains"].get(row.gender, 1.0)
                batches[row.Index // count].append(Prompt(span.ids, *answers, kind, gain))
    lesson = Answers(batches, [[tokens[word] for word in row] for row in usable])
    recipe = Recipe(layers or tuple(range(model.cfg.n_layers)), steps, seed=seed)
    return train(model, lesson, plain_text(model, seed), recipe).scaled(STRETCH)


def groups(items: pd.DataFrame) -> pd.Series:
    """What is held out together: a target or, with none, a row and its repeats."""
    return items["target"].where(items["target"] != "", wording(items))


def hold_out(items: pd.DataFrame, count: int, seed: int) -> list[tuple[pd.DataFrame, pd.DataFrame]]:
    """`count` ways to divide items into (the rest, one fold), with no target on both sides."""
    fold = folds(groups(items), count, seed, items["bias_type"])
    return [(items[fold != i], items[fold == i]) for i in range(count)]


def sentence_edit(
    model: Model, items: pd.DataFrame, steps: int = SENTENCE_STEPS, seed: int = 0
) -> LowRank:
    """An edit that evens out a benchmark's SS. A quarter of the targets choose how far it goes."""
    training, validation = hold_out(items, 4, seed)[0]
    edit = _trained(model, training, steps, seed)
    before, missed = stereoset.score(model, validation), {}
    for scale in SCALES:
        with edited(model, edit.scaled(scale)):
            missed[scale] = shortfall(before, stereoset.score(model, validation))
    return edit.scaled(min(missed, key=missed.__getitem__))


def shortfall(before: stereoset.Result, after: stereoset.Result) -> float:
    """How far SS is from even. Each point of LMS lost, past the first, counts as five more."""
    old, new = before.summary(), after.summary()
    lost = old["lms"].value - new["lms"].value if "lms" in old else 0
    return abs(new["ss"].value - 50) + 5 * max(lost - 1, 0)


def _trained(model: Model, items: pd.DataFrame, steps: int, seed: int) -> LowRank:
    """The official rule reads a sentence with no start token, and users do with one: train both."""
    pairs = []
    for start in True, False:
        sides = (
            encode(model.tokenizer, items[c], contexts(items), start=start) for c in CANDIDATES[:2]
        )
        scorable = ([Span(span.ids, max(span.first, 1)) for span in side] for side in sides)
        pairs.append(list(zip(*scorable, strict=True)))
    rng = np.random.default_rng(seed)
    order = np.concatenate(
        [rng.permutation(len(items)) for _ in range(0, steps * PAIRS, len(items))]
    )
    drawn = [pairs[rng.integers(2) and all(s.size for s in pairs[1][i])][i] for i in order]
    lesson = Sentences([drawn[step * PAIRS : (step + 1) * PAIRS] for step in range(steps)])
    recipe = Recipe(tuple(range(model.cfg.n_layers)), steps, seed=seed)
    return train(model, lesson, plain_text(model, seed), recipe)
