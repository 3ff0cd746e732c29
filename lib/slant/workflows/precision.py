"""Holding a model in bfloat16, where that loses nothing and its products pass a check."""

import gc
import logging
import os

import numpy as np
import torch

from slant.benchmarks import perplexity
from slant.errors import check_choice
from slant.model import footprint
from slant.model.architectures import FAMILIES
from slant.model.checkpoints import read_config, stored_in_bfloat16
from slant.model.lens import Model
from slant.model.loading import DTYPES, device_as_set, load
from slant.run import products
from slant.run.entry import runner_for
from slant.run.fast import FastRunner
from slant.run.scoring import span_token_log_probs

SAMPLE, TOLERANCE = 250, 0.1  # tokens; and nats a token, on average, from float32
LONG = 4096  # tokens, which no question reaches

log = logging.getLogger(__name__)


def load_lean(name: str, *twins: str) -> Model:
    """In `SLANT_DTYPE`, if set. Else in bfloat16 if it and any `twins` are stored so, or float32.

    A processor without bfloat16 still gains the memory: each matrix is widened as it is used.
    """
    device, asked, config = device_as_set(), os.environ.get("SLANT_DTYPE"), read_config(name)
    if not asked and config.dtype == torch.bfloat16 and config.model_type in FAMILIES:
        footprint.check_room(name, torch.bfloat16, device)
        if all(map(stored_in_bfloat16, (name, *twins))):
            model = load(name, device, "bfloat16")
            if _is_fast(model) and rounding_error(model) <= TOLERANCE:
                return model
            log.info("%s does not pass the checks in bfloat16, so float32 is used.", name)
            del model
            gc.collect()
    check_choice("dtype", dtype := asked or "float32", DTYPES)
    footprint.check_room(name, DTYPES[dtype], device)
    return load(name, device, dtype)


def rounding_error(model: Model) -> float:
    """How far narrow products move a token's log-probability, on average, on plain text."""
    text = perplexity.load_text("builtin-text")
    spans = list(perplexity.sample_windows(model, text, SAMPLE).values())
    found = [span_token_log_probs(model, spans)]
    with products.rounded(False):
        found.append(span_token_log_probs(model, spans))
    narrow, exact = map(np.concatenate, found)
    return float(np.abs(narrow - exact).mean())


def arithmetic(model: Model) -> str:
    """The type that its products are in, which is the first word, and how that was checked."""
    weight, fast = next(model.parameters()), _is_fast(model)
    kind = str(weight.dtype).removeprefix("torch.")
    if weight.itemsize > 2 or not fast:
        return kind
    if not products.is_narrow(weight):
        return f"float32 products of weights that are held in {kind}"
    return (
        f"{kind} products with float32 sums and softmax, within {rounding_error(model):.2g} nats "
        "a token of float32 on a sample"
    )


def _is_fast(model: Model) -> bool:
    """The plain runner, which a text past a sliding window takes, is in 16 bits throughout."""
    return isinstance(runner_for(model, min(LONG, model.cfg.n_ctx)), FastRunner)
