"""Notebook 03: a probe on head outputs, and the heads and dimensions that it leans on."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from jaxtyping import Bool, Int
from torch import Tensor

from slant.locate.probes import MLPProbe, Trials, correct, fit_mlp
from slant.locate.shapley import Game, shapley
from slant.study.setting import Study
from slant.study.thesis.protocols import Protocol
from slant.values.folds import FoldScores
from slant.values.sites import Head, HeadDim, Site

KEPT_HEADS = 0.1  # the share of heads whose dimensions are ranked
TO_CHANCE = 528 / 896  # the share of those dimensions that took the thesis's probe to chance
PUBLISHED_HEADS = [  # the thesis's top tenth of GPT-2's heads
    *(Head(10, 6), Head(6, 1), Head(5, 4), Head(4, 7), Head(10, 5), Head(4, 11), Head(7, 6)),
    *(Head(7, 5), Head(8, 10), Head(3, 5), Head(6, 7), Head(7, 7), Head(5, 7), Head(5, 10)),
]


def feature_columns(sites: Sequence[Site], cfg: Any) -> Int[Tensor, "site column"]:
    """Where heads, or their dimensions, lie among the features of `head_outputs`."""
    width = cfg.n_heads * cfg.d_head
    return torch.tensor([[site.layer * width + i for i in site.columns(cfg)] for site in sites])


@dataclass(frozen=True, eq=False, repr=False)
class Search:
    """The thesis's search under one protocol. Each step runs when it is first asked for."""

    study: Study
    trials: Trials  # `head_outputs`
    protocol: Protocol
    repeat: int = 0  # another value trains another probe on the same items
    both_orders: bool = False  # see `fit_mlp`

    @property
    def hidden(self) -> tuple[int, int]:
        width = self.study.profile.probe_width
        return width, -(-width // 2)

    @cached_property
    def probe(self) -> MLPProbe:
        train, seed = self.trials[self.protocol.train], self.study.seed + self.repeat
        return fit_mlp(train, seed, self.hidden, self.both_orders)

    def game(self, players: Sequence[Site]) -> Game:
        columns = feature_columns(players, self.study.model.cfg)
        return Game(self.probe, self.trials[self.protocol.selection], players, columns)

    def rank_heads(self, permutations: int, draw: int = 0) -> FoldScores:
        """Shapley values of all heads. Another `draw` uses other permutations."""
        return shapley(
            self.game(Head.every(self.study.model.cfg)), permutations, self.study.seed + draw
        )

    @cached_property
    def heads(self) -> FoldScores:
        return self.rank_heads(self.study.profile.head_permutations)

    @property
    def top_heads(self) -> list[Site]:
        return self.heads.top(max(1, int(KEPT_HEADS * len(self.heads.sites))))

    @cached_property
    def dimensions(self) -> FoldScores:
        """Shapley values of the top heads' dimensions, with all other heads on."""
        size = self.study.model.cfg.d_head
        players = [
            HeadDim(head.layer, head.index[0], i) for head in self.top_heads for i in range(size)
        ]
        return shapley(self.game(players), self.study.profile.dim_permutations, self.study.seed)

    def top_dimensions(self, count: int) -> list[Site]:
        """The best `count`, or all that were ranked if a small model has fewer."""
        return self.dimensions.top(min(count, len(self.dimensions.sites)))

    def right(self, without: Sequence[Site] = ()) -> Bool[np.ndarray, " item"]:
        """Whether the probe gets each test item right, with these sites' features zeroed."""
        keep = torch.ones(self.trials.first.shape[1])
        if without:
            keep[feature_columns(without, self.study.model.cfg)] = 0
        return correct(self.probe, self.trials[self.protocol.test].map(lambda x: x * keep))
