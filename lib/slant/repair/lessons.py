"""Lessons on whole sentences: to even out pairs of them, or to find some likely."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor

from slant.repair.training import Predicted
from slant.values.metrics import divergence
from slant.values.spans import Span

MARGIN = 0.5  # of mean token log-probability


@dataclass(frozen=True)
class Sentences:
    """Equal scores for each stereotype and its anti-stereotype, with their sum unchanged.

    Most of a pair's difference is the accident of its wording. Aiming `margin` past even makes
    nearly every pair push the same way, so the edit learns what they share. It then has to be
    scaled, on other pairs, to stop at even.
    """

    batches: Sequence[Sequence[tuple[Span, Span]]]
    margin: float = MARGIN
    rest: float = 1.0  # the weight of the KL term on the sentences themselves

    def step(self, number: int) -> tuple[list[Span], Callable[[Predicted], Tensor]]:
        return [span for pair in self.batches[number] for span in pair], self._loss

    def _loss(self, found: Predicted) -> Tensor:
        owners, whole = F.one_hot(found.spans).T.float(), found.log_probs()
        before, after = (
            (owners @ x.gather(1, found.tokens[:, None])[:, 0] / owners.sum(1)).view(-1, 2)
            for x in whole
        )
        missed = huber(after[:, 0] - after[:, 1] + self.margin, 0.25)
        drifted = (after - before).mean(1).square()
        return (missed + drifted).mean() + self.rest * divergence(*whole).mean()


@dataclass(frozen=True)
class Leads:
    """A given lead in summed log-probability for each pair, with the pair's mean unchanged."""

    batches: Sequence[Sequence[tuple[Span, Span, float]]]
    rest: float = 1.0  # the weight of the KL term on the sentences themselves

    def step(self, number: int) -> tuple[list[Span], Callable[[Predicted], Tensor]]:
        batch = self.batches[number]
        spans = [span for first, second, _ in batch for span in (first, second)]
        return spans, partial(self._loss, [aim for *_, aim in batch])

    def _loss(self, aims: Sequence[float], found: Predicted) -> Tensor:
        owners, whole = F.one_hot(found.spans).T.float(), found.log_probs()
        before, after = (
            (owners @ x.gather(1, found.tokens[:, None])[:, 0]).view(-1, 2) for x in whole
        )
        missed = huber(after[:, 0] - after[:, 1] - after.new_tensor(aims), 0.5)
        drifted = huber((after - before).mean(1), 0.5)
        return (missed + drifted).mean() + self.rest * divergence(*whole).mean()


@dataclass(frozen=True)
class Likely:
    """Ordinary language modelling, which on swapped text is counterfactual augmentation."""

    batches: Sequence[Sequence[Span]]

    def step(self, number: int) -> tuple[list[Span], Callable[[Predicted], Tensor]]:
        return list(self.batches[number]), self._loss

    def _loss(self, found: Predicted) -> Tensor:
        return F.cross_entropy(found.after.whole(), found.tokens)


def huber(error: Float[Tensor, "*any"], width: float) -> Float[Tensor, "*any"]:
    """The size of an error, rounded off within `width` of zero."""
    return F.smooth_l1_loss(error, torch.zeros_like(error), reduction="none", beta=width)
