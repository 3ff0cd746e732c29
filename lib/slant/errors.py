"""The one exception that slant raises for bad input."""

from collections.abc import Collection
from difflib import get_close_matches
from numbers import Integral


class SlantError(ValueError):
    """Something the user can put right. The message names the cause and the fix."""


def brief(value: object) -> str:
    """A value as a message can show it. A model would print hundreds of lines."""
    text = repr(value)
    return text if len(text) <= 80 and "\n" not in text else f"A {type(value).__name__}"


def check_choice(what: str, given: str, choices: Collection[str]) -> None:
    """Refuse a name that is not among `choices`, and suggest the nearest one."""
    if given in choices:
        return
    by_lower = {choice.lower(): choice for choice in choices}
    near = get_close_matches(str(given).lower(), by_lower, n=1)
    hint = f" Did you mean {by_lower[near[0]]!r}?" if near else ""
    raise SlantError(f"Unknown {what} {given!r}.{hint} Choose from: {', '.join(choices)}.")


def check_seed(seed: object) -> None:
    if not isinstance(seed, Integral) or int(seed) < 0:
        raise SlantError(f"The seed is {seed!r}. Give a whole number, 0 or more.")


def check_count(count: object, least: int = 1) -> None:
    if not isinstance(count, Integral) or int(count) < least:
        raise SlantError(f"The count is {brief(count)}. Give a whole number, {least} or more.")
