"""Running one exercise's check on an answer, and saying how it went."""

import functools
from collections.abc import Callable
from types import MappingProxyType
from typing import Any, NamedTuple

import torch

from slant.course.checking import Exercise, Mistake
from slant.course.checks import causes, changing, observing
from slant.errors import check_choice

EXERCISES = MappingProxyType(
    {
        each.number: each
        for module in (observing, causes, changing)
        for each in vars(module).values()
        if isinstance(each, Exercise)
    }
)


class Outcome(NamedTuple):
    passed: bool
    words: str


class _Blank(Exception):
    pass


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


def load_ipython_extension(shell: Any) -> None:
    """For the grader: `%mark 0.1` puts the outcome in the kernel's reply, where no `print` goes."""

    def mark(number: str) -> None:
        passed, words = outcome(number, shell.user_ns.get(EXERCISES[number].answer))
        sendable = words[:300].encode(errors="replace").decode()
        shell.payload_manager.write_payload({"passed": passed, "words": sendable})

    shell.register_magic_function(mark)
