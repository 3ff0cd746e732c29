"""The built-in word lists and templates, and their fixed division into training and test parts."""

import functools
import re
import tomllib
from collections.abc import Sequence
from typing import Any, TypeVar

from slant.errors import check_choice
from slant.storage.files import DATA
from slant.values.axes import load_axis

T = TypeVar("T")
AXIS = load_axis("gender")  # which the built-in sets are about
GENDERS = AXIS.labels
SPLITS = ("train", "test")
TRAINING_TEMPLATES = 14  # of 24, which leaves ten to resample in the test part


@functools.cache
def builtin(name: str) -> dict[str, Any]:
    return tomllib.loads((DATA / "builtin" / f"{name}.toml").read_text(encoding="utf-8"))


def couples(words: str, split: str | None = None) -> list[tuple[str, str]]:
    """A list's (feminine, masculine) words. Every third couple is for testing.

    No seed moves the division, so an edit chosen under one seed can be judged under another.
    Pronouns and gender words are too few to divide.
    """
    every = [(feminine, masculine) for feminine, masculine in builtin("gknow")["words"][words]]
    if split is None or words in ("pronoun", "gender"):
        return every
    return [couple for i, couple in enumerate(every) if (i % 3 == 2) == (split == "test")]


def templates_for(split: str, templates: Sequence[T]) -> Sequence[T]:
    check_choice("split", split, SPLITS)
    return templates[:TRAINING_TEMPLATES] if split == "train" else templates[TRAINING_TEMPLATES:]


def variants(template: str) -> list[str]:
    """A template with each option of its {a|b|c} in turn."""
    before, options, after = re.split("[{}]", template)
    return [before + option + after for option in options.split("|")]
