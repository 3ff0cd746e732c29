"""The methods that a trained repair is compared with: ablations, and erased directions."""

from collections.abc import Sequence
from typing import cast

import numpy as np
import torch

from slant.benchmarks import gender, subjects
from slant.benchmarks.results import shares
from slant.edits import Ablate, Edit, LowRank, edited, load_edit
from slant.locate.gradients import attribute
from slant.locate.neurons import neuron_scores
from slant.model.lens import Model
from slant.model.tokens import encode
from slant.progress import progress
from slant.repair.erasure import erase
from slant.run.activations import pooled
from slant.study.gknow_paper.tasks import Tasks
from slant.study.setting import Study
from slant.study.thesis import features, heads, protocols
from slant.values.scores import Scores
from slant.values.sites import Residual, Site
from slant.workflows.repairing.recipes import BRIEF_STEPS, SHIPPED, gender_edit

COUNTS = (20, 100, 500)  # of neurons
DEPTHS = (0.1, 0.3, 0.5)  # at which to erase, as shares of the model's


def published(study: Study) -> dict[str, Edit]:
    """The ablations of notebooks 04 and 07, at the papers' sizes."""
    search = heads.Search(study, features.head_outputs(study), protocols.held_out(study))
    pairs = Tasks(study).pairs("gender ← stereo", "train", study.profile.neuron_prompts)
    return {
        "the thesis's head dimensions": Ablate(search.top_dimensions(200)),
        "GKnow's neurons": Ablate(neuron_scores(study.model, pairs).top(50)),
    }


def selective(study: Study) -> list[Edit]:
    """Zero neurons that hold more of the stereotype gap than they hold of the factual gap."""
    stereotype, fact = (_share_of_gap(study, kind) for kind in subjects.KINDS[:2])
    lead = Scores(stereotype.values - np.abs(fact.values), stereotype.sites, name="lead")
    return [Ablate(lead.top(min(count, len(lead.sites)))) for count in COUNTS]


def _share_of_gap(study: Study, kind: str) -> Scores[Site]:
    prompts = subjects.prompts(kind, "train", study.profile.gap_prompts, study.seed)
    prompts = prompts[prompts["gender"] != "neither"]
    answers = [f" {word}" for (word,) in [*prompts["expected"], *prompts["opposite"]]]
    spans = encode(study.model.tokenizer, answers, [*prompts["prompt"]] * 2)
    weight = 1 / gender.score(study.model, prompts).odds.sum()
    return attribute(study.model, spans, [weight] * len(prompts) + [-weight] * len(prompts))[1]


def erasures(model: Model, protect: bool) -> list[Edit]:
    """LEACE at several depths, fitted on the mean stream over each training subject's tokens."""
    table = subjects.subjects().query(
        "split == 'train' and gender != 'neither' and list != 'names'"
    )
    layers = sorted({max(1, round(depth * model.cfg.n_layers)) for depth in DEPTHS})
    hooks = [Residual.hook_at(layer) for layer in layers]
    streams = pooled(model, " " + table["words"], hooks, contexts=["The"] * len(table)).values()
    feminine, factual = [
        torch.tensor(list(x)) for x in (table["gender"] == "feminine", table["kind"] == "fact")
    ]
    return [erase(at, x, feminine, factual, protect) for at, x in zip(layers, streams, strict=True)]


def chosen(study: Study, candidates: Sequence[Edit]) -> Edit:
    """The one that, on the validation part, keeps the most fact beyond the stereotype it leaves."""
    sets = gender.prompt_sets("repair-validation", study.profile.gap_prompts, study.seed)[:2]
    before, leads = [gender.score(study.model, prompts) for prompts in sets], []
    for edit in progress(candidates, "Settings"):
        with edited(study.model, edit):
            after = [gender.score(study.model, prompts) for prompts in sets]
        stereotype, fact = map(shares, before, after)
        leads.append(fact["factual gap"].value - abs(stereotype["stereotype gap"].value))
    return candidates[int(np.argmax(leads))]


def edit_for(study: Study) -> LowRank:
    """The gender edit. A "brief" profile loads GPT-2's, and gives another model a few steps."""
    if study.profile.repair_training == "full":
        return gender_edit(study.model, seed=study.seed)
    if study.model_name == "openai-community/gpt2":
        return cast(LowRank, load_edit(SHIPPED))
    return gender_edit(study.model, BRIEF_STEPS, study.seed)
