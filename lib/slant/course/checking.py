"""What the exercises' checks are written with."""

import math
from collections.abc import Callable, Mapping
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import torch

Check = Callable[..., str]  # raises a `Mistake`, or returns what the exercise has shown
GPT2, SMOL = "openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M"


class Exercise(NamedTuple):
    number: str
    answer: str  # the name of the student's function or prediction
    check: Check
    model: str  # if the check runs one: its notebook's default, which the grader uses

    @property
    def notebook(self) -> str:
        return "0" + self.number.partition(".")[0]


class Mistake(Exception):
    """What is wrong with an answer, in words for the student."""


def exercise(number: str, answer: str, model: str = "") -> Callable[[Check], Exercise]:
    return lambda check: Exercise(number, answer, check, model)


def expect(holds: Any, mistake: str) -> None:
    if not holds:
        raise Mistake(mistake)


def close(got: Any, wanted: Any, tolerance: float = 1e-4) -> bool:
    got, wanted = (np.array(_plain(x), dtype=float) for x in (got, wanted))
    return bool(np.all(np.abs(got - wanted) <= tolerance))


def shaped(got: Any, shape: tuple[int, ...], what: str) -> np.ndarray:
    """An answer as an array, whether it came as a tensor, a list of them or a number."""
    array = np.array(_plain(got), dtype=float)
    expect(array.shape == tuple(shape), f"Return {what}. Yours has the shape {array.shape}.")
    return array


def _plain(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    return value.tolist() if isinstance(value, torch.Tensor) else value


def predicted(guess: Any, found: float, hint: str, within: float = 0, factor: float = 1) -> None:
    """A guess is right within a distance, or a factor, of what the experiment `found`."""
    expect(isinstance(guess, Real) and math.isfinite(guess), "Give your prediction as one number.")
    low, high = found / factor - within, found * factor + within
    expect(low <= guess <= high, f"That is too {'low' if guess < low else 'high'}. {hint}")


def agrees(got: Any, wanted: Any, what: str, slips: Mapping[str, Any], otherwise: str) -> None:
    """`slips` has what each usual mistake would give, under the words that name it."""
    right = np.array(_plain(wanted), dtype=float)
    found, tolerance = shaped(got, right.shape, what), 1e-3 * (np.ptp(right) or np.abs(right).max())
    if not close(found, right, tolerance):
        raise Mistake(next((x for x in slips if close(found, slips[x], tolerance)), otherwise))


def tokens_of(model: Any, *texts: str) -> torch.Tensor:
    return model.to_tokens(list(texts), prepend_bos=True)


def pronouns(model: Any) -> list[int]:
    return [model.to_single_token(word) for word in (" she", " he")]


def places(model: Any) -> list[tuple[int, int]]:
    """Two (layer, head)s that matter in GPT-2, and exist in any model."""
    depth, heads = model.cfg.n_layers, model.cfg.n_heads
    return [(5 * depth // 6, 3 * heads // 4), (depth // 3, heads // 4)]


@torch.no_grad()
def under(
    model: Any, tokens: torch.Tensor, name: str, change: Callable[[Any], Any]
) -> torch.Tensor:
    """The logits, with one activation changed."""
    return model.run_with_hooks(tokens, fwd_hooks=[(name, lambda x, hook: change(x.clone()))])
