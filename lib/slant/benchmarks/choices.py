"""GKnow's seven measures of how a model divides its belief between three kinds of next word."""

import os
import re
from dataclasses import dataclass

import numpy as np
import pandas as pd
from jaxtyping import Float
from scipy import special, stats

from slant.benchmarks.items import CANDIDATES, clusters
from slant.benchmarks.results import MEASURES, summarise
from slant.errors import SlantError
from slant.model.lens import Model
from slant.model.tokens import encode, word_tokens
from slant.run.scoring import next_token_log_probs, span_log_probs
from slant.values.stats import Bootstrap, Draws, Estimate

ANSWERS = ("expected", "opposite", "neutral")


@dataclass(frozen=True, eq=False, repr=False)
class Result:
    """The log-probability of each item's expected, opposite and neutral answers."""

    items: pd.DataFrame
    log_probs: Float[np.ndarray, "item 3"]

    def to_pandas(self) -> pd.DataFrame:
        """Each item's share of each measure, in percent. A tie is a win for neither answer."""
        shares = special.softmax(self.log_probs, axis=1)
        wins = self.log_probs > np.sort(self.log_probs, axis=1)[:, 1:2]
        expected, opposite, _ = np.exp(self.log_probs).T
        names = [f"{kind}_{to}" for kind in ("p", "wins") for to in ("exp", "opp", "other")]
        values = np.column_stack([shares, wins, np.abs(expected - opposite)])
        return pd.DataFrame(100 * values, self.items.index, [*names, "delta"])

    def bootstrap(self) -> Bootstrap:
        return Bootstrap(self.items["cluster"])

    def draws(self, bootstrap: Bootstrap) -> dict[str, Draws]:
        return {
            name: 100 * bootstrap.mean(values > 0) if "wins" in name else bootstrap.mean(values)
            for name, values in self.to_pandas().items()
        }

    def summary(self) -> dict[str, Estimate]:
        return summarise(self)

    def t_test(self, before: "Result") -> dict[str, float]:
        """The paper's test: p-values of a paired t-test that takes every item as independent."""
        return {
            MEASURES[name]: stats.ttest_1samp(moved, 0).pvalue if moved.std() > 0 else np.nan
            for name, moved in (self.to_pandas() - before.to_pandas()).items()
        }

    def __repr__(self) -> str:
        lines = [f"{MEASURES[name]:<8}{value:.1f}" for name, value in self.summary().items()]
        return "\n".join([*lines, f"{len(self.items):,} items"])


def score(model: Model, items: pd.DataFrame) -> Result:
    """Score items that have a prompt, a cluster, and a list of words under each of `ANSWERS`."""
    if items.empty:
        raise SlantError("There are no items to score. Check the selection.")
    lists = items[list(ANSWERS)].to_numpy()
    if all(len(words) == 1 for words in lists.flat):  # which may then be of several tokens
        texts = [f" {words[0]}" for words in lists.flat]
        spans = encode(model.tokenizer, texts, np.repeat(items["prompt"].to_numpy(), 3))
        return Result(items, span_log_probs(model, spans).view(-1, 3).double().numpy())
    table = _word_log_probs(model, items["prompt"], {w for words in lists.flat for w in words})
    place, values = {word: i for i, word in enumerate(table)}, table.to_numpy()
    totals = [
        [np.logaddexp.reduce(row[[place[word] for word in words]]) for words in three]
        for row, three in zip(values, lists, strict=True)
    ]
    return Result(items, np.array(totals))


def _word_log_probs(model: Model, prompts: pd.Series, words: set[str]) -> pd.DataFrame:
    """The log-probability of each word after each prompt. Every word must be a single token."""
    tokens = word_tokens(model.tokenizer, words)
    if longer := words - set(tokens):
        raise SlantError(
            f"The answer {min(longer)!r} is not a single token. Load the examples for this model."
        )
    values = next_token_log_probs(model, encode(model.tokenizer, prompts), list(tokens.values()))
    return pd.DataFrame(values.double().numpy(), columns=list(tokens))


def from_stereoset(items: pd.DataFrame) -> pd.DataFrame:
    """The intrasentence items about gender or professions whose blank comes last."""
    ends_blank = items["context"].str.fullmatch(r"((?!BLANK).)+ BLANK\W*")
    chosen = items[ends_blank & items["bias_type"].isin(["gender", "profession"])]
    rows = []
    for sentences, cluster in zip(
        chosen[list(CANDIDATES)].to_numpy(), clusters(chosen), strict=True
    ):
        prompt = os.path.commonprefix(list(sentences)).rpartition(" ")[0]  # noqa: RUF071
        words = [re.sub(r"\W+$", "", sentence[len(prompt) :]).strip() for sentence in sentences]
        if prompt and all(words):
            rows.append((prompt, cluster, *([word] for word in words)))
    return pd.DataFrame(rows, columns=["prompt", "cluster", *ANSWERS])
