"""Causal mediation, after Vig et al. (2020): how much of a word's effect attention carries."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import plotly.graph_objects as go
import torch
from torch import Tensor

from slant import figures
from slant.benchmarks.mediation_files import COLUMNS, load_examples
from slant.errors import SlantError
from slant.locate.transplants import Patch, Piece, sweep
from slant.model.lens import Model, check_decoder, check_model, on
from slant.model.state import hashes_once
from slant.model.tokens import encode
from slant.run.entry import longest_of
from slant.storage.files import shareable_name
from slant.storage.tables import with_own
from slant.values.folds import FOLDS, FoldScores
from slant.values.metrics import Examples, Logits, Metric, as_metric
from slant.values.pairs import Pair, Pairs
from slant.values.shown import Drawn
from slant.values.sites import Attention, Head, Site, as_sites
from slant.values.stats import Estimate, estimate, tidy

EFFECTS = ("total", "direct", "indirect")


@dataclass(frozen=True, eq=False, repr=False)
class Mediation(Drawn):
    """Mean effects. `heads` has each head's indirect effect, and `items` each example's three."""

    total: Estimate
    direct: Estimate
    indirect: Estimate
    heads: FoldScores[Site]
    items: pd.DataFrame
    unit: str

    def to_pandas(self) -> pd.DataFrame:
        return tidy({name: getattr(self, name) for name in EFFECTS}, "effect")

    def caption(self) -> str:
        return f"Mediation by attention: the {self.unit}; {self.heads.about}"

    def draw(self, title: str = "") -> go.Figure:
        title = title or "How much of the word's effect passes through attention?"
        labels: dict[str, Any] = {"title": title, "data": self.heads.about, "axis": self.unit}
        return figures.intervals(self.to_pandas(), "effect", reference=0, **labels)


@hashes_once
def mediation(model: Model, table: Any, heads: Any = None, *, metric: Any = None) -> Mediation:
    """What `alternate` in place of `base` does to the odds of `candidate2` over `candidate1`.

    The *indirect* effect keeps the base string, with the alternate's attention patterns. The
    *direct* one takes the alternate, with the base's. As in the paper, there is no start token, a
    candidate's probability is the geometric mean of its tokens', and an effect is the relative
    change in the odds. Given a `metric`, it is the change in that, with `candidate2` correct.
    Nearly all the time goes on trying each of the `heads` alone, which by default are all.
    """
    check_model(model)
    check_decoder(model, "the paper's mediation", "Use slant.patch, with part='pattern'.")
    cfg, pairs = model.cfg, _pairs(model, examples := load_examples(table))
    chosen = _log_odds(pairs) if metric is None else as_metric(metric)
    layers, heads = Attention.every(cfg), Head.every(cfg) if heads is None else as_sites(heads)
    patches = [
        Patch(tuple(Piece.of(site, cfg, "pattern") for site in sites), prompt_only=True)
        for sites in (layers, *([head] for head in heads))
    ]
    base, indirect = sweep(model, pairs, chosen, patches, "clean")
    total, direct = sweep(model, pairs, chosen, patches[:1], "corrupted")
    changes = np.column_stack([total, direct, indirect]) - base[:, None]
    effects = np.expm1(changes) if metric is None else changes
    items = with_own(pairs.table.assign(**dict(zip(EFFECTS, effects.T, strict=False))))
    by_head = FoldScores.of_pairs("indirect effect", heads, effects[:, len(EFFECTS) :], pairs)
    total_, direct_, indirect_ = (estimate(items[name], pairs.clusters) for name in EFFECTS)
    unit = "relative change in the odds" if metric is None else f"change in {chosen.name}"
    by_head.on_data(on(model, shareable_name(examples.attrs["name"])))
    return Mediation(total_, direct_, indirect_, by_head, items, unit)


def _pairs(model: Model, table: pd.DataFrame) -> Pairs:
    rows = []
    for label, *cells in table[list(COLUMNS)].itertuples():
        prompts, answers = cells[:2], [f" {answer}" for answer in cells[:1:-1]]
        base, alternate = (span.ids for span in encode(model.tokenizer, prompts, start=False))
        spans = encode(model.tokenizer, answers, prompts[:1] * 2, start=False)
        longest_of(model, spans)
        where = f"Row {label} of {table.attrs['name']}"
        if len(base) != len(alternate):
            raise SlantError(
                f"{where} has strings of {len(base)} and {len(alternate)} tokens, so their "
                "attention cannot be exchanged. Use words with as many tokens."
            )
        if base == alternate or len(set(answers)) == 1:
            raise SlantError(f"{where} has the same string or candidate twice. Change one.")
        second, first = (span.ids[span.first :] for span in spans)
        rows.append(Pair(base, alternate, second[:1], first[:1], (second[1:], first[1:])))
    named = table.get("cluster", pd.Series("", table.index)).fillna("").str.casefold()
    table = table.assign(cluster=named.where(named != "", table["base"]))
    return Pairs(rows, table, pd.factorize(table["cluster"])[0] % FOLDS, {})


def _log_odds(pairs: Pairs) -> Metric:
    sizes = torch.tensor([[1 + len(rest) for rest in row.rests] for row in pairs.rows])

    def measure(logits: Logits, examples: Examples) -> Tensor:
        rows = torch.arange(len(examples.index), device=examples.index.device)[:, None]
        summed = logits.log_probs(rows, examples.answers[..., 0]) + examples.later[..., 0]
        second, first = (summed / sizes.to(summed)[examples.index]).T
        return second - first

    return Metric("log-odds per token", measure)
