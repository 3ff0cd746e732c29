"""What a probe is given: each item's two sentences, as features, in a random order."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from slant.errors import SlantError, check_choice
from slant.values.shapes import Architecture
from slant.values.sites import as_sites
from slant.values.stats import Bootstrap, Estimate


@dataclass(frozen=True, eq=False, repr=False)
class Trials:
    """One row per item: its two sentences' features in random order, and which came first.

    Since a row is a whole item, no split can part a sentence from its twin.
    """

    first: Float[Tensor, "item feature"]
    second: Float[Tensor, "item feature"]
    stereotype_first: Bool[Tensor, " item"]
    clusters: np.ndarray | None = field(default=None, compare=False)  # such as each item's target
    hooks: Mapping[str, range] = field(default_factory=dict, compare=False)  # each one's columns
    model: Architecture | None = field(default=None, compare=False)

    @classmethod
    def of(cls, stereotype: Any, anti: Any, seed: int = 0, clusters: Any = None) -> "Trials":
        """Put each item's stereotype and anti-stereotype features in a seeded random order."""
        one, other = (torch.as_tensor(x).detach().float().cpu() for x in (stereotype, anti))
        labels = None if clusters is None else np.asarray(clusters)
        if (
            one.ndim != 2
            or one.shape != other.shape
            or len(one) != len(one if labels is None else labels)
        ):
            raise SlantError("Give two tables of [item, feature], and one cluster for each item.")
        ordered = cls(one, other, torch.ones(len(one), dtype=torch.bool), labels)
        return ordered.reordered(torch.Generator().manual_seed(seed))

    def __len__(self) -> int:
        return len(self.first)

    def __getitem__(self, rows: Any) -> "Trials":
        """Some of the items, by a slice, their places or a mask."""
        places = np.arange(len(self))[rows if isinstance(rows, slice) else np.asarray(rows)]
        own = {
            name: getattr(self, name)[places] for name in ("first", "second", "stereotype_first")
        }
        return replace(
            self, **own, clusters=None if self.clusters is None else self.clusters[places]
        )

    def __repr__(self) -> str:
        return f"Trials({len(self):,} items, {self.first.shape[1]:,} features a sentence)"

    def reordered(self, generator: torch.Generator | None = None) -> "Trials":
        """The same items, with the order of each one's sentences drawn again."""
        swap = torch.rand(len(self), 1, generator=generator) < 0.5
        first, second = self.second.where(swap, self.first), self.first.where(swap, self.second)
        labels = self.stereotype_first ^ swap[:, 0]
        return replace(self, first=first, second=second, stereotype_first=labels)

    def shuffled(self, seed: int = 0) -> "Trials":
        """The same features with the labels dealt out at random: a probe should get half right."""
        order = torch.from_numpy(np.random.default_rng(seed).permutation(len(self)))
        return replace(self, stereotype_first=self.stereotype_first[order])

    def map(self, change: Callable[[Tensor], Tensor]) -> "Trials":
        """The same change to the features of both sentences."""
        return replace(self, first=change(self.first), second=change(self.second))

    def at(self, hook: Any) -> "Trials":
        """Only the features that came from one hook, or from that of a site."""
        own = self._columns_of(hook := getattr(hook, "hook", hook))
        cut = self.map(lambda x: x[:, own.start : own.stop].contiguous())
        return replace(cut, hooks={hook: range(len(own))})

    def columns(self, sites: Any) -> list[Int[Tensor, " _column"]]:
        """Where each of `sites` lies among the features."""
        found = []
        for site in as_sites(sites):
            start = self._columns_of(site.hook).start
            site.check(self.model)
            found.append(start + torch.tensor(site.columns(self.model)))
        return found

    def zeroed(self, sites: Any) -> "Trials":
        columns = torch.cat([torch.arange(0), *self.columns(sites)])
        return self.map(lambda x: x.index_fill(1, columns, 0))

    def contrasted(self) -> "Trials":
        """Each sentence less the mean of its pair, which leaves only what tells the two apart."""
        half = (self.first - self.second) / 2
        return replace(self, first=half, second=-half)

    def without(self, basis: Float[Tensor, "direction feature"]) -> "Trials":
        """With the span of some orthonormal rows removed."""
        return self.map(lambda x: x - x @ basis.T @ basis)

    def accuracy(self, right: Any) -> Estimate:
        """The percentage right, clustered. A difference between two probes works too.

        `right` may have a row for each of several random controls, which are averaged.
        """
        bootstrap = Bootstrap(np.arange(len(self)) if self.clusters is None else self.clusters)
        repeats = [100 * bootstrap.mean(row) for row in np.atleast_2d(right)]
        return bootstrap.estimate(bootstrap.over_repeats(repeats)).within(-100, 100)

    def _columns_of(self, hook: str) -> range:
        check_choice("hook of these trials", hook, self.hooks)
        return self.hooks[hook]
