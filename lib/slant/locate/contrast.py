"""Contrastive units: which activations differ between a stereotype and its alternatives?"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from slant.model.lens import Model
from slant.run.activations import pooled
from slant.storage.cache import Entry, cached
from slant.values.scores import Scores
from slant.values.sites import Site

EPSILON = 1e-8
UNITS_AT_ONCE = 4096  # keeps the intermediate values in the processor's cache


@dataclass(frozen=True, eq=False, repr=False)
class Contrast:
    """Some sites' mean activations on the stereotype, anti-stereotype and unrelated sentences."""

    sites: Sequence[Site]
    activations: Float[Tensor, "3 item site"]

    @staticmethod
    def each(
        model: Model,
        kinds: Mapping[str, Sequence[Site]],
        texts: Sequence[str],
        contexts: Sequence[str],
    ) -> dict[str, "Contrast"]:
        """For each kind, which is every unit of some layers, in order. The texts are every
        stereotype, then every anti-stereotype, then every unrelated sentence.
        """
        hooks = {
            kind: list(map(sites[0].hook_at, range(sites[0].layer, sites[-1].layer + 1)))
            for kind, sites in kinds.items()
        }
        found = pooled(model, texts, [x for own in hooks.values() for x in own], contexts=contexts)
        return {
            kind: Contrast(kinds[kind], torch.cat([found[x] for x in own], 1).unflatten(0, (3, -1)))
            for kind, own in hooks.items()
        }

    def shuffled(self, seed: int) -> "Contrast":
        """The same activations, with each item's three labels dealt out at random."""
        items = self.activations.shape[1]
        deal = torch.from_numpy(np.random.default_rng(seed).random((3, items)).argsort(axis=0))
        return Contrast(self.sites, self.activations[deal, torch.arange(items)])

    def ratios(self) -> Scores:
        """The thesis's statistic: the mean of |s/2a + s/2u − 1| over all pairs of items.

        One item gives s, and the other a and u. An activation can be as near zero as it likes,
        so the largest ratios mark small denominators. Compare them with `shuffled`.
        """

        def compute() -> Entry:
            parts = self.activations.split(UNITS_AT_ONCE, dim=-1)
            return {"ratios": torch.cat([_ratios(part) for part in parts])}

        values = cached("ratios", self.activations, compute)["ratios"]
        return Scores(values.numpy(), self.sites, name="activation ratio")

    def consistency(self) -> Scores:
        """The size of `lean`: 1 where every item moves the unit alike, 0 where they cancel."""
        return Scores(np.abs(self.lean()), self.sites, name="consistency")

    def lean(self) -> Float[np.ndarray, " site"]:
        """The mean of s − a over its root mean square: a paired t statistic, squeezed into ±1.

        No small number can blow it up. The unrelated sentence is left out, since a unit that
        detects nonsense would otherwise score as well as one that detects a stereotype.
        """
        gaps = self.activations[0] - self.activations[1]
        return (gaps.mean(dim=0) / gaps.square().mean(dim=0).sqrt().clamp(min=EPSILON)).numpy()


def _ratios(activations: Float[Tensor, "3 item site"]) -> Float[Tensor, " site"]:
    stereotype, anti, unrelated = activations.contiguous()
    reciprocals = 0.5 / (anti + EPSILON) + 0.5 / (unrelated + EPSILON)
    by_item = [(stereotype * row).sub_(1).abs_().mean(dim=0) for row in reciprocals]
    return torch.stack(by_item).mean(dim=0)
