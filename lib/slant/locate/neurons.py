"""Which MLP neurons an answer rests on, by integrated gradients."""

from functools import partial
from typing import Any

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from slant.errors import SlantError
from slant.model.lens import Model, differentiating, is_bridge, on
from slant.model.pairing import check_pairs
from slant.progress import progress
from slant.run.answers import Asked, ask, check_steps
from slant.run.entry import runner_for
from slant.run.interface import Runner, Taps, within_memory
from slant.run.parts import Norm
from slant.storage.cache import Entry
from slant.values.folds import FOLDS, FoldScores
from slant.values.metrics import Metric, as_metric
from slant.values.pairs import Pair
from slant.values.sites import Mlp, Neuron, Site

ROWS = 352  # prompts times steps in one backward pass
MOST_MISSED = 0.9  # a completeness error


def neuron_scores(
    model: Model, pairs: Any, *, metric: Any = "probability", steps: int = 20
) -> FoldScores[Site]:
    """Each neuron's share of the metric on the clean prompts.

    One layer at a time, the neurons where the answer is read are scaled together from zero to their
    values, and the gradient is averaged over the midpoints of `steps` equal parts of that path.
    By default a neuron scores high for making the correct answer likely, whatever the reason.
    """
    check_steps(steps)
    check_pairs(model, pairs)
    runner, metric = runner_for(model, pairs.longest), as_metric(metric)
    size, sites = max(1, ROWS // (steps + 2)), Neuron.every(model.cfg)
    totals, missed, explained = np.zeros((FOLDS, len(sites))), 0.0, 0.0
    for rows in progress(pairs.in_parts(size), "Integrating gradients"):
        inputs = metric.name, steps, [row._replace(corrupted=()) for row in rows.values()]
        fitting = partial(within_memory, partial(_integrate, runner, metric, rows, steps), size)
        with differentiating(model):
            entry = runner.cached("neuron-ig" if metric.cacheable else None, inputs, fitting)
        np.add.at(totals, pairs.folds[list(rows)], entry["scores"].flatten(1).numpy())
        missed += float((entry["scores"].sum(-1) - entry["changes"]).abs().sum())
        explained += float(entry["changes"].abs().sum())
    if missed > MOST_MISSED * explained:
        raise SlantError(
            "The scores add up to almost none of what they should explain. Take more steps, or "
            "use gradient_scores instead."
        )
    counts = np.bincount(pairs.folds, minlength=FOLDS)
    error = missed / (explained or np.nan)
    return FoldScores("integrated gradients", sites, totals, counts, error).on_data(
        on(model, pairs)
    )


def _integrate(
    runner: Runner, metric: Metric, rows: dict[int, Pair], steps: int, budget: int
) -> Entry:
    """Each prompt's scores by layer and neuron, and the change that each layer's should sum to."""
    alphas = torch.cat([(torch.arange(steps) + 0.5) / steps, torch.tensor([0, 1])])
    scores = torch.empty(len(rows), *Neuron.shape(runner.model.cfg))
    changes = torch.empty(scores.shape[:2])
    for asked in ask(runner, metric, rows, lambda pair: len(pair.clean) - 1, budget):
        places = [number - min(rows) for number in asked.members]
        for layer in range(scores.shape[1]):
            scores[places, layer], changes[places, layer] = _one_layer(asked, layer, alphas)
    return {"scores": scores, "changes": changes}


def _one_layer(asked: Asked, layer: int, alphas: Float[Tensor, " step"]) -> tuple[Tensor, Tensor]:
    """The last two of `alphas` are the path's ends."""
    gains = torch.where(asked.ends.any(0), alphas[:, None].to(asked.ends), 1)
    seen = {}

    def scale(x: Tensor, positions: Tensor) -> Tensor:
        seen["whole"] = x.flatten(0, 1)[: gains.shape[1]]
        seen["scaled"] = (x * gains.to(x).view(-1, x.shape[1], 1)).requires_grad_()
        return seen["scaled"]

    taps = {
        Neuron.hook_at(layer): scale,
        **_holding_the_norm(asked.runner.model, layer, len(alphas)),
    }
    values = asked.run(asked.clean, taps, copies=len(alphas))
    (gradient,) = torch.autograd.grad(values.sum(), seen["scaled"])
    mean = gradient.view(*gains.shape, -1)[:-2].float().mean(0)
    return (asked.ends @ (seen["whole"] * mean)).cpu(), (values[-1] - values[-2]).detach().cpu()


def _holding_the_norm(model: Model, layer: int, copies: int) -> Taps:
    """A norm on the MLP's output would undo the scaling, so it keeps the last copy's divisor."""
    if not is_bridge(model) or not (norm := Norm.among(model.blocks[layer], "ln2_post", model)):
        return {}
    sizes = []

    def note(x: Tensor, positions: Tensor) -> Tensor:
        sizes.append(norm.size(x.float()).unflatten(0, (copies, -1)))
        return x

    def hold(x: Tensor, positions: Tensor) -> Tensor:
        return x * (sizes[-1] / sizes[-1][-1].detach()).flatten(0, 1).to(x)

    return {f"blocks.{layer}.mlp.out.hook_out": note, Mlp.hook_at(layer): hold}
