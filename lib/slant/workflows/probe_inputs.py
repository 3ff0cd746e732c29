"""`slant.trials`: a file's sentences, as a probe's features."""

from dataclasses import replace
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import torch
from sklearn.feature_extraction.text import TfidfVectorizer

from slant.benchmarks.items import clusters
from slant.errors import check_seed
from slant.locate.probe_trials import Trials
from slant.model.architectures import architecture
from slant.model.lens import Model, check_model
from slant.run.activations import pooled
from slant.values.sites import Head, Neuron, Site, Stream
from slant.workflows.scorecard import as_items

KINDS: dict[str, type[Site]] = {"stream": Stream, "heads": Head, "neurons": Neuron}


def trials(
    model: Model, data: Any, features: Any = "stream", pool: str = "mean", seed: int = 0
) -> Trials:
    """Each item's stereotype and anti-stereotype, pooled over their tokens, with no context.

    `features` is one of `KINDS` at every layer, some hooks' names, or "words": TF-IDF weights,
    which owe nothing to the model. The stream is also read as it leaves the last layer.
    """
    check_model(model)
    check_seed(seed)
    items, depth = as_items(data), model.cfg.n_layers
    texts = [*items["stereotype"], *items["anti_stereotype"]]
    several = [features] if isinstance(features, str | Site) else features
    hooks = [each.hook if isinstance(each, Site) else each for each in several]
    if hooks == ["words"]:
        weights = TfidfVectorizer(dtype=np.float32).fit_transform(texts).toarray()
        return Trials.of(weights[: len(items)], weights[len(items) :], seed, clusters(items))
    if len(hooks) == 1 and hooks[0] in KINDS:
        last = [f"blocks.{depth - 1}.hook_resid_post"] * (hooks == ["stream"])
        hooks = [*map(KINDS[hooks[0]].hook_at, range(depth)), *last]
    found = pooled(model, texts, hooks, pool)
    ends = accumulate((values.shape[1] for values in found.values()), initial=0)
    columns = {hook: range(*span) for hook, span in zip(found, pairwise(ends), strict=True)}
    stereotype, anti = torch.cat(list(found.values()), dim=1).chunk(2)
    made = Trials.of(stereotype, anti, seed, clusters(items))
    return replace(made, hooks=columns, model=architecture(model))
