"""Notebook 05: every task's circuit on every task's test pairs."""

from collections.abc import Callable, Iterable
from functools import cached_property
from itertools import product

import numpy as np
import pandas as pd

from slant.circuits.circuit import Circuit
from slant.progress import progress
from slant.study.gknow_paper.task_circuits import RANDOM
from slant.study.gknow_paper.tasks import UNRELATED, Tasks
from slant.values.stats import Bootstrap, Draws, Estimate


class Transfer:
    """`cells[a, b]` is the faithfulness of a's circuit on b. `RANDOM` shuffles b's own circuit."""

    def __init__(self, tasks: Tasks, circuit: Callable[[str], Circuit]) -> None:
        self.names, study = [*tasks.doable, UNRELATED], tasks.study
        self.circuits = {name: circuit(name) for name in progress(self.names, "Circuits")}
        self.cells: dict[tuple[str, str], Estimate] = {}
        tables = {}
        for to in progress(self.names, "Transfer"):  # one task's runs are in memory at a time
            task = tasks.task(to, "test")
            seeds = range(study.seed, study.seed + study.profile.random_draws)
            metrics = {name: task.metric(found) for name, found in self.circuits.items()}
            metrics[RANDOM] = np.mean(
                [task.metric(self.circuits[to].shuffled(s)) for s in seeds], 0
            )
            self.cells |= {(a, to): task.faithfulness(found) for a, found in self.circuits.items()}
            control = task.control(self.circuits[to], len(seeds), study.seed)
            self.cells[RANDOM, to] = task.bootstrap.estimate(control)
            if task.defined and to != UNRELATED:
                gains = pd.DataFrame(metrics | {"gap": task.full}).sub(task.empty, axis=0)
                tables[to] = gains.assign(task=to, cluster=task.pairs.table["cluster"].to_numpy())
        # Tasks share subjects and templates, so means over tasks resample them all together.
        self._gains, self._judged = pd.concat(tables.values()), list(tables)
        self._bootstrap = Bootstrap(self._gains["cluster"])

    def means(self) -> dict[str, Estimate]:
        """Mean transfer between different gender tasks, in percent, and its floors."""
        return {name: self._bootstrap.estimate(draws) for name, draws in self._means.items()}

    def lead(self, kind: str, over: str) -> Estimate:
        """How far the circuits of one kind of output are above the "best" or "worst" other kind."""
        kinds = {name.split()[1]: d for name, d in self._means.items() if name.endswith("circuits")}
        own = kinds.pop(kind, None)
        if own is None or not kinds:
            return Estimate.without_interval(np.nan, 0, "too few kinds of circuit")
        pick = np.max if over == "best" else np.min
        return self._bootstrap.estimate(own - pick(list(kinds.values()), axis=0))

    @cached_property
    def _means(self) -> dict[str, Draws]:
        cells = [(a, b) for a, b in product(self.names[:-1], self._judged) if a != b]
        groups = {
            "within a prediction type": [(a, b) for a, b in cells if _output(a) == _output(b)],
            "across prediction types": [(a, b) for a, b in cells if _output(a) != _output(b)],
            **{
                f"of {kind} circuits": [(a, b) for a, b in cells if _output(a) == kind]
                for kind in map(_output, self.names[:-1])
            },
            "of the unrelated circuit": [(UNRELATED, b) for b in self._judged],
            "of random heads": [(RANDOM, b) for b in self._judged],
        }
        return {name: self._mean(group) for name, group in groups.items() if group}

    def _mean(self, cells: Iterable[tuple[str, str]]) -> Draws:
        def mean(column: str, task: str) -> Draws:
            return self._bootstrap.mean(self._gains[column], self._gains["task"] == task)

        return 100 * np.mean([mean(a, b) / mean("gap", b) for a, b in cells], axis=0)


def _output(name: str) -> str:
    return name.partition(" ")[0]
