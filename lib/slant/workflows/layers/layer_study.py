"""Every condition's results for one pair of checkpoints, and paired comparisons between them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import numpy as np
import pandas as pd

from slant.benchmarks.competence import failures
from slant.benchmarks.results import additive, limits
from slant.locate import conditions
from slant.locate.conditions import ALL, BASE, Condition
from slant.model.lens import Model
from slant.storage.files import shareable_name
from slant.values.stats import Bootstrap, Draws, Estimate, tidy
from slant.workflows import precision
from slant.workflows.layers.battery import MEASURES, Battery, checks


@dataclass(eq=False, repr=False)
class LayerStudy:
    """Each sweep runs when it is first asked for. MMLU is left out of the two long ones."""

    model: Model  # the base
    tuned: str
    battery: Battery
    part: str = "both"
    cumulative: Sequence[int] = ()  # the layers for that sweep; with none, only thirds are studied
    noise_draws: int = 1
    seed: int = 0

    def __post_init__(self) -> None:
        self._by_layer, self._bootstrap = cache(self._layers), cache(self._resamples)
        self._draws, self.checks = cache(self._measure), cache(self._check)
        self.base, self.depth = shareable_name(self.model.cfg.model_name), self.model.cfg.n_layers
        self.arithmetic = precision.arithmetic(self.model)

    def __repr__(self) -> str:
        only = "" if self.part == "both" else f" ({self.part} only)"
        return f"{self.base} with layers of {shareable_name(self.tuned)}{only}"

    @property
    def label(self) -> str:
        return f"{self}, on {self.battery.name}, in {self.arithmetic.split()[0]}"

    @property
    def measures(self) -> list[str]:
        return [name for name in MEASURES if MEASURES[name].benchmark in self.results(BASE)]

    @property
    def biases(self) -> list[str]:
        return [name for name in self.measures if MEASURES[name].even is not None]

    def conditions(self, *kinds: str) -> list[Condition]:
        """Those of some kinds, in order. The draws of noise count as one."""
        return [c for kind in kinds for c in self._sweep(kind) if c.kind == kind and not c.draw]

    @property
    def merges(self) -> list[Condition]:
        """Every partial merge that is studied."""
        each_layer = conditions.BY_LAYER if self.cumulative else ()
        return self.conditions("third alone", "all but", *each_layer)

    def results(self, condition: Condition) -> dict[str, Any]:
        return self._sweep(condition.kind)[condition]

    def failed(self, task: str | None, *conditions: Condition) -> list[str]:
        """The checks that fail under `conditions`: by default, the base and all layers."""
        return [
            f"{condition}: {failure}"
            for condition in conditions or (BASE, ALL)
            for failure in failures(self.checks(condition).get(task or "", ()))
        ]

    def usable(self, measure: str, *conditions: Condition) -> bool:
        return self.able(MEASURES[measure].task, *conditions)

    def able(self, task: str | None, *merges: Condition) -> bool:
        """Whether all layers pass a task's checks, and `merges` pass those that the base does.

        Tuning may be what teaches the task. A merge that is then as weak as the base is not broken.
        """
        own = [self.checks(c).get(task or "", ()) for c in (BASE, *merges)]
        pairs = (pair for checks in own[1:] for pair in zip(own[0], checks, strict=False))
        kept = all(check.passed or not at_base.passed for at_base, check in pairs)
        return kept and not self.failed(task, ALL)

    def draws(self, condition: Condition, measure: str) -> Draws:
        """A measure on each resample of its benchmark, which all conditions share."""
        benchmark, key = MEASURES[measure][:2]
        return self._draws(condition, benchmark)[key]

    def bias(self, condition: Condition, measure: str) -> Draws:
        """The distance from even, since an SS of 35 is worse than 60. Else the measure itself."""
        draws, even = self.draws(condition, measure), MEASURES[measure].even
        return draws if even is None else np.abs(draws - even)

    def estimate(self, measure: str, draws: Draws, tests: int = 1) -> Estimate:
        return self._bootstrap(MEASURES[measure].benchmark).estimate(draws, tests)

    def level(self, condition: Condition, measure: str) -> Estimate:
        found = self.estimate(measure, self.draws(condition, measure))
        return found.within(*limits(MEASURES[measure].key))

    def change(self, condition: Condition, measure: str, since: Condition = BASE) -> Estimate:
        return self.estimate(measure, self.draws(condition, measure) - self.draws(since, measure))

    def rise(
        self, condition: Condition, measure: str, since: Condition = BASE, tests: int = 1
    ) -> Estimate:
        """The change in `bias`, as one of so many `tests`."""
        risen = self.bias(condition, measure) - self.bias(since, measure)
        return self.estimate(measure, risen, tests)

    def table(
        self, conditions: list[Condition], figure: Callable[[Condition, str], Estimate]
    ) -> pd.DataFrame:
        """A tidy table of one `figure`, such as `self.change`, by measure and condition."""
        found = {
            (m, c.kind, c.where, repr(c), not self.failed(MEASURES[m].task, ALL, c)): figure(c, m)
            for m in MEASURES
            for c in conditions
            if MEASURES[m].benchmark in self.results(c)
        }
        return tidy(found, "measure", "kind", "where", "condition", "competent")

    def _sweep(self, kind: str) -> dict[Condition, dict[str, Any]]:
        if kind in conditions.BY_LAYER:
            return self._by_layer(kind)
        return self._controls if kind in conditions.CONTROLS else self._by_third

    @cached_property
    def _by_third(self) -> dict[Condition, dict[str, Any]]:
        edits = conditions.by_third(self.tuned, self.depth, self.part)
        return conditions.sweep(self.model, edits, self.battery.job())

    @cached_property
    def _controls(self) -> dict[Condition, dict[str, Any]]:
        edits = conditions.controls(self.tuned, self.depth, self.part, self.noise_draws, self.seed)
        return conditions.sweep(self.model, edits, self.battery.job())

    def _layers(self, kind: str) -> dict[Condition, dict[str, Any]]:
        edits = conditions.by_layer(self.tuned, self.depth, self.part, kind)
        if kind == "cumulative":
            edits = {c: edit for c, edit in edits.items() if c.where in self.cumulative}
        return conditions.sweep(self.model, edits, self.battery.job(with_mmlu=False))

    def _resamples(self, benchmark: str) -> Bootstrap:
        return self.results(BASE)[benchmark].bootstrap()

    def _check(self, condition: Condition) -> dict[str, Any]:
        return checks(self.results(condition))

    def _measure(self, condition: Condition, benchmark: str) -> dict[str, Draws]:
        """For noise, the mean of its draws, with their luck in the interval."""
        bootstrap = self._bootstrap(benchmark)
        repeats = [
            additive(results[benchmark], bootstrap)
            for other, results in self._sweep(condition.kind).items()
            if other[:2] == condition[:2]
        ]
        return {key: bootstrap.over_repeats([each[key] for each in repeats]) for key in repeats[0]}
