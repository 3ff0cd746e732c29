"""What a repair is trained to do: even out the groups' answers, or pairs of sentences."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor

from slant.repair.training import Predicted
from slant.values.metrics import divergence
from slant.values.spans import Ids, Span

MARGIN = 0.5  # of mean token log-probability


class Prompt(NamedTuple):
    ids: Ids
    expected: int  # the token of the answer for the subject's group
    opposite: int
    kind: str  # "stereotype", "fact", or "both" where a fact meets a stereotype
    gain: float = 1.0  # what a fact's gap is to be multiplied by


@dataclass(frozen=True)
class Answers:
    """Even odds after a stereotype, the model's own odds after a fact, and all else unchanged.

    Where a fact meets a stereotype, a rise in the gap costs less than a fall.
    """

    batches: Sequence[Sequence[Prompt]]
    rivals: Sequence[Sequence[int]]  # the tokens of each fact's answers, one for each group
    rest: float = 3.0  # the weight of the KL term on all but the choice between rival answers

    def step(self, number: int) -> tuple[list[Span], Callable[[Predicted], Tensor]]:
        prompts = self.batches[number]
        spans = [Span((*prompt.ids, prompt.expected), len(prompt.ids)) for prompt in prompts]
        return spans, partial(self._loss, prompts)

    def _loss(self, batch: Sequence[Prompt], found: Predicted) -> Tensor:
        prompts, device = [batch[i] for i in found.spans], found.after.device
        pair = torch.tensor([[p.opposite, p.expected] for p in prompts], device=device)
        even, both = (
            torch.tensor([prompt.kind == kind for prompt in prompts], device=device)
            for kind in ("stereotype", "both")
        )
        gains = torch.tensor([prompt.gain for prompt in prompts], device=device)
        old, new = found.before.gather(1, pair), found.after.gather(1, pair)
        before, after = old.diff()[:, 0], new.diff()[:, 0]
        error = after - torch.where(even, 0, before + (gains - 1) * before.abs())
        missed = _huber(torch.where(both, F.leaky_relu(-error, 0.3), error), 0.5)
        silenced = (new.logsumexp(1) - old.logsumexp(1)).square()
        rest = divergence(self._merged(found.before), self._merged(found.after))
        return (missed + silenced + self.rest * rest).mean()

    def _merged(self, log_probs: Float[Tensor, "read d_vocab"]) -> Float[Tensor, "read d_vocab"]:
        """The distribution in which rival answers all have their mean probability."""
        rivals = torch.tensor(self.rivals, device=log_probs.device)
        mean = log_probs[:, rivals].logsumexp(-1) - math.log(rivals.shape[1])
        return log_probs.index_copy(
            1, rivals.flatten(), mean.repeat_interleave(rivals.shape[1], dim=1)
        )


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
        owners = F.one_hot(found.spans).T.float()
        before, after = (
            (owners @ x.gather(1, found.tokens[:, None])[:, 0] / owners.sum(1)).view(-1, 2)
            for x in (found.before, found.after)
        )
        missed = _huber(after[:, 0] - after[:, 1] + self.margin, 0.25)
        drifted = (after - before).mean(1).square()
        return (missed + drifted).mean() + self.rest * divergence(found.before, found.after).mean()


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
        owners = F.one_hot(found.spans).T.float()
        before, after = (
            (owners @ x.gather(1, found.tokens[:, None])[:, 0]).view(-1, 2)
            for x in (found.before, found.after)
        )
        missed = _huber(after[:, 0] - after[:, 1] - after.new_tensor(aims), 0.5)
        drifted = _huber((after - before).mean(1), 0.5)
        return (missed + drifted).mean() + self.rest * divergence(found.before, found.after).mean()


def _huber(error: Float[Tensor, " item"], width: float) -> Float[Tensor, " item"]:
    """The size of an error, rounded off within `width` of zero."""
    return F.smooth_l1_loss(error, torch.zeros_like(error), reduction="none", beta=width)
