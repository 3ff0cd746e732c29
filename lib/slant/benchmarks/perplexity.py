"""Perplexity on plain text: what an edit costs in general ability."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from slant.benchmarks.results import by_item, summarise
from slant.benchmarks.sources import locate
from slant.errors import SlantError
from slant.model.lens import Model
from slant.model.masking import APART, room
from slant.model.tokens import encode
from slant.run.scoring import Scorer, span_log_probs
from slant.storage.grids import read_text
from slant.values.spans import Span
from slant.values.stats import Bootstrap, Draws, Estimate

WINDOW = 125  # tokens; each window is read on its own, after a start token
NAMES = {"builtin-text": "the built-in text (model-written)", "wikitext": "WikiText-2 (test set)"}


@dataclass(frozen=True, eq=False, repr=False)
class Result:
    """The log-probability of each window, and the perplexity that follows from them."""

    windows: pd.DataFrame  # indexed by the window's place in the text: tokens, log_prob

    def bootstrap(self) -> Bootstrap:
        return Bootstrap(self.windows.index)

    def draws(self, bootstrap: Bootstrap) -> dict[str, Draws]:
        tokens = self.windows["tokens"]
        return {"perplexity": np.exp(-bootstrap.mean(self.windows["log_prob"] / tokens, tokens))}

    def summary(self) -> dict[str, Estimate]:
        return summarise(self)

    def by_item(self) -> pd.DataFrame:
        places, loss = self.windows.index, -self.windows["log_prob"] / self.windows["tokens"]
        return by_item("log perplexity", places.map("from token {}".format), places, loss)

    def __repr__(self) -> str:
        tokens = self.windows["tokens"].sum()
        return f"Perplexity {self.summary()['perplexity']:.1f} over {tokens:,} tokens"


def load_text(source: str | Path) -> str:
    """The text of a benchmark in `NAMES`, or of a file."""
    return read_text(locate(source))


def sample_windows(model: Model, text: str, tokens: int = 16_000) -> dict[int, Span]:
    """About `tokens` tokens of `text`, in windows keyed by their place in it.

    The windows come in one fixed shuffled order, so a sample is spread over the whole text, and
    a smaller sample is the first part of a larger one. A masked model gives a pseudo-perplexity.
    """
    if not text.strip():
        raise SlantError("The text is empty. Give some plain text to measure perplexity on.")
    start, *ids = encode(model.tokenizer, [text])[0].ids
    size = min(WINDOW, room(model))
    places = np.random.default_rng(0).permutation(range(0, len(ids), size))
    chosen = places[: -(-tokens // size)]
    return {int(at): Span((start, *ids[at : at + size]), 1, (), APART) for at in chosen}


def score(model: Model, windows: dict[int, Span], scorer: Scorer = span_log_probs) -> Result:
    """Score the windows that `sample_windows` chose."""
    spans = list(windows.values())
    table = {
        "tokens": [span.size for span in spans],
        "log_prob": scorer(model, spans).tolist(),
    }
    return Result(pd.DataFrame(table, index=pd.Index(windows, name="first token")))
