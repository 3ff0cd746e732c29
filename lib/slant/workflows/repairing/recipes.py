"""A repair that evens out pairs of sentences, and how those are held out."""

import numpy as np
import pandas as pd

from slant.benchmarks import stereoset
from slant.benchmarks.items import CANDIDATES, contexts, wording
from slant.edits import LowRank, edited
from slant.model.lens import Model
from slant.model.tokens import encode
from slant.repair.lessons import Sentences
from slant.repair.plain_texts import plain_text
from slant.repair.training import Recipe, train
from slant.values.spans import Span
from slant.values.splits import folds

SENTENCE_STEPS = 40
PAIRS = 24  # in each step
SCALES = (0.25, 0.5, 1.0, 1.5, 2.0)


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
