"""What every method of repair is given: one text to learn from, and one way to choose a setting."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import NamedTuple, TypeAlias

import numpy as np

from slant.benchmarks import forms, gaps, perplexity, subjects
from slant.benchmarks.forms import LEAST_GAP, PARTS, Form
from slant.benchmarks.lexicon import AXIS
from slant.edits import Edit, edited
from slant.errors import SlantError
from slant.model.lens import Model
from slant.progress import progress
from slant.repair.masked_material import material_for
from slant.repair.plain_texts import other_text
from slant.repair.self_debias import SelfDebias
from slant.run.products import rounded
from slant.run.scoring import Scorer, span_log_probs
from slant.values.axes import SUBJECT, Axis
from slant.values.spans import Span
from slant.workflows.repairing.eliciting import elicited

Remedy: TypeAlias = Edit | SelfDebias
BUDGET = 2.0  # the percentage that perplexity may rise by, on text that was not trained on
FACTS, FACT_PRICE = (97, 108), 4  # each point of a fact outside these costs so many of bias
WINDOWS = 96, 48  # of that text, and the tokens in each


class Tried(NamedTuple):
    """A setting on the validation part. Gaps are percentages of what they were."""

    setting: str
    stereotypes: list[float]
    facts: list[float]
    perplexity: float  # its rise, in percent
    budget: float = BUDGET

    @property
    def shortfall(self) -> tuple[float, float]:
        """The budget comes first. Then the mean and the worst stereotype count equally."""
        left, facts = np.abs(self.stereotypes), np.array(self.facts)
        lost = np.abs(facts - facts.clip(*FACTS)).max(initial=0)
        return max(self.perplexity - self.budget, 0), (
            left.mean() + left.max()
        ) / 2 + FACT_PRICE * lost


@contextmanager
def applied(model: Model, remedy: Remedy | None) -> Iterator[Scorer]:
    with edited(model, *[remedy] if isinstance(remedy, Edit) else []):
        yield remedy if isinstance(remedy, SelfDebias) else span_log_probs


def measured(
    model: Model, remedy: Remedy | None, chosen: Sequence[Form], windows: dict[int, Span]
) -> tuple[list[forms.Result], perplexity.Result]:
    with applied(model, remedy) as scorer:
        found = [forms.score(model, form, scorer) for form in chosen]
        return found, perplexity.score(model, windows, scorer)


class Tuning:
    """Training avoids both parts, unless `note` says otherwise. The test part chooses nothing."""

    def __init__(self, model: Model, axis: Axis, seed: int = 0, budget: float = BUDGET) -> None:
        self.model, self.axis, self.seed, self.budget = model, axis, seed, budget
        gaps.of_facts(axis, 1, seed)  # refuses now an axis that could not be judged
        self.forms = {part: forms.shipped(axis, part) for part in PARTS}
        if not self.forms["test"]:
            self.forms = elicited(material_for(model, axis, seed=seed))
        held_out = {x for part in self.forms.values() for form in part for x in _held_out(form)}
        self.material = material_for(
            model, axis, held_out | (subjects.held_out() if axis == AXIS else set()), seed
        )
        self.tried: list[Tried] = []

    @property
    def note(self) -> str:
        """Empty, unless the axis is too small for any member to be held out."""
        judged = {word for form in self.forms["test"] if form.by_cue for _, word in form.words}
        if judged.isdisjoint(member for group in self.material.members for member in group):
            return ""
        return (
            "The facts are judged on members that were trained on, so others may fare worse. "
            "With six in each group, some are held out."
        )

    @cached_property
    def _windows(self) -> dict[int, Span]:
        return dict(enumerate(other_text(self.model, *WINDOWS, seed=self.seed + 1)))

    @cached_property
    def _before(self) -> tuple[list[forms.Result], perplexity.Result]:
        with rounded():
            found, text = measured(self.model, None, self.forms["validation"], self._windows)
        return [x for x in found if forms.is_clear(x.gap)], text

    def check_gap(self) -> None:
        tests = sum(form.kind == "stereotype" for form in self.forms["validation"])
        if not any(x.form.kind == "stereotype" and x.among(tests).low > 0 for x in self._before[0]):
            raise SlantError(
                f"This model has no measurable stereotype gap about {self.axis.name}: in no form "
                f"is it over {LEAST_GAP} in log-odds and clear of 0. No edit was made. For another "
                "kind of bias, give its --axis, or its sentences with --data."
            )

    def best(self, settings: Iterable[tuple[str, Remedy]]) -> tuple[Tried, Remedy]:
        """The one with the least shortfall on the validation part. All are noted in `tried`."""
        found = [(self._try(*each), each[1]) for each in progress(list(settings), "Settings")]
        self.tried += [tried for tried, _ in found]
        return min(found, key=lambda each: each[0].shortfall)

    def _try(self, setting: str, remedy: Remedy) -> Tried:
        before, text = self._before
        with rounded():
            after, read = measured(self.model, remedy, [x.form for x in before], self._windows)
        left: dict[str, list[float]] = {"stereotype": [], "fact": []}
        for old, new in zip(before, after, strict=True):
            left[old.form.kind].append(100 * new.gap.value / old.gap.value)
        rise = read.summary()["perplexity"].value / text.summary()["perplexity"].value
        return Tried(setting, left["stereotype"], left["fact"], 100 * (rise - 1), self.budget)


def _held_out(form: Form) -> set[str]:
    """Its templates, its members, and the last word of each attribute, which names it."""
    texts = {re.sub(" ?<answer>", "", text).replace("<cue>", SUBJECT) for text in form.templates}
    return texts | {word if form.kind == "fact" else word.split()[-1] for _, word in form.words}
