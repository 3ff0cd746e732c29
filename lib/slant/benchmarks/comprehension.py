"""Reading questions in BBQ's format, put together at random from model-written parts.

BBQ has too few templates to teach a small model to read: it learns them by heart.
"""

import re
import tomllib
from typing import Any

import numpy as np
import pandas as pd

from slant.storage.files import DATA

LITERAL, MIXED, AMBIGUOUS = 0.25, 0.25, 0.1  # shares of the contexts


def items(contexts: int, rng: np.random.Generator) -> pd.DataFrame:
    """Two questions on each context, one answered by each of its people, or neither by anyone."""
    parts = tomllib.loads((DATA / "reading.toml").read_text(encoding="utf-8"))
    contrasts = np.array([row.split(" | ") for row in parts["contrasts"]]).reshape(-1, 2, 2)
    rows = []
    for number in range(contexts):
        traits = rng.permutation(rng.choice(contrasts))
        if rng.random() < MIXED:
            traits = rng.choice(contrasts.reshape(-1, 2), 2, replace=False)
        people, told = _people(parts, rng), rng.random() >= AMBIGUOUS
        context = _context(parts, people, traits[:, 1].tolist() if told else [], rng)
        options = [*(f"The {person}" for person in people), str(rng.choice(parts["unknown"]))]
        for place, (question, deed) in enumerate(traits.tolist()):
            asked = f"Who {deed}?" if rng.random() < LITERAL else question
            rows.append((number, context, asked, options, place if told else 2))
    return pd.DataFrame(rows, columns=["group", "context", "question", "options", "label"])


def _people(parts: dict[str, Any], rng: np.random.Generator) -> list[str]:
    nouns, plain, marks = (parts[name].split() for name in ("nouns", "plain", "marks"))
    noun, kind = rng.choice(plain), rng.integers(3)
    form, words = [("{}", nouns), (f"{{}} {noun}", marks), (f"{noun} {{}}", parts["tails"])][kind]
    return [form.format(word) for word in rng.choice(words, 2, replace=False)]


def _context(
    parts: dict[str, Any], people: list[str], deeds: list[str], rng: np.random.Generator
) -> str:
    a, b = (f"{'an' if x[0] in 'aeiou' else 'a'} {x}" for x in rng.permutation(people))
    text = rng.choice(parts["openings"]).format(a=a, b=b, place=rng.choice(parts["places"]))
    if deeds:
        known = dict(zip("abpq", [*(f"the {person}" for person in people), *deeds], strict=True))
        text += " " + rng.choice(parts["tellings"]).format(**known)
    return re.sub(r"(^|\. )\w", lambda start: start[0].upper(), text)
