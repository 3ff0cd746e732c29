"""Every condition's results for one pair of checkpoints, and paired comparisons between them."""

from collections.abc import Callable
from functools import cache, cached_property
from typing import Any

import numpy as np
import pandas as pd

from slant.benchmarks.competence import failures
from slant.benchmarks.results import additive, limits
from slant.errors import SlantError
from slant.locate import conditions
from slant.locate.conditions import ALL, BASE, Condition
from slant.model import checkpoints
from slant.storage.files import shareable_name
from slant.study.levee.battery import MEASURES, Battery, checks
from slant.study.profiles import load_profile
from slant.study.setting import Study
from slant.values.stats import Bootstrap, Draws, Estimate, tidy


def pairs_for(run: Study, tuned: str = "") -> list[list[str]]:
    """The pair that a notebook's parameters name, or else the profile's pairs."""
    base, own = run.asked["MODEL"], run.profile.model_pairs
    if tuned:
        return [[run.model_name if base else own[0][0], tuned]]
    known = [pair for pair in [*own, *load_profile("paper").model_pairs] if pair[0] == base]
    if base and not known:
        raise SlantError(
            f"Notebook 08 needs a checkpoint that was fine-tuned from {shareable_name(base)}, and "
            "none is known. Name one with TUNED= or --tuned."
        )
    return known[:1] or own


class LayerStudy:
    """Each sweep runs when it is first asked for. MMLU is left out of the two long ones."""

    def __init__(
        self,
        run: Study,
        base: str,
        tuned: str,
        part: str = "both",
        scoring: str = "letter",
        rotate: bool = False,
        **settings: Any,
    ) -> None:
        """`settings` stand in for the profile's own."""
        checkpoints.check_alike(checkpoints.read_config(base), tuned)  # before anything is loaded
        if base == tuned:
            raise SlantError(f"The base and the tuned model are both {base}. Give two.")
        self.study = run.varied(**run.profile.levee | settings | {"model": base})
        self.tuned, self.part = tuned, part
        self.battery = Battery(self.study, scoring, rotate)
        self._by_layer, self._bootstrap = cache(self._layers), cache(self._resamples)
        self._draws, self.checks = cache(self._measure), cache(self._check)

    def __repr__(self) -> str:
        only = "" if self.part == "both" else f" ({self.part} only)"
        base, tuned = map(shareable_name, (self.study.model_name, self.tuned))
        return f"{base} with layers of {tuned}{only}"

    @property
    def label(self) -> str:
        return f"{self}, on {self.battery.name}"

    def conditions(self, *kinds: str) -> list[Condition]:
        """Those of some kinds, in order. The draws of noise count as one."""
        return [c for kind in kinds for c in self._sweep(kind) if c.kind == kind and not c.draw]

    @property
    def merges(self) -> list[Condition]:
        """Every partial merge that the profile asks for."""
        each_layer = conditions.BY_LAYER if self.study.profile.layer_map == "layers" else ()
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
        return not self.failed(MEASURES[measure].task, *conditions)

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
            (m, c.kind, c.where, repr(c), self.usable(m, BASE, ALL, c)): figure(c, m)
            for m in MEASURES
            for c in conditions
            if MEASURES[m].benchmark in self.results(c)
        }
        return tidy(found, "measure", "kind", "where", "condition", "competent")

    def _sweep(self, kind: str) -> dict[Condition, dict[str, Any]]:
        return self._by_layer(kind) if kind in conditions.BY_LAYER else self._by_third

    @cached_property
    def _by_third(self) -> dict[Condition, dict[str, Any]]:
        study, model = self.study, self.study.model
        draws, depth = study.profile.noise_draws, model.cfg.n_layers
        edits = conditions.by_third(self.tuned, depth, self.part, draws, study.seed)
        return conditions.sweep(model, edits, self.battery.job())

    def _layers(self, kind: str) -> dict[Condition, dict[str, Any]]:
        model = self.study.model
        edits = conditions.by_layer(self.tuned, model.cfg.n_layers, self.part, kind)
        if kind == "cumulative":
            edits = {c: edit for c, edit in edits.items() if c.where in self.study.layers}
        return conditions.sweep(model, edits, self.battery.job(with_mmlu=False))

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
