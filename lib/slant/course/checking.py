"""What the exercises' checks are written with."""

import math
from collections.abc import Callable
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import torch

Check = Callable[[Any], str]  # raises a `Mistake`, or returns what the exercise has shown


class Exercise(NamedTuple):
    number: str
    answer: str  # the name of the student's function or prediction
    check: Check


class Mistake(Exception):
    """What is wrong with an answer, in words for the student."""


def exercise(number: str, answer: str) -> Callable[[Check], Exercise]:
    return lambda check: Exercise(number, answer, check)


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
