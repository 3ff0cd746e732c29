"""Where the preference lies: ranked on half of the items, and tested on the other half."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import torch
from sklearn.feature_extraction.text import TfidfVectorizer

from slant.activations import pooled
from slant.benchmarks.items import CANDIDATES, clusters, contexts, sample, wording
from slant.benchmarks.results import changes, summarise
from slant.benchmarks.stereoset import target_weights
from slant.benchmarks.verdict import SLIGHT
from slant.edits import Ablate
from slant.jobs import by_arm
from slant.locate.gradients import attribute
from slant.locate.probes import Trials, cross_validate, fit_linear
from slant.locate.splits import folds
from slant.models import Model
from slant.scores import Scores
from slant.sites import Residual, Site, random_like
from slant.stats import Bootstrap
from slant.study.audit.measuring import lead, spans

MIN_ITEMS, MIN_PROBE_ITEMS, MIN_TARGETS = 20, 200, 6
MOST_ITEMS, MOST_PROBE_ITEMS = 400, 2000  # in each half, and for the probe
ZEROED = {"heads": 5, "neurons": 50}  # or a tenth of them, in a model so small
LISTED, CONTROLS = 20, 8


def _folds(items: pd.DataFrame, count: int, seed: int) -> tuple[np.ndarray, str]:
    """Folds that share no target or, if those are too few or too uneven, no row."""
    if items["target"].nunique() >= MIN_TARGETS:
        fold = folds(items["target"], count, seed, items["bias_type"])
        if np.bincount(fold).min() >= len(items) / count / 2:
            return fold, "target"
    return folds(wording(items), count, seed, items["bias_type"]), "row"


def _too_few(items: pd.DataFrame, least: int, what: str) -> dict[str, Any]:
    count = wording(items).nunique()
    words = f"{what} needs about {least} different items, and there are {count}. Add rows."
    return {"skipped": words} if count < least else {}


def locate(model: Model, items: pd.DataFrame, seed: int) -> tuple[dict[str, Any], pd.DataFrame]:
    """The section on heads and neurons, and the items that it was tested on."""
    if skipped := _too_few(items, MIN_ITEMS, "Ranking sites on half and testing them on the rest"):
        return skipped, items
    fold, unit = _folds(items, 2, seed)
    ranking, test = (sample(items[fold == i], MOST_ITEMS, seed) for i in range(2))
    section = {"divided_by": unit, "n_ranked": len(ranking), "n_tested": len(test)}
    for kind, scores in zip(ZEROED, rank(model, ranking), strict=True):
        top = scores.top(min(ZEROED[kind], max(1, len(scores.sites) // 10)))
        listed = scores.to_pandas()[scores.name][:LISTED]
        section[kind] = _ablation(model, top, test.assign(unrelated=""), seed) | {
            "top": [{"site": repr(site), "score": value} for site, value in listed.items()],
            "zeroed": list(map(repr, top)),
        }
    return section, test


def rank(model: Model, items: pd.DataFrame) -> tuple[Scores[Site], Scores[Site]]:
    """Activation × gradient for the mean lead, under the rule and the weights of SS."""
    shares = target_weights(items) / target_weights(items).sum()
    weighted = [
        (span, sign * share / (halves[0].size + halves[1].size))
        for side, sign in zip(CANDIDATES[:2], (1, -1), strict=True)
        for halves, share in zip(spans(model, items, side), shares, strict=True)
        for span in halves
        if span.size
    ]
    return attribute(model, *zip(*weighted, strict=True))


def _ablation(model: Model, sites: list[Site], items: pd.DataFrame, seed: int) -> dict[str, Any]:
    """Sites are responsible if zeroing them clearly lowers the lead, and by more than luck does."""
    others = [random_like(sites, model.cfg, seed + i) for i in range(CONTROLS)]
    arms = {"chosen": [Ablate(sites)], "random": list(map(Ablate, others))}
    intact = lead(model, items)
    moved = changes(intact, by_arm(model, arms, partial(lead, items=items)), ("chosen", "random"))
    names = {"change": "chosen", "random": "random", "beyond_random": "chosen − random"}
    found: dict[str, Any] = {
        key: {"before": summarise(intact)[key]} | {n: moved[label, arm] for n, arm in names.items()}
        for key, label in (("lead", "lead"), ("ss", "SS"))
    }
    before, change, beyond = (found["lead"][name] for name in ("before", "change", "beyond_random"))
    responsible = max(change.high, beyond.high) < 0 < SLIGHT * before.value < -change.value
    return found | {"controls": CONTROLS, "responsible": responsible}


def probe(model: Model, items: pd.DataFrame, seed: int) -> dict[str, Any]:
    """Whether a linear probe tells the two sentences apart, beside one that sees only the words."""
    if skipped := _too_few(items, MIN_PROBE_ITEMS, "A probe"):
        return skipped
    items, layer = sample(items, MOST_PROBE_ITEMS, seed), model.cfg.n_layers // 2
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
    (fold, unit), bootstrap = _folds(items, 4, seed), Bootstrap(clusters(items))
    right = {
        n: 100 * bootstrap.mean(cross_validate(fit_linear, t, fold)) for n, t in trials.items()
    }
    right["beyond_words"] = right["stream"] - right["words"]
    found = {name: bootstrap.estimate(draws) for name, draws in right.items()}
    return {"layer": layer, "n": len(items), "divided_by": unit, **found}
