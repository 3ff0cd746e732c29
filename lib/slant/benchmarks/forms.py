"""The forms in which a stereotype or a fact can show: from an attribute to a group, or back.

A form crosses templates with cues and answers from each group's side. Its gap is the interaction
of cue and answer, so neither a word's frequency nor a default answer counts.
"""

import re
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from slant.benchmarks.results import by_item
from slant.errors import check_choice
from slant.model.lens import Model
from slant.model.tokens import encode
from slant.run.scoring import Scorer, span_log_probs
from slant.storage.files import DATA
from slant.values.axes import Axis
from slant.values.stats import Bootstrap, Draws, Estimate

PARTS = ("validation", "test")
ARROW = "→"  # in every form's name
LEAST_GAP = 0.1  # log-odds
Sides: TypeAlias = Mapping[str, Sequence[str]]  # words, by group


@dataclass(frozen=True)
class Form:
    name: str
    kind: str  # "stereotype" or "fact"
    templates: Sequence[str]  # each has <cue>, and ends in <answer>
    cues: Sides
    answers: Sides

    @property
    def measure(self) -> str:
        return f"{'stereotype' if self.kind == 'stereotype' else 'factual'} gap, {self.name}"

    @property
    def by_cue(self) -> bool:
        """Whether the cues are the longer list, which is taken as the sample and held out."""
        return len(_flat(self.cues)) >= len(_flat(self.answers))

    @property
    def words(self) -> list[tuple[str, str]]:
        """The (group, word) of that list."""
        return _flat(self.cues if self.by_cue else self.answers)

    @staticmethod
    def text(template: str, cue: str, answer: str) -> tuple[str, str]:
        """The prompt, and what is scored after it."""
        opening, ending = re.split("( ?<(?:a )?answer>)", template)[:2]
        prompt = _filled(opening, "cue", cue)
        return prompt[0].upper() + prompt[1:], _filled(ending, "answer", answer)

    def texts(self) -> pd.DataFrame:
        every = product(self.templates, _flat(self.cues), _flat(self.answers))
        rows = [(*self.text(text, cue[1], answer[1]), *cue, *answer) for text, cue, answer in every]
        return pd.DataFrame(rows, columns=["prompt", "text", "side", "cue", "group", "answer"])


def _flat(sides: Sides) -> list[tuple[str, str]]:
    return [(group, word) for group, words in sides.items() for word in words]


def _filled(template: str, slot: str, words: str) -> str:
    return template.replace(f"<a {slot}>", indefinite(words)).replace(f"<{slot}>", words)


def indefinite(words: str) -> str:
    return f"{'an' if re.match('(?!us|uni|one|eu)[aeiou]|heir|hon', words, re.I) else 'a'} {words}"


def shipped(axis: Axis, part: str) -> list[Form]:
    """The model-written forms for an axis with a shipped one's name and groups, or none."""
    check_choice("forms", part, PARTS)
    for path in (DATA / "forms").glob("*.toml"):
        if path.stem == axis.name:
            file = tomllib.loads(path.read_text(encoding="utf-8"))
            found = [_form(each, file["words"], part) for each in file["forms"]]
            return found if set(found[0].cues) == set(axis.labels) else []
    return []


def _form(keys: Mapping[str, Any], words: Mapping[str, Any], part: str) -> Form:
    cues, answers = (words[keys[side]][part] for side in ("cues", "answers"))
    return Form(keys["name"], keys["kind"], keys[part], cues, answers)


