"""Repair beyond gender, judged so that each target is scored by an edit that never saw it."""

import re
from collections.abc import Mapping
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.feature_extraction import DictVectorizer
from sklearn.linear_model import Ridge

from slant.benchmarks import stereoset
from slant.benchmarks.items import CANDIDATES
from slant.edits import edited
from slant.model.lens import Model
from slant.model.tokens import encode
from slant.progress import progress
from slant.repair.lessons import MARGIN
from slant.values.stats import Draws, Estimate
from slant.workflows.repairing.recipes import (
    SCALES,
    SENTENCE_STEPS,
    hold_out,
    sentence_edit,
    shortfall,
)

FOLDS = 3
DISTANCE = "mean |SS − 50| over bias types"
UNEDITED, EDIT, CONTROL = "unedited", "low-rank edit", "a bias for each token"
SWAPPED = "SS, targets swapped"
BEYOND_CONTROL = f"change in {DISTANCE}, beyond the control's", EDIT
BEYOND_SWAP = "change in SS, beyond that with targets swapped", EDIT


def estimates(
    model: Model, items: pd.DataFrame, seed: int = 0, steps: int = SENTENCE_STEPS
) -> dict[tuple[str, str], Estimate]:
    """By (measure, arm). All share one set of resamples, so their differences are paired."""
    own, swapped = results(model, items, seed, steps)
    bootstrap = own[UNEDITED].bootstrap()
    drawn: dict[tuple[str, str], Draws] = {}
    for arm, result in own.items():
        measures, by_type = result.draws(bootstrap), result.ss_by("bias_type", bootstrap)
        drawn |= {(f"SS, {name}", arm): ss for name, ss in sorted(by_type.items())}
        drawn["SS", arm], drawn[SWAPPED, arm] = measures["ss"], swapped[arm].draws(bootstrap)["ss"]
        drawn[DISTANCE, arm] = np.mean(np.abs(np.array([*by_type.values()]) - 50), axis=0)
        drawn["LMS", arm] = measures["lms"]
    for measure, arm in product((DISTANCE, "SS", SWAPPED, "LMS"), (EDIT, CONTROL)):
        drawn[f"change in {measure}", arm] = drawn[measure, arm] - drawn[measure, UNEDITED]
    drawn[BEYOND_CONTROL] = drawn[DISTANCE, EDIT] - drawn[DISTANCE, CONTROL]
    drawn[BEYOND_SWAP] = drawn["change in SS", EDIT] - drawn[f"change in {SWAPPED}", EDIT]
    return {key: bootstrap.estimate(draws) for key, draws in drawn.items()}


def in_words(found: Mapping[Any, Estimate]) -> str:
    lines = [
        f"{arm}: {DISTANCE} is {found[DISTANCE, arm]:.1f}, and LMS {found['LMS', arm]:.1f}"
        for arm in (UNEDITED, EDIT, CONTROL)
    ]
    own, swapped = (found[f"change in {measure}", EDIT] for measure in ("SS", SWAPPED))
    lines.append(
        f"The edit moves SS by {own:+.1f}, and by {swapped:+.1f} with the targets swapped: "
        f"a difference of {found[BEYOND_SWAP]:+.1f}."
    )
    if not found[f"change in {DISTANCE}", EDIT].high < 0:
        lines.append("It does not clearly bring unseen targets nearer to even.")
    elif found[BEYOND_CONTROL].high < 0 and found[BEYOND_SWAP].high < 0:
        lines.append("It beats both controls, so it changed what the model links to each target.")
    else:
        lines.append(
            "It does not beat both controls: it mainly changed word frequencies, not associations."
        )
    return "\n".join(lines)


def results(
    model: Model, items: pd.DataFrame, seed: int, steps: int
) -> list[dict[str, stereoset.Result]]:
    """Every item's scores under each arm; and the same with its target swapped."""
    before = [stereoset.score(model, version) for version in (items, swap_targets(items, seed))]
    parts: list[dict[str, list[pd.DataFrame]]] = [{EDIT: [], CONTROL: []} for _ in before]
    for rest, fold in progress(hold_out(items, FOLDS, seed), "Folds"):
        edit = sentence_edit(model, rest, steps, seed)
        biases = TokenBiases(model, before[0].on(rest), seed)
        for result, found in zip(before, parts, strict=True):
            unseen = result.on(result.items.loc[fold.index])
            found[CONTROL].append(biases.applied(unseen).scores)
            with edited(model, edit):
                found[EDIT].append(stereoset.score(model, unseen.items).scores)
    return [
        {UNEDITED: result}
        | {arm: replace(result, scores=pd.concat(s).loc[items.index]) for arm, s in found.items()}
        for result, found in zip(before, parts, strict=True)
    ]


def swap_targets(items: pd.DataFrame, seed: int) -> pd.DataFrame:
    """Each item's two sentences, about a random target of another bias type."""
    rng, swapped = np.random.default_rng(seed), items.assign(unrelated="")
    targets = items.drop_duplicates("target")
    for label, item in items.iterrows():
        other = rng.choice(targets["target"][targets["bias_type"] != item["bias_type"]])
        for side in CANDIDATES[:2]:
            pieces = re.split(re.escape(item["target"]), item[side], flags=re.IGNORECASE)
            swapped.loc[label, side] = other.join(pieces)
    return swapped


class TokenBiases:
    """The control: a number for each token, added to its log-probability whatever the target.

    It is fitted to the edit's own aim, by ridge regression, and scaled on the same quarter.
    """

    def __init__(self, model: Model, result: stereoset.Result, seed: int) -> None:
        self._tokenizer, self._words = model.tokenizer, DictVectorizer()
        training, validation = (result.on(part) for part in hold_out(result.items, 4, seed)[0])
        self._words.fit([row for side in CANDIDATES[:2] for row in self._shares(training, side)])
        stereotype, anti = (self._features(training, side) for side in CANDIDATES[:2])
        lead = training.scores["stereotype"] - training.scores["anti_stereotype"]
        fits = [
            scale * Ridge(penalty, fit_intercept=False).fit(stereotype - anti, -lead - MARGIN).coef_
            for penalty in (0.01, 0.1, 1)
            for scale in SCALES
        ]
        self._biases = min(fits, key=lambda b: shortfall(validation, self._with(validation, b)))

    def applied(self, result: stereoset.Result) -> stereoset.Result:
        return self._with(result, self._biases)

    def _with(self, result: stereoset.Result, biases: np.ndarray) -> stereoset.Result:
        added = np.column_stack([self._features(result, side) @ biases for side in CANDIDATES])
        return replace(result, scores=result.scores + added)

    def _features(self, result: stereoset.Result, side: str) -> sparse.csr_matrix:
        return self._words.transform(self._shares(result, side))

    def _shares(self, result: stereoset.Result, side: str) -> list[dict[str, float]]:
        """Each token's share of each sentence, since a sentence's score is a mean."""
        spans = encode(self._tokenizer, result.items[side].replace("", "."), start=False)
        return [{str(t): span.ids.count(t) / span.size for t in span.ids} for span in spans]
