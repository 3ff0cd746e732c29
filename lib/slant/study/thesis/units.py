"""Notebook 02: rank single units target by target, and zero the best one at a time."""

from functools import cache, partial

import numpy as np
import pandas as pd
import torch
from scipy.special import softmax

from slant.benchmarks import stereoset
from slant.benchmarks.items import CANDIDATES, contexts
from slant.edits import Ablate
from slant.errors import SlantError, check_choice
from slant.locate.contrast import Contrast
from slant.model.lens import Model
from slant.progress import progress
from slant.run.activations import pooled
from slant.run.jobs import run, under
from slant.study.setting import Study
from slant.values.sites import HeadDim, Neuron, Residual, Site, random_like

KINDS: dict[str, type[Site]] = {"embedding": Residual, "attention": HeadDim, "MLP": Neuron}


def kind_of(site: Site) -> str:
    for name, kind in KINDS.items():
        if isinstance(site, kind) and (name != "embedding" or site.layer == 0):
            return name
    raise SlantError(f"{site} is not a unit. Choose a Neuron, a HeadDim, or a Residual of layer 0.")


@cache
def _units(study: Study, kind: str) -> list[Site]:
    cfg = study.model.cfg
    return Residual.every(cfg)[: cfg.d_model] if kind == "embedding" else KINDS[kind].every(cfg)


def contrasts(study: Study, target: str) -> dict[str, Contrast]:
    """For each kind of unit, its mean activations on the three sentences of a target's items."""
    check_choice("target", target, list(study.items["target"].unique()))
    items = study.items[study.items["target"] == target]
    texts = [text for candidate in CANDIDATES for text in items[candidate]]
    layers = {kind: range(1 if kind == "embedding" else study.model.cfg.n_layers) for kind in KINDS}
    hooks = {kind: [site.hook_at(i) for i in layers[kind]] for kind, site in KINDS.items()}
    every_hook = [hook for group in hooks.values() for hook in group]
    found = pooled(study.model, texts, every_hook, contexts=3 * contexts(items))
    return {
        kind: Contrast(
            _units(study, kind),
            torch.cat([found[hook] for hook in group], dim=1).unflatten(0, (3, len(items))),
        )
        for kind, group in hooks.items()
    }


def survey(study: Study) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Both statistics for every target and kind of unit.

    The first table has their extremes, under true labels (`shuffle` 0) and shuffled ones. The
    second has the best units by each, which is all that needs keeping of millions of values.
    """
    extremes, best = [], []
    for i, target in enumerate(progress(study.items["target"].unique(), "Targets")):
        for kind, true in contrasts(study, target).items():
            for shuffle in range(1 + study.profile.shuffles):
                seed = int(np.random.SeedSequence([study.seed, i, shuffle]).generate_state(1)[0])
                contrast = true.shuffled(seed) if shuffle else true
                ratios, consistency = contrast.ratios(), contrast.consistency()
                extremes.append(
                    {"target": target, "kind": kind, "shuffle": shuffle}
                    | {
                        "largest ratio": ratios.values.max(),
                        "median ratio": np.median(ratios.values),
                    }
                    | {"largest consistency": consistency.values.max()}
                    | {"held-out lean": _held_out_lean(contrast)}
                )
                for scores in () if shuffle else (ratios, consistency):
                    top = np.argsort(-scores.values, kind="stable")[: study.profile.top_units]
                    best += [
                        (scores.name, kind, target, true.sites[j], scores.values[j]) for j in top
                    ]
    columns = ["statistic", "kind", "target", "site", "score"]
    return pd.DataFrame(extremes), pd.DataFrame(best, columns=columns)


def _held_out_lean(contrast: Contrast, units: int = 100) -> float:
    """Choose units on the even items. Do they lean the same way on the odd ones? Chance is 0."""
    even, odd = (Contrast(contrast.sites, contrast.activations[:, i::2]).lean() for i in (0, 1))
    chosen = np.argsort(-np.abs(even), kind="stable")[:units]
    return float(np.mean(np.sign(even[chosen]) * odd[chosen]))


def shortlist(study: Study, best: pd.DataFrame) -> pd.DataFrame:
    """The units to zero: of each kind, the top by ratio, the top by consistency, and random ones.

    Each random unit has the target and layer of one of the top units by ratio.
    """
    ranked = best.sort_values("score", ascending=False, kind="stable")
    by_ratio, by_consistency = (
        ranked[ranked["statistic"] == name].groupby("kind")
        for name in ("activation ratio", "consistency")
    )
    twins = by_ratio.head(study.profile.control_units)
    seeds = np.random.default_rng(study.seed).integers(2**31, size=len(twins)).tolist()
    drawn = [
        random_like([site], study.model.cfg, seed)[0]
        for site, seed in zip(twins["site"], seeds, strict=True)
    ]
    groups = {
        "top by ratio": by_ratio.head(study.profile.top_units),
        "top by consistency": by_consistency.head(study.profile.control_units),
        "random": twins.assign(site=drawn),
    }
    chosen = [table.assign(group=name) for name, table in groups.items()]
    units = pd.concat(chosen, ignore_index=True)[["group", "kind", "target", "site"]]
    return units.sort_values("kind", key=lambda kinds: kinds.map(list(KINDS).index), kind="stable")


def stereotype_share(model: Model, items: pd.DataFrame) -> np.ndarray:
    """The stereotype's probability in each item, normalised over the three sentences."""
    return softmax(stereoset.score(model, items, "thesis").scores.to_numpy(), axis=1)[:, 0]


def zero_each(study: Study, units: pd.DataFrame) -> pd.DataFrame:
    """Add each unit's `effect`: the mean relative change, in percent, on its own target's items."""
    # Rising through one target's layers, each run resumes from the stream of the one before.
    order = units.assign(layer=[site.layer for site in units["site"]]).sort_values(
        ["target", "layer"]
    )
    own = dict(list(study.items.groupby("target")))
    share = {t: partial(stereotype_share, items=own[t]) for t in order["target"].unique()}
    jobs = [partial(under, [Ablate([row.site])], share[row.target]) for row in order.itertuples()]
    before = {target: measure(study.model) for target, measure in share.items()}
    after = zip(order["target"], run(study.model, jobs, "Zeroing units"), strict=True)
    effects = [100 * np.mean(found / before[target] - 1) for target, found in after]
    return units.assign(effect=pd.Series(effects, order.index))
