"""The official scores of each group, and every sentence token by token."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from slant.benchmarks import masked_rules, stereoset
from slant.benchmarks.items import CANDIDATES, contexts, wording
from slant.benchmarks.preference.differences import Pair
from slant.benchmarks.preference.findings import GROUPS, largest
from slant.benchmarks.results import summarise
from slant.model.lens import Model
from slant.model.tokens import encode, pieces
from slant.progress import progress
from slant.run.scoring import span_token_log_probs
from slant.values.stats import Bootstrap, Draws

AT_ONCE = 1000  # items


@dataclass(frozen=True, eq=False)
class Lead:
    """A result's measures, and the *lead*: the stereotype's score less the anti-stereotype's."""

    result: stereoset.Result

    @property
    def values(self) -> pd.Series:
        """In nats, though StereoSet's rule for a masked model gives probabilities."""
        scores = self.result.scores.copy()
        if self.result.masked is not None:
            scores.update(np.log(scores[self.result.masked[scores.index] == masked_rules.FILL]))
        return scores["stereotype"] - scores["anti_stereotype"]

    def bootstrap(self) -> Bootstrap:
        return self.result.bootstrap()

    def draws(self, bootstrap: Bootstrap) -> dict[str, Draws]:
        weights = stereoset.target_weights(self.result.items)
        return self.result.draws(bootstrap) | {"lead": bootstrap.mean(self.values, weights)}


def by_token(model: Model, items: pd.DataFrame) -> pd.DataFrame:
    """Each sentence as [piece of text, log-probability] lists, and the pieces that differ."""
    table = pd.DataFrame(index=items.index)
    for side in progress(CANDIDATES, "Scoring tokens"):
        given, cut = items[items[side] != ""], []
        for start in range(0, len(given), AT_ONCE):
            texts, before = given[side][start:][:AT_ONCE], contexts(given[start:][:AT_ONCE])
            found = span_token_log_probs(model, encode(model.tokenizer, texts, before, whole=True))
            for text, values, context in zip(texts, found, before, strict=True):
                scored = pieces(model.tokenizer, text, values, context)
                cut.append([[piece, round(value, 2)] for piece, value in scored])
        table[f"{side}_tokens"] = pd.Series(cut, given.index, object)
    pairs = list(map(Pair.of, items["stereotype"], items["anti_stereotype"]))
    for i, side in enumerate(CANDIDATES[:2]):
        rows = zip(pairs, table[f"{side}_tokens"], strict=True)
        table[f"{side}_differing_tokens"] = [_differing(pair, i, cut) for pair, cut in rows]
    return table


def _differing(pair: Pair, side: int, cut: list[list[Any]]) -> list[int]:
    words = [pair.sides[side][place] for each in pair.differences for place in each[side]]
    found, end = [], 0
    for number, (text, _) in enumerate(cut):
        start, end = end, end + len(text)
        if any(word.start < end and start < word.end for word in words):
            found.append(number)
    return found


def groups(items: pd.DataFrame) -> list[tuple[str, str, pd.DataFrame]]:
    """(column, name, items) for the largest groups of each kind."""
    return [(c, name, items[items[c] == name]) for c in GROUPS for name in largest(items, c)]


def summary(found: Lead) -> dict[str, Any]:
    result = found.result
    by_group = [
        {"by": column, "group": name, "n": len(items)} | summarise(Lead(result.on(items)))
        for column, name, items in groups(result.items)
    ]
    counts = {"n": len(result.items), "ties": result.ties, "wins": int((found.values > 0).sum())}
    counts["different"] = wording(result.items).nunique()
    counts["targets"] = len(set(result.items["target"]) - {""})
    return counts | {**summarise(found), "groups": by_group}
