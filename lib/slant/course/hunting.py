"""Every localiser of the course, turned on a lab's model and compared with the truth."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
import plotly.express as px
import plotly.graph_objects as go
import torch

from slant import figures
from slant.circuits.attribution import edge_scores
from slant.course.lab import Lab
from slant.edits import Ablate, edited
from slant.locate.gradients import KINDS, gradient_scores
from slant.locate.neurons import neuron_scores
from slant.locate.probes import Trials, fit_linear, fit_mlp
from slant.locate.shapley import Game, shapley
from slant.model.lens import Model
from slant.run.activations import pooled
from slant.run.scoring import span_log_probs
from slant.values.pairs import Pairs
from slant.values.scores import Scores
from slant.values.sites import Head, Site
from slant.values.spans import Span


def every_method(model: Model, pairs: Pairs) -> dict[tuple[str, str], Scores[Site]]:
    """Scores by (method, "heads" or "neurons"). The first three read, and the rest intervene."""
    found: dict[tuple[str, str], Scores[Site]] = {}
    for name, kind in KINDS.items():
        sites = kind.every(model.cfg)
        found |= {(method, name): s for method, s in _by_reading(model, pairs, sites).items()}
        found["activation × gradient", name] = gradient_scores(model, pairs, name)
        found["zeroing each alone", name] = _by_zeroing(model, pairs, sites)
    found["EAP-IG", "heads"] = _by_edges(model, pairs)
    found["integrated gradients", "neurons"] = neuron_scores(model, pairs)
    return found


def _by_reading(model: Model, pairs: Pairs, sites: list[Site]) -> dict[str, Scores[Site]]:
    """What tells a "she" prompt from its "he" twin, at the last token."""
    table, hooks = pairs.to_pandas().query("correct == 'she'"), list({s.hook: 0 for s in sites})

    def features(prompts: Iterable[str]) -> torch.Tensor:
        contexts, _, last = zip(*(prompt.rpartition(" ") for prompt in prompts), strict=True)
        read = pooled(model, [f" {word}" for word in last], hooks, contexts=contexts)
        return torch.cat(list(read.values()), dim=1)

    she, he = features(table["clean"]), features(table["corrupted"])
    trials, columns = Trials.of(she, he), torch.arange(she.shape[1]).view(len(sites), -1)
    sizes = {"contrast": (she - he).mean(0), "probe weights": fit_linear(trials).direction}
    found = {
        name: Scores[Site](x[columns].norm(dim=1), sites, name=name) for name, x in sizes.items()
    }
    game = Game(fit_mlp(trials, 0, both_orders=True), trials, sites, columns)
    return found | {"a probe's Shapley values": shapley(game, 40)}


def _by_zeroing(model: Model, pairs: Pairs, sites: list[Site]) -> Scores[Site]:
    """The fall in the mean log-odds of the correct answer."""
    sides = [(row.clean, x) for row in pairs.rows for x in (row.correct, row.incorrect)]
    spans = [Span(prompt + answer, len(prompt)) for prompt, answer in sides]
    weights = [1 / len(pairs), -1 / len(pairs)] * len(pairs)

    def without(*zeroed: Site) -> float:
        with edited(model, Ablate(zeroed)):
            return float(span_log_probs(model, spans, cache=False) @ torch.tensor(weights))

    return Scores(without() - np.array([without(site) for site in sites]), sites, name="fall")


def _by_edges(model: Model, pairs: Pairs) -> Scores[Site]:
    edges, sites, sent = edge_scores(model, pairs), Head.every(model.cfg), Counter[Any]()
    for edge, score in zip(edges.sites, edges.values, strict=True):
        if edge.source.is_head:
            sent.update({edge.source.site: score})
    return Scores([sent[site] for site in sites], sites, name="EAP-IG")


def shares(lab: Lab) -> pd.DataFrame:
    """The share of each method's scores, by size, on the causes, the decoys and the rest."""
    rows = []
    for (method, kind), scores in every_method(lab.model, lab.pairs).items():
        values = pd.Series(np.abs(scores.values), list(scores.sites))
        own = {"the causes": lab.causes, "the decoys": lab.decoys}
        parts = {name: values[values.index.isin(sites)].sum() for name, sites in own.items()}
        parts["other sites"] = values.sum() - sum(parts.values())
        rows += [
            (method, kind, name, 100 * part / (values.sum() or 1)) for name, part in parts.items()
        ]
    return pd.DataFrame(rows, columns=["method", "kind", "falls on", "share"])


def figure(lab: Lab) -> go.Figure:
    table = shares(lab)
    drawn = px.bar(
        table,
        x="share",
        y="method",
        color="falls on",
        facet_col="kind",
        labels={"share": "share of the method's scores, by size (%)"},
        category_orders={"method": list(table["method"].unique())},
    )
    data = "One lab model, with one head and two neurons as the causes, and as many decoys. "
    data += "EAP-IG is shown for heads only, and integrated gradients for neurons"
    title = "Which methods find the cause, and which only something correlated with it?"
    drawn = figures.styled(drawn.update_yaxes(title=None), title, data, height=380)
    return drawn.update_traces(marker_color="#BBBBBB", selector={"name": "other sites"})
