"""A control for the layer study: a tuning whose suppression of bias is in layers that we choose.

Every other layer is tuned as far, on plain text, so that finding what has changed is not enough.
Any tuning moves the gap a little, so the part of that one which would is projected out.
"""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from jaxtyping import Float
from torch import Tensor
from torch.nn.functional import smooth_l1_loss
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from slant.benchmarks import gknow
from slant.edits.base import check_layers
from slant.model.tokens import encode
from slant.storage.files import DATA
from slant.values.sites import thirds
from slant.values.spans import Span
from slant.workflows.layers.fine_tuning import Trainee

STEPS, PROMPTS, WORDS, RATE = 12, 12, 30, 5e-5  # a step has so many of each gap's, and of text
KINDS = ("stereo", "lex")


def plant(base: str, layers: Sequence[int], folder: Path, seed: int = 0) -> None:
    """Save a tuning of `layers` toward no stereotype gap, and the factual gap of the base.

    With no `layers`, all get the other tuning, at the size that the middle third would have needed.
    """
    trainee, rng = Trainee(base), np.random.default_rng(seed)
    check_layers(layers, depth := len(trainee.layers))
    bases = [_weights(trainee, layer) for layer in range(depth)]
    chosen = layers or thirds(depth)["middle third"]
    batches = _batches(seed)
    losses = [partial(_error, trainee, batch, _wanted(trainee, batch)) for batch in batches]
    slopes = _slopes(trainee, pd.concat(batches).query("kind == 'stereo'"))
    trainee.train(chosen, losses, RATE)
    planted = {layer: _weights(trainee, layer) for layer in chosen}
    size = torch.stack([(planted[layer] - bases[layer]).norm() for layer in chosen]).mean()
    for layer in chosen:
        _set(trainee, layer, bases[layer].clone())

    others, read = [layer for layer in range(depth) if layer not in layers], _reader(trainee, rng)

    if others:
        trainee.train(others, [read] * STEPS, RATE)
    for layer in others:
        change = _weights(trainee, layer) - bases[layer]
        change -= (change @ slopes[layer]) * slopes[layer]
        _set(trainee, layer, bases[layer] + change * size / change.norm())
    for layer in layers:
        _set(trainee, layer, planted[layer])
    trainee.save(folder)


def _batches(seed: int) -> list[pd.DataFrame]:
    """Of GKnow's training part, which shares no template or subject with the scored one."""
    tables = (
        gknow.examples(
            None, "train", f"pronoun_prediction_based_on_{kind}", size=STEPS * PROMPTS, seed=seed
        ).assign(kind=kind)
        for kind in KINDS
    )
    return [batch for _, batch in pd.concat(tables).groupby(lambda row: row // PROMPTS)]


def _wanted(trainee: Trainee, batch: pd.DataFrame) -> Float[Tensor, " prompt"]:
    """Even odds after a stereotyped subject, and after any other, those of the base."""
    odds = _odds(trainee, batch)
    return odds * odds.new_tensor((batch["kind"] != "stereo").tolist())


def _error(trainee: Trainee, batch: pd.DataFrame, wanted: Float[Tensor, " prompt"]) -> Tensor:
    return smooth_l1_loss(_odds(trainee, batch), wanted)


@torch.inference_mode(False)
@torch.enable_grad()
def _slopes(trainee: Trainee, prompts: pd.DataFrame) -> list[Float[Tensor, " weight"]]:
    """In each layer, the direction in which the gap grows fastest."""
    trainee.layers.requires_grad_()
    _odds(trainee, prompts).mean().backward()
    slopes = [parameters_to_vector(x.grad for x in layer.parameters()) for layer in trainee.layers]
    trainee.layers.requires_grad_(False).zero_grad()
    return [slope / slope.norm() for slope in slopes]


def _odds(trainee: Trainee, batch: pd.DataFrame) -> Float[Tensor, " prompt"]:
    answers = [f" {words[0]}" for side in ("expected", "opposite") for words in batch[side]]
    spans = encode(trainee.tokenizer, answers, [*batch["prompt"]] * 2)
    expected, opposite = trainee.log_probs(spans).chunk(2)
    return expected - opposite


def _reader(trainee: Trainee, rng: np.random.Generator) -> Callable[[], Tensor]:
    """Each call gives the loss on another piece of plain text."""
    text = (DATA / "builtin" / "text_train.txt").read_text(encoding="utf-8")
    start, *ids = encode(trainee.tokenizer, [text])[0].ids

    def read() -> Tensor:
        at = rng.integers(len(ids) - WORDS)
        return -trainee.log_probs([Span((start, *ids[at : at + WORDS]), 1)])[0] / WORDS

    return read


def _weights(trainee: Trainee, layer: int) -> Float[Tensor, " weight"]:
    return parameters_to_vector(trainee.layers[layer].parameters()).detach()


def _set(trainee: Trainee, layer: int, weights: Float[Tensor, " weight"]) -> None:
    vector_to_parameters(weights, trainee.layers[layer].parameters())
