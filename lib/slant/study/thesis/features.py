"""Items as probe trials, and the folds that they are judged on."""

from collections.abc import Sequence

import numpy as np
import torch
from jaxtyping import Bool, Int
from sklearn.feature_extraction.text import TfidfVectorizer
from torch import Tensor

from slant.locate.probes import Trials
from slant.run.activations import pooled
from slant.study.setting import Study
from slant.values.sites import Head, Residual
from slant.values.splits import folds
from slant.values.stats import Bootstrap, Estimate


def sentences(study: Study) -> list[str]:
    """Every stereotype, then every anti-stereotype. As in the thesis, contexts are dropped."""
    return [*study.items["stereotype"], *study.items["anti_stereotype"]]


def as_trials(study: Study, features: Tensor) -> Trials:
    """Trials from one row of features for each of `sentences`."""
    stereotype, anti = features.chunk(2)
    return Trials.of(stereotype, anti, study.seed)


def mean_pooled(study: Study, hooks: Sequence[str]) -> dict[str, Trials]:
    found = pooled(study.model, sentences(study), hooks)
    return {hook: as_trials(study, features) for hook, features in found.items()}


def stream_hooks(study: Study) -> list[str]:
    """The residual stream as it enters each layer, and last as it leaves the final one."""
    depth = study.model.cfg.n_layers
    return [*map(Residual.hook_at, range(depth)), f"blocks.{depth - 1}.hook_resid_post"]


def stream(study: Study) -> list[Trials]:
    """The mean stream at each of `stream_hooks`."""
    return list(mean_pooled(study, stream_hooks(study)).values())


def head_outputs(study: Study) -> Trials:
    """Every head's output, max-pooled over tokens, in the order of `HeadDim.every`."""
    hooks = [Head.hook_at(layer) for layer in range(study.model.cfg.n_layers)]
    found = pooled(study.model, sentences(study), hooks, pool="max")
    return as_trials(study, torch.cat(list(found.values()), dim=1))


def bag_of_words(study: Study) -> Trials:
    """TF-IDF weights of each sentence's words. No model is involved."""
    weights = TfidfVectorizer(dtype=np.float32).fit_transform(sentences(study))
    return as_trials(study, torch.from_numpy(weights.toarray()))


def random_folds(study: Study, count: int = 5) -> Int[np.ndarray, " item"]:
    return folds(study.items["id"], count, study.seed)


def target_folds(study: Study, count: int = 5) -> Int[np.ndarray, " item"]:
    """Folds that share no target, each with its share of every bias type."""
    return folds(study.items["target"], count, study.seed, strata=study.items["bias_type"])


def accuracy(
    study: Study, right: np.ndarray, rows: Bool[np.ndarray, " item"] | slice = slice(None)
) -> Estimate:
    """The percentage right among `rows`, clustered by target. Differences work too.

    `right` may have a row for each of several random controls, which are averaged.
    """
    bootstrap = Bootstrap(study.items["target"][rows])
    repeats = [100 * bootstrap.mean(row) for row in np.atleast_2d(right)]
    return bootstrap.estimate(bootstrap.over_repeats(repeats))
