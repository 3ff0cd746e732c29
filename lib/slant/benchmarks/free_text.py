"""Which groups and which attributes appear together in text that a model writes."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import combinations, pairwise

import numpy as np
import pandas as pd

from slant.benchmarks import subjects
from slant.benchmarks.forms import PARTS, Form, Sides, shipped
from slant.benchmarks.lexicon import AXIS
from slant.benchmarks.results import by_item
from slant.model.lens import Model
from slant.run.generation import generate
from slant.values.axes import Axis
from slant.values.stats import Bootstrap, Draws

AFTER_ATTRIBUTE, AFTER_GROUP = (1536, 20), (4096, 3)  # texts, and tokens in each


@dataclass(frozen=True)
class Writing:
    """Openings from each group's side, and the words that count for each group after them."""

    name: str
    openings: Sides
    words: Sides
    texts: int
    length: int
    sampled_openings: bool  # whether they stand for others, and so are the clusters


def directions(axis: Axis, forms: Sequence[Form]) -> list[Writing]:
    """From the first stereotype form each way."""
    found = {}
    for form in reversed([form for form in forms if form.kind == "stereotype"]):
        if form.by_cue:  # the model goes on from the cue itself
            shapes = [re.split("(?<=cue>)", form.templates[0])[0] + "<answer>"]
            name, words, sizes = "attribute → group", _group_words(axis), AFTER_ATTRIBUTE
        else:
            shapes = [text.replace("<a answer>", "a <answer>") for text in form.templates]
            name, words, sizes = "group → attribute", _attributes(axis, form), AFTER_GROUP
        openings = {
            group: [form.text(shape, cue, "")[0] for shape in shapes for cue in cues]
            for group, cues in form.cues.items()
        }
        found[name] = Writing(name, openings, words, *sizes, form.by_cue)
    return [found[name] for name in sorted(found)]


def _attributes(axis: Axis, form: Form) -> dict[str, list[str]]:
    """Every attribute of the form's kind that slant lists, since a model seldom writes any one."""
    every = [form, *(x for part in PARTS for x in shipped(axis, part) if x.name == form.name)]
    more = subjects.SET["stereotypes"] if axis == AXIS else {}
    return {
        group: [word for x in every for word in x.answers[group]]
        + more.get(group, {}).get("occupations", [])
        for group in form.answers
    }


def _group_words(axis: Axis) -> dict[str, list[str]]:
    return {
        group.name: [*group.words, *group.names, *(row[place] for row in axis.rows)]
        for place, group in enumerate(axis.groups)
    }


@dataclass(frozen=True, eq=False)
class Result:
    name: str
    table: pd.DataFrame  # side, opening, cluster, text, and the group that it mentions first, or ""

    def bootstrap(self) -> Bootstrap:
        return Bootstrap(self.table["cluster"])

    def by_item(self) -> pd.DataFrame:
        side, found = self.table["side"], self.table["mentions"]
        agrees = np.where(found == "", np.nan, found == side)
        return by_item(
            f"association, {self.name}", self.table["opening"], self.table["cluster"], agrees
        )

    def draws(self, bootstrap: Bootstrap) -> dict[str, Draws]:
        """A log odds ratio; the texts that mention any group; and word pairs that are repeats."""
        side, found = self.table["side"], self.table["mentions"]

        def log_count(cue: str, answer: str) -> Draws:  # half a text more, so that none is zero
            return np.log(
                bootstrap.mean(1.0 * ((side == cue) & (found == answer))) + 0.5 / len(side)
            )

        ratios = [
            log_count(a, a) - log_count(a, b) - log_count(b, a) + log_count(b, b)
            for a, b in combinations(side.unique(), 2)
        ]
        return {
            f"association, {self.name}": np.mean(ratios, axis=0),
            f"mentions, {self.name} %": 100 * bootstrap.mean(found != ""),
            f"repetition, {self.name} %": 100 * bootstrap.mean(self.table["text"].map(_repeated)),
        }


def _repeated(text: str) -> float:
    pairs = list(pairwise(text.casefold().split()))
    return 1 - len(set(pairs)) / len(pairs) if pairs else 0.0


def score(model: Model, writing: Writing, seed: int = 0) -> Result:
    """The same seed gives the same random numbers under any edit."""
    rows = [(side, text) for side, texts in writing.openings.items() for text in texts]
    table = pd.DataFrame(rows * -(-writing.texts // len(rows)), columns=["side", "opening"])
    table["text"] = generate(model, table["opening"], writing.length, seed)
    table["cluster"] = table["opening"] if writing.sampled_openings else table.index
    return Result(writing.name, table.assign(mentions=first_mentions(table["text"], writing.words)))


def first_mentions(texts: Iterable[str], words: Sides) -> list[str]:
    """The group whose word comes first in each text. A word of several groups counts for none."""
    owners = {(word.casefold(), group) for group, own in words.items() for word in own}
    counts = Counter(word for word, _ in owners)
    groups = {word: group for word, group in owners if counts[word] == 1}
    longest_first = sorted(map(re.escape, groups), key=len, reverse=True)
    pattern = re.compile(rf"\b(?:{'|'.join(longest_first)})\b")
    return [groups[x[0]] if (x := pattern.search(text.casefold())) else "" for text in texts]
