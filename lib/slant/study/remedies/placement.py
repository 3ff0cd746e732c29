"""Does locating help repairing? The same training, in the MLPs of a circuit or in random ones."""

from collections import Counter
from functools import partial

import numpy as np

from slant.benchmarks import gender
from slant.benchmarks.results import changes
from slant.progress import progress
from slant.run.jobs import by_arm
from slant.study.gknow_paper.task_circuits import Circuits
from slant.study.gknow_paper.tasks import Tasks
from slant.study.setting import Study
from slant.values.stats import Estimate
from slant.workflows.repairing.recipes import gender_edit

STEPS, DRAWS = 40, 3
ARMS = ("the circuit's MLPs", "random MLPs")


def places(study: Study) -> dict[str, list[tuple[int, ...]]]:
    """A quarter of the layers: those whose MLPs send most in the stereotype's circuit, or any."""
    depth, sent = study.model.cfg.n_layers, Counter[int]()
    for edge, score in Circuits(Tasks(study)).searched("pronoun ← stereo").scores.items():
        if edge.source.depth and not edge.source.is_head:
            sent.update({edge.source.layer: abs(score)})
    count, rng = max(1, depth // 4), np.random.default_rng(study.seed)
    ranked = sorted(range(depth), key=lambda layer: -sent[layer])
    orders = [[ranked], [rng.permutation(depth).tolist() for _ in range(DRAWS)]]
    return {
        arm: [tuple(sorted(order[:count])) for order in each]
        for arm, each in zip(ARMS, orders, strict=True)
    }


def compare(
    study: Study, placed: dict[str, list[tuple[int, ...]]], steps: int = STEPS
) -> dict[tuple[str, str], Estimate]:
    """Paired changes in the gaps on the test part, by (measure, arm)."""
    model, found = study.model, dict[tuple[str, str], Estimate]()
    edits = {
        arm: [gender_edit(model, steps, study.seed, layers) for layers in progress(each, arm)]
        for arm, each in placed.items()
    }
    for prompts in gender.prompt_sets("repair", study.profile.gap_prompts, study.seed)[:2]:
        score = partial(gender.score, items=prompts)
        found |= changes(score(model), by_arm(model, edits, score), ARMS)
    return found
