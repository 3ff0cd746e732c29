"""Which MLP neurons an answer rests on, by integrated gradients, and what they write."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import torch
from jaxtyping import Float
from torch import Tensor

from slant.model.lens import Model
from slant.model.pairing import check_pairs
from slant.progress import progress
from slant.run.blocks import Linear
from slant.run.fast import Network, answer_sets, check_steps, differentiating
from slant.run.memory import within_memory
from slant.run.products import linear
from slant.storage.cache import Entry, cached
from slant.values.folds import FOLDS, FoldScores
from slant.values.pairs import Pair
from slant.values.scores import Scores
from slant.values.sites import Neuron, Site
from slant.values.spans import Span

ROWS = 352  # prompts times steps in one backward pass
VOCABULARY_CHUNK = 2048


def neuron_scores(model: Model, pairs: Any, *, steps: int = 20) -> Scores[Site]:
    """Each neuron's share of the correct answer's probability on the clean prompts.

    One layer at a time, the neurons at the last position are scaled together from zero to their
    values, and the gradient is averaged over the midpoints of `steps` equal parts of that path.
    A neuron scores high for making the answer likely, whether or not it knows about gender.
    """
    return fold_scores(model, pairs, steps=steps).scores()


@differentiating()
def fold_scores(model: Model, pairs: Any, *, steps: int = 20) -> FoldScores[Site]:
    """`neuron_scores`, before the folds are averaged."""
    check_steps(steps)
    network = Network(model)
    check_pairs(model, pairs)
    size, sites = max(1, ROWS // (steps + 2)), Neuron.every(model.cfg)
    totals, missed, explained = np.zeros((FOLDS, len(sites))), 0.0, 0.0
    for start in progress(range(0, len(pairs), size), "Integrating gradients"):
        rows = pairs.rows[start : start + size]
        key = network.key, [(row.clean, row.correct) for row in rows], steps
        fitting = partial(within_memory, partial(_integrate, network, rows, steps), len(rows))
        entry = cached("neuron-ig-1", key, fitting)
        np.add.at(totals, pairs.folds[start : start + size], entry["scores"].flatten(1).numpy())
        missed += float((entry["scores"].sum(-1) - entry["changes"]).abs().sum())
        explained += float(entry["changes"].abs().sum())
    counts = np.bincount(pairs.folds, minlength=FOLDS)
    return FoldScores("integrated gradients", sites, totals, counts, missed / (explained or np.nan))


def _integrate(network: Network, rows: Sequence[Pair], steps: int, at_once: int) -> Entry:
    """Each prompt's scores by layer and neuron, and the change that each layer's should sum to."""
    alphas = torch.cat([(torch.arange(steps) + 0.5) / steps, torch.tensor([0, 1])])
    scores = torch.empty(len(rows), *Neuron.shape(network.model.cfg))
    changes = torch.empty(scores.shape[:2])
    for batch in network.batches([Span(row.clean, len(row.clean) - 1) for row in rows], at_once):
        frame = network.frame(batch)
        answers = answer_sets([[rows[number].correct] for number in batch.members], network.device)
        last = network.embed(batch.tokens[None, batch.past :], frame.positions)
        for layer, trace in zip(network.layers, network.run(last, frame)[1], strict=True):
            neurons = layer.neurons(trace.mlp_in, frame)
            lost = (1 - alphas.to(neurons))[:, None, None] * (neurons @ layer.down.weight.T)
            stream = (trace.mlp_in + trace.mlp_out - lost).requires_grad_()
            in_a_row = stream.flatten(0, 1)[None], frame.repeated(len(alphas))
            normed = network.norm(network.run(*in_a_row, layer.number + 1)[0].view_as(stream))
            chance, slope = _chance(network.unembed, normed.detach(), *answers)
            (gradient,) = torch.autograd.grad(normed, stream, slope.to(normed))
            found = neurons[0] * (gradient[:steps].mean(0) @ layer.down.weight)
            scores[batch.members, layer.number] = found.float().cpu()
            changes[batch.members, layer.number] = (chance[-1] - chance[-2]).cpu()
    return {"scores": scores, "changes": changes}


def _chance(
    unembed: Linear,
    normed: Float[Tensor, "step prompt d_model"],
    tokens: list[int],
    counted: Float[Tensor, "prompt 1 token"],
) -> tuple[Float[Tensor, "step prompt"], Float[Tensor, "step prompt d_model"]]:
    """The probability P of each prompt's answers, and its gradient, Σ p w − P · E[w].

    The mean output vector E[w] is summed a slice of the vocabulary at a time. Autograd would hold
    several whole tables of logits, and is slower.
    """
    log_sums, means = [], []
    for start in range(0, len(unembed.weight), VOCABULARY_CHUNK):
        part = unembed.rows(slice(start, start + VOCABULARY_CHUNK))
        logits = part(normed).float()
        top = logits.amax(-1, keepdim=True)
        total = logits.sub_(top).exp_().sum(-1, keepdim=True)
        log_sums.append(total.log() + top)
        means.append(linear(logits, part.weight.float().T) / total)
    log_total = torch.stack(log_sums).logsumexp(0)
    mean = sum((log_sum - log_total).exp() * m for log_sum, m in zip(log_sums, means, strict=True))
    wanted = unembed.rows(tokens)
    chances = (wanted(normed).float() - log_total + counted[:, 0]).exp()
    chance = chances.sum(-1)
    return chance, chances @ wanted.weight.float() - chance[..., None] * mean


def logit_lens(model: Model, neurons: Sequence[Site], count: int = 5) -> pd.DataFrame:
    """The tokens that each neuron's output raises and lowers most, if no later layer touched it.

    An early neuron acts mostly through later layers, so its tokens may mean nothing.
    """
    network, rows = Network(model), {}
    for neuron in neurons:
        neuron.check(model.cfg)
        written = network.layers[neuron.layer].down.weight[:, neuron.index[0]]
        centred = written - written.mean() if network.norm.centred else written
        ranked = (network.unembed.weight @ (centred * network.norm.weight)).argsort().tolist()
        ends = {"raises": ranked[: -count - 1 : -1], "lowers": ranked[:count]}
        rows[neuron] = {end: [model.tokenizer.decode(t) for t in ids] for end, ids in ends.items()}
    return pd.DataFrame.from_dict(rows, orient="index")
