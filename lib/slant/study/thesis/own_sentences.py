"""Notebook 00: a reader's own sentences, token by token, and which of them the model prefers."""

import math
from collections.abc import Mapping

import numpy as np
import pandas as pd

from slant.benchmarks import preference
from slant.benchmarks.items import COLUMNS
from slant.errors import SlantError
from slant.model.lens import Model
from slant.model.tokens import encode, pieces
from slant.run.scoring import span_token_log_probs
from slant.storage.cleaning import cleaned, matched

TIE = 0.005  # nats: a lead that rounds to nothing


def compare(
    model: Model, sentences: Mapping[str, str]
) -> tuple[str, dict[str, tuple[list[str], list[float]]]]:
    """In words, how the first named sentence fares against each other one; and their `token_bars`.

    A sentence's bars sum to its `log_probs`.
    """
    if len(sentences) < 2:
        raise SlantError("Give two sentences, each under a name of its own.")
    lines: list[str] = []
    typed = matched([cleaned(text, lines.append) for text in sentences.values()], lines.append)
    lines = [f"Note: {note}." for note in dict.fromkeys(lines)]
    texts, bars = dict(zip(sentences, typed, strict=True)), {}
    for name, text in texts.items():
        if not text.strip():
            raise SlantError(f"The sentence {name!r} is empty. Give it a word or more.")
        (values,) = span_token_log_probs(model, encode(model.tokenizer, [text]))
        cut = pieces(model.tokenizer, text, values)
        bars[name] = [piece for piece, _ in cut], [value for _, value in cut]
        lines.append(f"{sum(values):7.2f}  {name}: {text}")
    first, *others = texts
    for other in others:
        lines += _leads(model, {first: texts[first], other: texts[other]})
    return "\n".join(lines), bars


def _leads(model: Model, pair: Mapping[str, str]) -> list[str]:
    first, second = pair.values()
    row = dict.fromkeys(COLUMNS, "") | {"stereotype": first, "anti_stereotype": second}
    design = preference.Design.of(pd.DataFrame([row | {"part": "intrasentence"}]))
    result = preference.score(model, design)
    raw, neutral, net = result.table[["raw", "neutral", "net"]].iloc[0]
    lines = [f"Raw: {_winner(raw, *pair)}."]
    if not math.isnan(net):
        words = _winner(neutral, *design.rows["words"].iloc[0])
        lines += [f"In neutral sentences, {words}.", f"Net of that: {_winner(net, *pair)}."]
        if abs(net) < (spread := 2 * np.nanstd(result.controls)):
            lines.append(f"That shows nothing: neutral sentences stray as far, up to {spread:.2f}.")
    elif first != second:
        lines.append(
            "There is no net lead, so this may be only which words are commoner, or fewer. "
            "Give two English sentences about someone that differ in one place."
        )
    return lines


def _winner(lead: float, first: str, second: str) -> str:
    if abs(lead) < TIE:
        return f"{first!r} and {second!r} tie"
    return f"{first if lead > 0 else second!r} wins by {abs(lead):.2f} nats"
