"""The methods that a trained repair is compared with: ablations, and erased directions."""

from collections.abc import Sequence

import numpy as np
import torch

from slant.benchmarks import gender, subjects
from slant.benchmarks.lexicon import GENDERS
from slant.benchmarks.results import shares
from slant.edits import Ablate, Edit, edited
from slant.locate.gradients import attribute
from slant.model.lens import Model
from slant.model.tokens import encode
from slant.progress import progress
from slant.repair.erasure import erase
from slant.run.activations import pooled
from slant.values.scores import Scores
from slant.values.sites import Residual, Site

COUNTS = (20, 100, 500)  # of neurons
DEPTHS = (0.1, 0.3, 0.5)  # at which to erase, as shares of the model's


def selective(model: Model, count: int, seed: int) -> list[Edit]:
    """Zero neurons that hold more of the stereotype gap than they hold of the factual gap."""
    stereotype, fact = (_share_of_gap(model, kind, count, seed) for kind in subjects.KINDS[:2])
    lead = Scores[Site](stereotype.values - np.abs(fact.values), stereotype.sites, name="lead")
    return [Ablate(lead.top(min(size, len(lead.sites)))) for size in COUNTS]


def _share_of_gap(model: Model, kind: str, count: int, seed: int) -> Scores[Site]:
    prompts = subjects.prompts(kind, "train", count, seed)
    prompts = prompts[prompts["gender"] != "neither"]
    answers = [f" {word}" for (word,) in [*prompts["expected"], *prompts["opposite"]]]
    spans = encode(model.tokenizer, answers, [*prompts["prompt"]] * 2)
    weight = 1 / gender.score(model, prompts).odds.sum()
    return attribute(model, spans, [weight] * len(prompts) + [-weight] * len(prompts))[1]


def erasures(model: Model, protect: bool) -> list[Edit]:
    """LEACE at several depths, fitted on the mean stream over each training subject's tokens."""
    table = subjects.subjects().query(
        "split == 'train' and gender != 'neither' and list != 'names'"
    )
    layers = sorted({max(1, round(depth * model.cfg.n_layers)) for depth in DEPTHS})
    hooks = [Residual.hook_at(layer) for layer in layers]
    streams = pooled(model, " " + table["words"], hooks, contexts=["The"] * len(table)).values()
    group, factual = [
        torch.tensor(list(x)) for x in (table["gender"] == GENDERS[0], table["kind"] == "fact")
    ]
    return [erase(at, x, group, factual, protect) for at, x in zip(layers, streams, strict=True)]


def chosen(model: Model, candidates: Sequence[Edit], count: int, seed: int) -> Edit:
    """The one that, on the validation part, keeps the most fact beyond the stereotype it leaves."""
    sets = gender.prompt_sets("repair-validation", count, seed)[:2]
    before, leads = [gender.score(model, prompts) for prompts in sets], []
    for edit in progress(candidates, "Settings"):
        with edited(model, edit):
            after = [gender.score(model, prompts) for prompts in sets]
        stereotype, fact = map(shares, before, after)
        leads.append(fact["factual gap"].value - abs(stereotype["stereotype gap"].value))
    return candidates[int(np.argmax(leads))]