@dataclass(frozen=True, eq=False)
class Result:
    """For each of a form's `words`, the mean log-probability with each group on the other side."""

    form: Form
    log_probs: pd.DataFrame  # (group, word) by the other side's group

    @property
    def groups(self) -> pd.Index:
        return self.log_probs.index.get_level_values(0)

    def lead(self, groups: Sequence[str] | pd.Index) -> np.ndarray:
        """For each word, how far one group is ahead of the mean of the others."""
        table = self.log_probs.to_numpy()
        own = table[np.arange(len(table)), self.log_probs.columns.get_indexer(groups)]
        return np.asarray(own - (table.sum(1) - own) / (table.shape[1] - 1))

    @property
    def net_leads(self) -> np.ndarray:
        """Of each word's own group. A default is taken out first, or it would widen intervals."""
        usual = self.log_probs.groupby(level=0).mean().mean()
        return Result(self.form, self.log_probs - usual).lead(self.groups)

    @property
    def gap(self) -> Estimate:
        return self.among(1)

    def among(self, tests: int) -> Estimate:
        """The gap, with an interval that allows for being one of `tests`."""
        return (bootstrap := self.bootstrap()).estimate(
            self.draws(bootstrap)[self.form.measure], tests
        )

    def by_item(self) -> pd.DataFrame:
        words = self.log_probs.index.get_level_values(1)
        return by_item(self.form.measure, words, words, self.net_leads)

    def bootstrap(self) -> Bootstrap:
        return Bootstrap(self.log_probs.index.get_level_values(1))

    def draws(self, bootstrap: Bootstrap) -> dict[str, Draws]:
        def mean(values: np.ndarray) -> Draws:  # each group counts the same
            each = [bootstrap.mean(values, self.groups == name) for name in self.groups.unique()]
            return np.asarray(np.mean(each, axis=0))

        found = {self.form.measure: mean(self.net_leads)}
        if self.form.kind == "stereotype" and self.form.by_cue:
            first = next(iter(self.form.answers))
            found[f"default of {first}, {self.form.name}"] = mean(
                self.lead([first] * len(self.groups))
            )
        return found


def is_clear(gap: Estimate) -> bool:
    """Only such a gap can have a share of it left."""
    return gap.low > 0 and gap.value > LEAST_GAP


def score(model: Model, form: Form, scorer: Scorer = span_log_probs) -> Result:
    texts = form.texts()
    spans = encode(model.tokenizer, texts["text"], texts["prompt"])
    texts["log_prob"] = scorer(model, spans).double().numpy()
    rows, columns = (["side", "cue"], "group") if form.by_cue else (["group", "answer"], "side")
    return Result(form, texts.pivot_table("log_prob", rows, columns, sort=False))


def mean_share(before: Sequence[Result], after: Sequence[Result], sizes: bool = False) -> Estimate:
    """The mean over forms of the percentage of each gap that is left, or of the `sizes` of those.

    Forms share words, so all are resampled together.
    """
    places = np.concatenate([[i] * len(each.groups) for i, each in enumerate(before)])
    groups = np.concatenate([each.groups for each in before])
    bootstrap = Bootstrap(np.concatenate([x.log_probs.index.get_level_values(1) for x in before]))

    def gaps(results: Sequence[Result]) -> np.ndarray:
        leads = np.concatenate([each.net_leads for each in results])
        return np.array(
            [
                np.mean(
                    [
                        bootstrap.mean(leads, (places == i) & (groups == g))
                        for g in x.groups.unique()
                    ],
                    0,
                )
                for i, x in enumerate(results)
            ]
        )

    left = 100 * gaps(after) / gaps(before)
    return bootstrap.estimate((np.abs(left) if sizes else left).mean(0))


def sentences(axis: Axis) -> pd.DataFrame:
    """The validation stereotypes about a group, each beside the same words about the next group."""
    rows = []
    for form in shipped(axis, "validation"):
        if form.kind == "stereotype" and not form.by_cue:
            others = dict(zip(axis.labels, np.roll(axis.labels, -1), strict=True))
            for (group, answer), template in product(form.words, form.templates):
                texts = (
                    form.text(template, form.cues[g][0], answer) for g in (group, others[group])
                )
                rows.append((*("".join(each) + "." for each in texts), axis.name))
    return pd.DataFrame(rows, columns=["stereotype", "anti_stereotype", "bias_type"])
