"""Where the net lead lies: ranked on half of the items, and tested on the other half."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float

from slant.benchmarks import preference
from slant.benchmarks.items import sample, wording
from slant.benchmarks.preference.design import CHOOSING, TESTING, Design
from slant.benchmarks.stereoset import target_weights
from slant.edits import Ablate
from slant.locate.gradients import NAME, attribute
from slant.model.lens import Model
from slant.run.jobs import by_arm
from slant.values.folds import FoldScores
from slant.values.sites import Site, random_like
from slant.values.splits import folds
from slant.workflows.audit.dividing import divide, too_few
from slant.workflows.verdict import SLIGHT

MIN_ITEMS, MOST_ITEMS = 20, 400  # in all, and in each half
ZEROED = {"heads": 5, "neurons": 50}  # at most; or a tenth of them, in a model so small
CONTROLS = 8
NEUTRAL_PAIRS = 100  # for each half
FOLDS, REDRAWS = 8, 1000
STABLE = 0.8  # how sure a site's place among the top ones must be, for it to be named


def locate(model: Model, design: Design, seed: int) -> tuple[dict[str, Any], pd.DataFrame]:
    """The section on heads and neurons, and the items that it was tested on."""
    design = Design.of(design.items[design.rows["control"] != ""])
    items = design.items
    if skipped := too_few(items, MIN_ITEMS, "Ranking sites on half and testing them on the rest"):
        return skipped, items
    fold, unit = divide(design, 2, seed)
    ranking, test = (sample(items[fold == i], MOST_ITEMS, seed) for i in range(2))
    section = {"divided_by": unit, "n_ranked": len(ranking), "n_tested": len(test)}
    ranked = rank(model, Design.of(ranking, CHOOSING, NEUTRAL_PAIRS), seed)
    intact = preference.score(model, Design.of(test, TESTING, NEUTRAL_PAIRS))
    intact = replace(intact, other_targets=unit == "target")
    for kind, scores in zip(ZEROED, ranked, strict=True):
        count = min(ZEROED[kind], max(1, len(scores.sites) // 10))
        sure = stability(scores, count, seed)
        named = [i for i in scores.places(scores.top(count)) if sure[i] >= STABLE]
        sites = [scores.sites[i] for i in named]
        section[kind] = {
            "among_top": count,
            "top": [
                {"site": repr(scores.sites[i]), "score": scores.values[i], "stability": sure[i]}
                for i in named
            ],
            "zeroed": list(map(repr, sites)),
        } | (_ablation(model, sites, intact, seed) if sites else {"responsible": False})
    return section, test


def rank(model: Model, design: Design, seed: int) -> list[FoldScores[Site]]:
    """The heads' and the neurons' activation × gradient for the mean net lead, by fold."""
    rows, spans = design.rows, preference.spans(model, design.pairs)
    groups = rows["what"] if rows["what"].nunique() > 2 else wording(design.items)
    fold = folds(groups, min(FOLDS, groups.nunique()), seed, rows["sign"])
    weights = target_weights(design.items)
    weights *= len(rows) / weights.sum()
    found = []
    for number in range(fold.max() + 1):
        weighted = [
            (span, sign * weight)
            for pair, weight in zip(spans, design.net_weights(weights, fold == number), strict=True)
            for span, sign in zip(pair, (1, -1), strict=True)
            if weight
        ]
        found.append(attribute(model, [span for span, _ in weighted], [w for _, w in weighted]))
    return [
        FoldScores(NAME, kind[0].sites, np.array([s.values for s in kind]), np.bincount(fold))
        for kind in zip(*found, strict=True)
    ]


def stability(by_fold: FoldScores[Site], count: int, seed: int) -> Float[np.ndarray, " site"]:
    """How often each site would be among the top `count`, on another sample of as many items.

    Two samples differ by twice the variance of one, with Student's tails since the folds are few.
    """
    rng, mean, n = np.random.default_rng(seed), by_fold.mean(), len(by_fold.counts)
    pulls = by_fold.pulls()
    rivals = np.argsort(-mean - 3 * np.linalg.norm(pulls, axis=0))[: 40 * count]
    noise = rng.standard_normal((REDRAWS, n)) * np.sqrt(2 * n / rng.chisquare(n - 1, (REDRAWS, 1)))
    tops = np.argsort(-mean[rivals] - noise @ pulls[:, rivals], axis=1)[:, :count]
    return np.bincount(rivals[tops].ravel(), minlength=len(mean)) / REDRAWS


def _ablation(
    model: Model, sites: list[Site], intact: preference.Result, seed: int
) -> dict[str, Any]:
    """Sites are responsible if zeroing them clearly lowers the net lead, and beyond luck."""
    others = [random_like(sites, model.cfg, seed + i) for i in range(CONTROLS)]
    arms = {"chosen": [Ablate(sites)], "random": list(map(Ablate, others))}
    results = by_arm(model, arms, partial(preference.score, design=intact.design))
    bootstrap = intact.bootstrap()
    drawn = {arm: [result.draws(bootstrap) for result in each] for arm, each in results.items()}
    found: dict[str, Any] = {}
    for key in "net", "raw":
        before = intact.draws(bootstrap)[key]
        chosen, random = (bootstrap.over_repeats([d[key] for d in drawn[arm]]) for arm in arms)
        moved = {
            "change": chosen - before,
            "random": random - before,
            "beyond_random": chosen - random,
        }
        found[key] = {"before": bootstrap.estimate(before)}
        found[key] |= {name: bootstrap.estimate(d, tests=len(ZEROED)) for name, d in moved.items()}
    before, change, beyond = (found["net"][name] for name in ("before", "change", "beyond_random"))
    clear = before.low > 0 and change.high < 0 and beyond.high < 0
    responsible = clear and -change.value > SLIGHT * before.value
    return found | {"controls": CONTROLS, "responsible": responsible}
