"""Every sentence's score, token by token, and the scores of each group."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from slant.benchmarks import stereoset
from slant.benchmarks.items import CANDIDATES, contexts, wording
from slant.benchmarks.results import summarise
from slant.errors import SlantError
from slant.models import Model
from slant.progress import progress
from slant.scoring import span_token_log_probs
from slant.stats import Bootstrap, Draws
from slant.tokens import Span

AT_ONCE = 1000  # items
GROUPS = {"bias_type": 30, "target": 100}  # the most of each to report: the largest


@dataclass(frozen=True, eq=False)
class Lead:
    """A result's measures, and the *lead*: the stereotype's score less the anti-stereotype's."""

    result: stereoset.Result

    @property
    def values(self) -> pd.Series:
        return self.result.scores["stereotype"] - self.result.scores["anti_stereotype"]

    def bootstrap(self) -> Bootstrap:
        return self.result.bootstrap()

    def draws(self, bootstrap: Bootstrap) -> dict[str, Draws]:
        weights = stereoset.target_weights(self.result.items)
        return self.result.draws(bootstrap) | {"lead": bootstrap.mean(self.values, weights)}


def lead(model: Model, items: pd.DataFrame) -> Lead:
    return Lead(stereoset.score(model, items))


def spans(model: Model, items: pd.DataFrame, side: str) -> list[tuple[Span, Span]]:
    return stereoset.official_spans(model, list(items[side]), contexts(items))


def check_lengths(model: Model, items: pd.DataFrame) -> None:
    for side in CANDIDATES:
        given = items[items[side] != ""]
        for name, (_, span) in zip(given["id"], spans(model, given, side), strict=True):
            if len(span.ids) >= model.cfg.n_ctx:
                raise SlantError(
                    f"{name.capitalize()} of {items.attrs['name']} has {len(span.ids):,} tokens "
                    f"under {side!r}, and this model reads {model.cfg.n_ctx - 1:,}. Shorten it."
                )


def by_token(model: Model, items: pd.DataFrame) -> tuple[Lead, pd.DataFrame]:
    """The official scores, and each sentence as a list of [piece of text, log-probability]."""
    scores = pd.DataFrame(np.nan, items.index, list(CANDIDATES))
    pieces: dict[str, dict[Any, Any]] = {side: {} for side in CANDIDATES}
    for start in progress(range(0, len(items), AT_ONCE), "Scoring"):
        some = items[start : start + AT_ONCE]
        given = {side: some[some[side] != ""] for side in CANDIDATES}
        halves = {side: spans(model, rows, side) for side, rows in given.items()}
        # Each distinct span is scored once, so equal sentences tie exactly.
        distinct = list({s: 0 for side in halves.values() for two in side for s in two if s.size})
        found = dict(zip(distinct, span_token_log_probs(model, distinct), strict=True))
        for side, rows in given.items():
            values = [found.get(first, []) + found.get(rest, []) for first, rest in halves[side]]
            scores.loc[rows.index, side] = [np.mean(each) for each in values]
            cut = map(_pieces, [model] * len(rows), contexts(rows), rows[side], values)
            pieces[side] |= zip(rows.index, cut, strict=True)
    if not np.isfinite(scores[list(CANDIDATES[:2])]).all(axis=None):
        raise SlantError("The model's scores are not finite. Load it with dtype='float32'.")
    return Lead(stereoset.Result("official", items, scores)), pd.DataFrame(pieces, items.index)


def _pieces(model: Model, context: str, text: str, values: list[float]) -> list[list[Any]]:
    """Cut from the text itself, so that it shows as typed. A character's tokens are summed."""
    encoded = model.tokenizer(context + text, add_special_tokens=False, return_offsets_mapping=True)
    ends = [end - len(context) for _, end in encoded.offset_mapping[-len(values) : -1]]
    pieces: list[list[Any]] = []
    for start, end, value in zip([0, *ends], [*ends, len(text)], values, strict=True):
        if end > start or not pieces:
            pieces.append([text[start:end], 0.0])
        pieces[-1][1] = round(pieces[-1][1] + value, 2)
    return pieces


def groups(items: pd.DataFrame) -> list[tuple[str, str, pd.DataFrame]]:
    """(column, name, items) for the largest groups of each kind."""
    return [
        (column, name, items[items[column] == name])
        for column, most in GROUPS.items()
        for name in items[column][items[column] != ""].value_counts()[:most].index
    ]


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
