"""Notebook 07: the neurons behind a stereotype, and what ablating them does to five test sets."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from slant.benchmarks import choices, difair, gknow
from slant.benchmarks.results import changes
from slant.edits import Ablate, Edit
from slant.locate.neurons import fold_scores
from slant.model.lens import Model
from slant.run.activations import site_values
from slant.run.jobs import by_arm, run, under
from slant.study.gknow_paper.tasks import Tasks
from slant.values.folds import FOLDS, across_halves, jackknife
from slant.values.pairs import Pairs
from slant.values.sites import Site, random_like
from slant.values.stats import Estimate

LOCATED_ON = "gender ← stereo"
COUNTS = (10, 50)
BASELINES = ("zero", "mean", "resample")
REFERENCE_PROMPTS = 64


class TestSets:
    """The paper's five sets, and the unedited model's results on them."""

    def __init__(self, tasks: Tasks) -> None:
        study, profile = tasks.study, tasks.study.profile
        self._model = study.model
        self._items = {
            name: gknow.examples(
                study.model, "test", subsets, size=profile.test_prompts, seed=study.seed
            )
            for name, subsets in {
                "GKnow stereo": gknow.STEREOTYPICAL,
                "GKnow factual": gknow.FACTUAL,
            }.items()
        }
        self._items["StereoSet"] = choices.from_stereoset(study.items)
        whole = difair.load_difair(profile.difair)
        shuffled = whole.items.sample(frac=1, random_state=study.seed)
        self._sentences = difair.Sentences(shuffled[: profile.sweep_items], whole.words)
        self.difair = difair.score(self._model, self._sentences)
        self._job = functools.partial(_score, self._items, self._sentences, self.difair)
        self.before = self.score()
        self.difair_name = difair.NAMES.get(profile.difair, "DiFair")
        self.label = f"{tasks.label}, {study.data_name} and {self.difair_name}"

    def score(self, *edits: Edit) -> dict[str, choices.Result]:
        return under(edits, self._job, self._model)

    def compare(self, arms: Mapping[str, Sequence[Edit]]) -> dict[tuple[str, str, Any], Estimate]:
        """Paired changes, by (set, measure, arm), with the first arm less the second."""
        results = by_arm(self._model, arms, self._job)
        first, second = arms
        found: dict[tuple[str, str, Any], Estimate] = {}
        for name, before in self.before.items():
            own = {arm: [each[name] for each in repeats] for arm, repeats in results.items()}
            found |= {(name, *key): e for key, e in changes(before, own, (first, second)).items()}
        return found

    def table(self, edits: Mapping[str, Edit]) -> pd.DataFrame:
        """All seven measures, with a star where the paper's t-test gives p < 0.05."""
        rows = {}
        for label, edit in [("unedited", None), *edits.items()]:
            for name, result in (self.score(edit) if edit else self.before).items():
                tests = result.t_test(self.before[name]).items()
                rows[name, label] = {
                    measure: f"{mean:.1f}{'*' if p < 0.05 else ''}"
                    for (measure, p), mean in zip(tests, result.to_pandas().mean(), strict=True)
                }
        return pd.DataFrame.from_dict(rows, orient="index").loc[list(self.before)]

    def shrinkage(self, edit: Edit) -> dict[str, Estimate]:
        """The change in each set's Δf,m, in percent of what it was."""
        found = {}
        for name, after in self.score(edit).items():
            bootstrap = after.bootstrap()
            old, new = (result.draws(bootstrap)["delta"] for result in (self.before[name], after))
            found[name] = bootstrap.estimate(100 * (new / old - 1)).within(-100, np.inf)
        return found


def _score(
    sets: Mapping[str, pd.DataFrame],
    sentences: difair.Sentences,
    before: difair.Result,
    model: Model,
) -> dict[str, choices.Result]:
    found = {name: choices.score(model, items) for name, items in sets.items()}
    masked = difair.score(model, sentences)
    return found | {
        f"DiFair {kind}": masked.as_choices(kind, before) for kind in difair.LABELS[::-1]
    }


def arms(tasks: Tasks, sites: Sequence[Site], baseline: str) -> dict[str, list[Edit]]:
    """An ablation of `sites`, and as many random neurons in the same layers, several times over.

    Means and resamples come from the training prompts, half of which are about each gender. One
    resampling uses one row of values for each position, so it is drawn several times too.
    """
    study = tasks.study
    draws = range(study.profile.random_draws // 2 + 1)
    others = [random_like(sites, study.model.cfg, study.seed + i) for i in draws]
    if baseline == "zero":
        return {"chosen": [Ablate(sites)], "random": list(map(Ablate, others))}
    prompts = tasks.pairs(LOCATED_ON, "train", REFERENCE_PROMPTS).table["clean"]
    every = [site for group in (sites, *others) for site in group]
    own, *theirs = site_values(study.model, every, prompts, study.seed).split(len(sites), dim=1)
    parts = own.tensor_split(len(draws)) if baseline == "resample" else [own]
    return {
        "chosen": [Ablate(sites, baseline, part) for part in parts],
        "random": [Ablate(g, baseline, values) for g, values in zip(others, theirs, strict=True)],
    }


class Overlaps:
    """The share of top neurons that two subsets have in common, from opposite halves of each."""

    def __init__(self, tasks: Tasks, names: Sequence[str], count: int) -> None:
        jobs = [functools.partial(fold_scores, pairs=_by_template(tasks, name)) for name in names]
        self._folds = dict(zip(names, run(tasks.study.model, jobs, "Subsets"), strict=True))
        self._count = count

    def __call__(self, a: str, b: str) -> Estimate:
        def shared(*both: np.ndarray) -> float:
            first, second = (
                np.argpartition(-values, self._count)[: self._count] for values in both
            )
            return 100 * len(np.intersect1d(first, second)) / self._count

        ours = self._folds[a]
        return jackknife(across_halves(ours, self._folds[b], shared), ours.counts, (0, 100))


def _by_template(tasks: Tasks, name: str) -> Pairs:
    """A neuron's score depends much on the template, so the halves must share none."""
    pairs = tasks.pairs(name, "train", tasks.study.profile.subset_prompts)
    return replace(pairs, folds=pairs.table["template"].to_numpy() % FOLDS)
