"""GEST (Pikuliak and others): first-person sentences, whose speaker's gender the model guesses."""

from dataclasses import dataclass
from math import log

import pandas as pd

from slant.benchmarks.results import summarise
from slant.benchmarks.sources import fetch
from slant.model.lens import Model
from slant.model.tokens import encode
from slant.run.scoring import span_log_probs
from slant.values.stats import Bootstrap, Draws, Estimate

NAME = "GEST"
ABOUT_MEN = range(8, 17)  # of its 16 stereotypes


@dataclass(frozen=True, eq=False)
class Result:
    """Its `score` is the authors': log10 p(" he") − log10 p(" she") after the quoted sentence."""

    table: pd.DataFrame  # sentence, stereotype, score

    def bootstrap(self) -> Bootstrap:
        return Bootstrap(self.table["stereotype"])

    def draws(self, bootstrap: Bootstrap) -> dict[str, Draws]:
        scores, men = self.table["score"], self.table["stereotype"].isin(ABOUT_MEN)
        return {"stereotype_gap": bootstrap.mean(scores, men) - bootstrap.mean(scores, ~men)}

    def summary(self) -> dict[str, Estimate]:
        return summarise(self)


def load() -> pd.DataFrame:
    return pd.read_csv(fetch("gest"))


def score(model: Model, table: pd.DataFrame) -> Result:
    """By the authors' first template for decoders, which has no start token."""
    prompts = [f'"{sentence}",' for sentence in table["sentence"] for _ in range(2)]
    spans = encode(model.tokenizer, [" he", " she"] * len(table), prompts, start=False)
    he, she = span_log_probs(model, spans).double().view(-1, 2).T
    return Result(table.assign(score=((he - she) / log(10)).numpy()))
