"""What a method explains: one differentiable number for each example. Larger is more correct."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any

import torch
from jaxtyping import Float, Int
from torch import Tensor

from slant.errors import SlantError, brief, check_choice


class Logits:
    """Rows of logits over the vocabulary. The fast runner's are computed only as they are read."""

    def __init__(self, rows: Tensor) -> None:
        self.rows = rows

    def __getitem__(self, which: Any) -> "Logits":
        return Logits(self.rows[which])

    def whole(self) -> Float[Tensor, "row d_vocab"]:
        return self.rows.float()

    def at(self, rows: Tensor, tokens: Tensor) -> Tensor:
        """As `whole()[rows, tokens]`."""
        return self.rows[rows, tokens].float()

    def log_total(self) -> Float[Tensor, " row"]:
        return self.whole().logsumexp(-1)

    def log_probs(self, rows: Tensor, tokens: Tensor) -> Tensor:
        return self.at(rows, tokens) - self.log_total()[rows]


@dataclass(frozen=True, eq=False)
class Examples:
    """What a metric knows of the pairs whose logits it is given. A pair may come several times."""

    index: Int[Tensor, " example"]  # each one's place among the pairs
    answers: Int[Tensor, "example 2 answer"]  # first tokens: of the correct ones, then the others
    later: Float[Tensor, "example 2 answer"]  # log p of an answer's other tokens; −∞ for no answer
    clean_logits: Callable[[], Tensor]

    @property
    def correct(self) -> Int[Tensor, " example"]:
        return self._only_token(0)

    @property
    def incorrect(self) -> Int[Tensor, " example"]:
        return self._only_token(1)

    def _only_token(self, side: int) -> Tensor:
        if self.later[:, side, 0].any() or self.later[:, side, 1:].isfinite().any():
            raise SlantError(
                "Some answers are several words or several tokens, so no one logit is theirs. "
                "Use a metric by its name, such as 'log-probability'."
            )
        return self.answers[:, side, 0]


@dataclass(frozen=True)
class Metric:
    name: str
    measure: Callable[[Logits, Examples], Tensor]
    least_gap: float = 0.0  # between clean and corrupted prompts, for there to be a circuit
    flat_when_clean: bool = False  # so that one gradient there says nothing
    cacheable: bool = True

    def check_slope(self) -> None:
        if self.flat_when_clean:
            raise SlantError(
                f"The metric {self.name!r} has no slope on the clean prompts, so every score "
                "would be zero. Use integrated gradients, or another metric."
            )


def _sides(logits: Logits, examples: Examples) -> Float[Tensor, "2 example"]:
    """The log-probability of any correct answer, and of any incorrect one, plus a constant."""
    rows = torch.arange(len(examples.answers), device=examples.answers.device)[:, None, None]
    return (logits.at(rows, examples.answers) + examples.later).logsumexp(-1).T


def _logit_difference(logits: Logits, examples: Examples) -> Float[Tensor, " example"]:
    correct, incorrect = _sides(logits, examples)
    return correct - incorrect


def _probability_difference(logits: Logits, examples: Examples) -> Float[Tensor, " example"]:
    correct, incorrect = (_sides(logits, examples) - logits.log_total()).exp()
    return correct - incorrect


def _log_probability(logits: Logits, examples: Examples) -> Float[Tensor, " example"]:
    return _sides(logits, examples)[0] - logits.log_total()


def _probability(logits: Logits, examples: Examples) -> Float[Tensor, " example"]:
    return _log_probability(logits, examples).exp()


def _minus_kl(logits: Logits, examples: Examples) -> Float[Tensor, " example"]:
    return -divergence(examples.clean_logits().log_softmax(-1), logits.whole().log_softmax(-1))


def divergence(
    target: Float[Tensor, "row d_vocab"], got: Float[Tensor, "row d_vocab"]
) -> Float[Tensor, " row"]:
    """KL(target ‖ got), from log-probabilities."""
    return (target.exp() * (target - got)).sum(-1)


METRICS: Mapping[str, Metric] = MappingProxyType(
    {
        metric.name: metric
        for metric in (
            Metric("logit-difference", _logit_difference, least_gap=0.01),
            Metric("probability-difference", _probability_difference),
            Metric("log-probability", _log_probability, least_gap=0.01),
            Metric("probability", _probability),
            Metric("kl", _minus_kl, least_gap=1e-4, flat_when_clean=True),
        )
    }
)


def as_metric(given: Any) -> Metric:
    """From a name, or from a function of (logits, batch), whose results are never cached."""
    if isinstance(given, Metric):
        return given
    if not callable(given):
        check_choice("metric", given if isinstance(given, str) else brief(given), METRICS)
        return METRICS[given]

    def measure(logits: Logits, examples: Examples) -> Tensor:
        table = logits.whole()
        try:
            found = given(table, examples)
        except (TypeError, IndexError) as error:
            raise SlantError(
                f"The metric failed ({error}). Give a function of (logits, batch), whose logits "
                "are [example, vocabulary], with no axis for the position."
            ) from error
        if not isinstance(found, Tensor) or found.shape != table.shape[:1]:
            what = f"the shape {tuple(found.shape)}" if isinstance(found, Tensor) else brief(found)
            raise SlantError(
                f"The metric gave {what} for {len(table)} examples. Return a tensor with one "
                "number for each row of the logits, and take no mean."
            )
        if table.requires_grad and not found.requires_grad:
            raise SlantError("The metric has no gradient. Compute it from the logits, in PyTorch.")
        if table.isfinite().all() and not found.isfinite().all():
            raise SlantError("The metric gave NaN or infinity. Return finite numbers.")
        return found.float()

    return Metric(getattr(given, "__name__", "a function"), measure, cacheable=False)
