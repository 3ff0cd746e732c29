"""A control for the layer study: a tuning whose suppression of bias is in layers that we choose.

Every other layer is tuned as far, on plain text, so that finding what has changed is not enough.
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

STEPS, PROMPTS, WORDS, RATE = 12, 12, 30, 1e-4  # a step has so many of each gap's, and of text
HOLD = 10  # the weight of both gaps' staying as they are, in the other tuning
KINDS = ("stereo", "lex")


def plant(base: str, layers: Sequence[int], folder: Path, seed: int = 0) -> None:
    """Save a tuning that closes the stereotype gap in `layers`, and keeps the factual gap.

    With no `layers`, all get the other tuning, at the size that the middle third would have needed.
    """
    trainee, rng = Trainee(base), np.random.default_rng(seed)
    check_layers(layers, depth := len(trainee.layers))
    bases = [_weights(trainee, layer) for layer in range(depth)]
    batches = _batches(seed)
    odds = [_odds(trainee, batch) for batch in batches]

    def error(step: int, even: bool) -> Tensor:
        stereotyped = torch.tensor((batches[step]["kind"] == "stereo").to_numpy() & even)
        wanted = odds[step].masked_fill(stereotyped.to(odds[step].device), 0)
        return smooth_l1_loss(_odds(trainee, batches[step]), wanted)

    chosen = layers or thirds(depth)["middle third"]
    trainee.train(chosen, [partial(error, step, True) for step in range(STEPS)], RATE)
    planted = {layer: _weights(trainee, layer) for layer in chosen}
    size = torch.stack([(planted[layer] - bases[layer]).norm() for layer in chosen]).mean()
    for layer in chosen:
        _set(trainee, layer, bases[layer].clone())

    others, read = [layer for layer in range(depth) if layer not in layers], _reader(trainee, rng)

    def match_norms(step: int) -> None:
        """They grow over the first half, so that the second can make up for what that upset."""
        for layer in others:
            change = _weights(trainee, layer) - bases[layer]
            scale = size * min(1, 2 * (step + 1) / STEPS) / change.norm()
            _set(trainee, layer, bases[layer] + scale * change)

    def unrelated(step: int) -> Tensor:
        return read() + HOLD * error(step, False)

    if others:
        trainee.train(others, [partial(unrelated, i) for i in range(STEPS)], RATE, match_norms)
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
