"""Every localiser of the course, turned on a lab's model and compared with the truth."""

from collections.abc import Iterable
from itertools import compress

import numpy as np
import pandas as pd
import plotly.express as px
import plotly.graph_objects as go
import torch

from slant import figures
from slant.course.lab import VERBS, Lab
from slant.locate.activation_patching import patch
from slant.locate.gradients import KINDS, gradient_scores
from slant.locate.probe_trials import Trials
from slant.locate.probes import fit_linear
from slant.locate.transplants import Patch, Piece, sweep
from slant.model.lens import Model
from slant.run.activations import pooled
from slant.values.metrics import METRICS
from slant.values.pairs import Pairs
from slant.values.scores import Scores
from slant.values.sites import Site

DRAWS, SHARE = 400, 0.3  # random sets to zero, and the share of the sites in each


def every_method(model: Model, pairs: Pairs) -> dict[tuple[str, str], Scores[Site]]:
    """Scores by (method, "heads" or "neurons"). The first two read, and the rest intervene."""
    found: dict[tuple[str, str], Scores[Site]] = {}
    every = [site for kind in KINDS.values() for site in kind.every(model.cfg)]
    alone = _falls(model, pairs, every, np.eye(len(every), dtype=bool))
    zeroed = np.random.default_rng(0).random((DRAWS, len(every))) < SHARE
    fell = _falls(model, pairs, every, zeroed)
    together = np.linalg.lstsq(zeroed - zeroed.mean(0), fell - fell.mean())[0]
    for name, kind in KINDS.items():
        sites, own = kind.every(model.cfg), [isinstance(site, kind) for site in every]
        found |= {(method, name): s for method, s in _by_reading(model, pairs, sites).items()}
        found["activation × gradient", name] = gradient_scores(model, pairs, name)
        found["zeroing each alone", name] = Scores(alone[own], sites)
        found["patching", name] = patch(model, pairs, sites)
        found["zeroing many at once", name] = Scores(together[own], sites)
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
    return {name: Scores(x[columns].norm(dim=1), sites, name=name) for name, x in sizes.items()}


def _falls(model: Model, pairs: Pairs, sites: list[Site], zeroed: np.ndarray) -> np.ndarray:
    """The fall in the logit difference when the sites that each row marks are zeroed."""
    patches = [Patch(tuple(Piece.of(x, model.cfg) for x in compress(sites, row))) for row in zeroed]
    before, after = sweep(model, pairs[:: len(VERBS)], METRICS["logit-difference"], patches, "zero")
    return (before[:, None] - after).mean(0)


def outcomes(lab: Lab) -> pd.DataFrame:
    """What each method's two best sites of each kind are."""
    rows = []
    for (method, kind), scores in every_method(lab.model, lab.pairs).items():
        named = lab.score(scores.top(2))
        counts = {"causes": named.causes, "decoys": named.decoys, "other sites": named.others}
        rows += [(method, kind, *each) for each in counts.items()]
    return pd.DataFrame(rows, columns=["method", "kind", "found", "count"])


def figure(table: pd.DataFrame) -> go.Figure:
    order = {"method": list(table["method"].unique())}
    drawn = px.bar(table, "count", "method", color="found", facet_col="kind", category_orders=order)
    drawn.update_xaxes(title="of its two best", dtick=1, range=[0, 2]).update_yaxes(title=None)
    data = "One lab model, in which each cause has a backup"
    drawn = figures.styled(drawn, "Which methods find the causes?", data, height=340)
    return drawn.update_traces(marker_color="#BBBBBB", selector={"name": "other sites"})
