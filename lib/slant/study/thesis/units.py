"""The thesis's three kinds of single unit, and their activations on one target's sentences."""

from functools import cache

import torch

from slant.benchmarks.items import CANDIDATES, contexts
from slant.errors import check_choice
from slant.locate.contrast import Contrast
from slant.model.architectures import architecture
from slant.run.activations import pooled
from slant.study.setting import Study
from slant.values.shapes import Architecture
from slant.values.sites import HeadDim, Neuron, Residual, Site

KINDS: dict[str, type[Site]] = {"embedding": Residual, "attention": HeadDim, "MLP": Neuron}


@cache  # listing them takes longer than reading a target's activations
def _units(cfg: Architecture, kind: str) -> list[Site]:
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
            _units(architecture(study.model), kind),
            torch.cat([found[hook] for hook in group], dim=1).unflatten(0, (3, len(items))),
        )
        for kind, group in hooks.items()
    }
