"""Running one exercise's check on an answer, and saying how it went."""

import functools
import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import MappingProxyType
from typing import Any, NamedTuple

import torch

from slant.course.checking import Exercise, Mistake, expect
from slant.course.checks import causes, changing, hooking, observing, on_sentences
from slant.errors import check_choice

EXERCISES = MappingProxyType(
    dict(
        sorted(
            (each.number, each)
            for module in (observing, causes, changing, hooking, on_sentences)
            for each in vars(module).values()
            if isinstance(each, Exercise)
        )
    )
)


class Outcome(NamedTuple):
    passed: bool
    words: str


class _Blank(Exception):
    pass


def check(number: str, answer: Any, model: Any = None) -> None:
    """Print whether `answer` solves an exercise. A wrong or blank one never stops the notebook."""
    print(f"Exercise {number}: {outcome(number, answer, model).words}")


def outcome(number: str, answer: Any, model: Any = None) -> Outcome:
    check_choice("exercise", number, EXERCISES)
    if answer is ... or answer is None:
        return Outcome(False, "not attempted yet.")
    try:
        with torch.random.fork_rng([]), torch.enable_grad(), _lent(model) as given:
            torch.manual_seed(0)
            own = [_guarded(answer) if callable(answer) else answer]
            shown = EXERCISES[number].check(*own, *given[: bool(EXERCISES[number].model)])
    except _Blank:
        return Outcome(False, "not attempted yet, or your function lacks its `return`.")
    except Mistake as mistake:
        return Outcome(False, f"not yet. {mistake}")
    except Exception as error:  # a student's code may raise anything
        return Outcome(False, f"not yet. Trying your answer raised {type(error).__name__}: {error}")
    return Outcome(True, f"passed. {shown}".strip())


@contextmanager
def _lent(model: Any) -> Iterator[list[Any]]:
    """The lesson goes on with this model, so no gradient and no new hook may stay on it."""
    if model is None:
        yield []
        return
    from slant.model.lens import differentiating

    before = {point: list(point.fwd_hooks) for point in model.hook_dict.values()}
    try:
        with differentiating(model):
            yield [model]
    finally:
        left = [x for point, had in before.items() for x in point.fwd_hooks if x not in had]
        for handle in left:
            handle.hook.remove()
        for point, had in before.items():
            point.fwd_hooks = had
    expect(not left, "You left a hook on the model. Use `run_with_hooks`, or `with model.hooks`.")


def _guarded(function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def call(*arguments: Any) -> Any:
        if (result := function(*arguments)) is None or result is ...:
            raise _Blank
        return result

    return call


def load_ipython_extension(shell: Any) -> None:
    """For the grader: `%mark 0.1` puts the outcome in the kernel's reply, where no `print` goes.

    `%lend NAME FOLDER` first loads a model for the checks.
    """

    models: dict[str, Any] = {}

    def lend(line: str) -> None:
        from slant.model.loading import load

        name, _, folder = line.partition(" ")
        models[name] = load(json.loads(folder), "cpu")

    def mark(number: str) -> None:
        own = EXERCISES[number]
        passed, words = outcome(number, shell.user_ns.get(own.answer), models.get(own.model))
        sendable = words[:300].encode(errors="replace").decode()
        shell.payload_manager.write_payload({"passed": passed, "words": sendable})

    shell.register_magic_function(lend)
    shell.register_magic_function(mark)
