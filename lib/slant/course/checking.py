"""Running one exercise's check on an answer, and saying how it went."""

import functools
import math
from collections.abc import Callable
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import torch

from slant.errors import check_choice

Check = Callable[[Any], str]  # raises a `Mistake`, or returns what the exercise has shown


class Exercise(NamedTuple):
    answer: str  # the name of the student's function or prediction
    check: Check


class Outcome(NamedTuple):
    passed: bool
    words: str


class Mistake(Exception):
    """What is wrong with an answer, in words for the student."""


class _Blank(Exception):
    pass


EXERCISES: dict[str, Exercise] = {}


def exercise(number: str, answer: str) -> Callable[[Check], Check]:
    def register(function: Check) -> Check:
        EXERCISES[number] = Exercise(answer, function)
        return function

    return register


def check(number: str, answer: Any) -> None:
    """Print whether `answer` solves an exercise. A wrong or blank one never stops the notebook."""
    print(f"Exercise {number}: {outcome(number, answer).words}")


def outcome(number: str, answer: Any) -> Outcome:
    check_choice("exercise", number, EXERCISES)
    if answer is ... or answer is None:
        return Outcome(False, "not attempted yet.")
    try:
        with torch.random.fork_rng([]), torch.enable_grad():
            torch.manual_seed(0)
            shown = EXERCISES[number].check(_guarded(answer) if callable(answer) else answer)
    except _Blank:
        return Outcome(False, "not attempted yet, or your function lacks its `return`.")
    except Mistake as mistake:
        return Outcome(False, f"not yet. {mistake}")
    except Exception as error:  # a student's code may raise anything
        return Outcome(False, f"not yet. Trying your answer raised {type(error).__name__}: {error}")
    return Outcome(True, f"passed. {shown}".strip())


def _guarded(function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def call(*arguments: Any) -> Any:
        if (result := function(*arguments)) is None or result is ...:
            raise _Blank
        return result

    return call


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
