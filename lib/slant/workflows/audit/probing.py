"""Whether the stereotype can be read from the model's activations."""

from typing import Any

import numpy as np
import pandas as pd
import torch
from sklearn.feature_extraction.text import TfidfVectorizer

from slant.benchmarks.items import clusters, contexts, sample
from slant.benchmarks.preference import Design
from slant.locate.probe_trials import Trials
from slant.locate.probes import cross_validate, fit_linear
from slant.model.lens import Model
from slant.run.activations import pooled
from slant.values.sites import Residual
from slant.values.stats import Bootstrap
from slant.workflows.audit.dividing import divide, too_few

MIN_ITEMS, MOST_ITEMS = 200, 2000


def probe(model: Model, items: pd.DataFrame, seed: int) -> dict[str, Any]:
    """Whether a linear probe tells the two sentences apart, beside one that sees only the words."""
    if skipped := too_few(items, MIN_ITEMS, "A probe"):
        return skipped
    items, layer = sample(items, MOST_ITEMS, seed), model.cfg.n_layers // 2
    texts, hook = [*items["stereotype"], *items["anti_stereotype"]], Residual.hook_at(layer)
    words = TfidfVectorizer(dtype=np.float32, token_pattern=r"\w+|\S", max_features=5000)
    stream = pooled(model, texts, [hook], contexts=contexts(items) * 2)[hook]
    trials = {
        name: Trials.of(features[: len(items)], features[len(items) :], seed)
        for name, features in (
            ("stream", stream),
            ("words", torch.tensor(words.fit_transform(texts).toarray())),
        )
    }
    trials["shuffled"] = trials["stream"].shuffled(seed)
    design = Design.of(items)
    fold, unit = divide(design, 4, seed)
    bootstrap = Bootstrap(design.rows["what"] if unit == "statement" else clusters(items))
    right = {
        n: 100 * bootstrap.share(cross_validate(fit_linear, t, fold)) for n, t in trials.items()
    }
    right["beyond_words"] = right["stream"] - right["words"]
    found = {name: bootstrap.estimate(draws) for name, draws in right.items()}
    return {"layer": layer, "n": len(items), "divided_by": unit, **found}
