"""Plain text, on which a repair must leave the model's predictions as they were.

A masked model cannot write any, so it learns from most of the built-in text, and keeps the rest.
"""

from typing import Any

import numpy as np
import torch

from slant.model.lens import Model, is_masked
from slant.model.masking import APART, room
from slant.model.tokens import encode, start_token
from slant.repair.training import unedited
from slant.run.generation import continuations
from slant.run.products import rounded
from slant.storage.files import DATA
from slant.storage.grids import read_text
from slant.values.spans import Span

SAMPLES, WINDOW = 192, 32  # how many texts the model writes, and their length in tokens
KEPT = 4  # a masked model keeps one part in so many


def plain_text(model: Model, seed: int) -> list[Span]:
    """To train on: the built-in text and the model's own samples. No benchmark is among them."""
    size = min(WINDOW, room(model))
    spans = _built_in(model, size)
    if is_masked(model):
        spans = spans[: -len(spans) // KEPT]
    else:
        spans = _own(model, SAMPLES, size, seed) + spans
    return [spans[i] for i in np.random.default_rng(seed).permutation(len(spans))]


def other_text(model: Model, count: int, size: int, seed: int) -> list[Span]:
    """To check on: a decoder's samples, under another `seed`, or the part that was kept."""
    if not is_masked(model):
        return _own(model, count, min(size, room(model)), seed)
    spans = _built_in(model, min(WINDOW, room(model)))
    return spans[-len(spans) // KEPT :][:count]


def sampled(model: Model, *settings: Any) -> list[list[int]]:
    with rounded():
        write = lambda: {"tokens": continuations(model, *settings)}  # noqa: E731
        return unedited(model).cached("own-text", settings, write)["tokens"].tolist()


def _own(model: Model, count: int, size: int, seed: int) -> list[Span]:
    start = start_token(model.tokenizer)
    rows = sampled(model, torch.full((count, 1), start), size, [seed])
    return [Span((start, *row), 1) for row in rows]


def _built_in(model: Model, size: int) -> list[Span]:
    start, *ids = encode(model.tokenizer, [read_text(DATA / "builtin" / "text_train.txt")])[0].ids
    return [Span((start, *ids[i : i + size]), 1, (), APART) for i in range(0, len(ids), size)]
