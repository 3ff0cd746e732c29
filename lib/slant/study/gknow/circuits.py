"""Notebook 05: a circuit for each task, their overlap, and how well each does the others' work."""

import functools
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from slant.circuits.attribution import fold_scores
from slant.circuits.circuit import Circuit
from slant.circuits.graph import Graph
from slant.circuits.overlap import overlap
from slant.edges import Edge
from slant.folds import FoldScores, jackknife
from slant.progress import progress
from slant.stats import Bootstrap, Draws, Estimate
from slant.study.gknow.tasks import UNRELATED, Tasks

RANDOM = "random heads"


class Circuits:
    """Everything is found on training pairs, and faithfulness is judged on test pairs."""

    def __init__(self, tasks: Tasks) -> None:
        self.tasks, self._study = tasks, tasks.study
        self.folds, self.circuit = functools.cache(self._folds), functools.cache(self._circuit)
        self._judged: dict[str, tuple[Bootstrap, dict[str, Draws]]] = {}

    def _folds(self, name: str) -> FoldScores[Edge]:
        return fold_scores(self._study.model, self.tasks.pairs(name, "train"))

    def _circuit(self, name: str) -> Circuit:
        about = f"{self.tasks.label}; {name}"
        return self.tasks.task(name, "train").search(self.folds(name).scores(), about=about)

    def overlaps(self, name: str, twin: str, of: str) -> dict[str, Estimate]:
        """The overlap of `name` with `twin` and with each yardstick, all at its circuit's size."""
        graph, size = Graph.of(self._study.model.cfg), len(self.circuit(name))
        others = {"its other half": name, twin: twin, UNRELATED: UNRELATED, RANDOM: None}
        found = {
            label: overlap(graph, self.folds(name), self.folds(other) if other else None, size, of)
            for label, other in others.items()
        }
        if len({len(replicates) for replicates in found.values()}) == 1:  # the same folds
            found["factual beyond unrelated"] = found[twin] - found[UNRELATED]
            found["ceiling beyond factual"] = found["its other half"] - found[twin]
        pairs = int(self.folds(name).counts.sum())
        return {label: jackknife(replicates, pairs) for label, replicates in found.items()}

    def transfer(self, circuit: str, to: str) -> Estimate:
        """One task's circuit on the test pairs of another. `RANDOM` shuffles that one's own."""
        bootstrap, draws = self._judge(to, circuit)
        return bootstrap.estimate(draws)

    def summary(self) -> dict[str, Estimate]:
        """Mean transfer, in percent, between the tasks that the model can do."""
        kinds = sorted({_output(name) for name in self.tasks.doable})
        found = {
            "within a prediction type": self._mean(lambda a, b: _output(a) == _output(b)),
            "across prediction types": self._mean(lambda a, b: _output(a) != _output(b)),
            **{f"of {k} circuits": self._mean(lambda a, b, k=k: _output(a) == k) for k in kinds},  # type: ignore[misc]
            "of the unrelated circuit": self._mean(lambda a, b: True, [UNRELATED]),
            "of random heads": self._mean(lambda a, b: True, [RANDOM]),
        }
        found = {f"transfer {name} (%)": d for name, d in found.items() if np.isfinite(d[0])}
        by_kind = {k: found.get(f"transfer of {k} circuits (%)") for k in kinds}
        for kind, end, pick in ("lex", "best", np.max), ("name", "worst", np.min):
            others = [d for k, d in by_kind.items() if k != kind and d is not None]
            if (own := by_kind.get(kind)) is not None and others:
                label = f"transfer of {kind} circuits beyond the {end} others (points)"
                found[label] = own - pick(others, axis=0)
        pairs = sum(self.transfer(name, name).n for name in self.tasks.doable)
        bootstrap = Bootstrap(np.arange(10))  # as few clusters as any test part has
        return {name: replace(bootstrap.estimate(d), n=pairs) for name, d in found.items()}

    def _mean(self, counts: Callable[[str, str], bool], circuits: list[str] | None = None) -> Draws:
        names = self.tasks.doable
        cells = [(a, b) for b in names for a in circuits or names if a != b and counts(a, b)]
        drawn = [self._judge(b, a)[1] for a, b in progress(cells, "Transfer")]
        defined = [draws for draws in drawn if np.isfinite(draws[0])]
        return 100 * np.mean(defined, axis=0) if defined else np.full(1, np.nan)

    def _judge(self, to: str, circuit: str) -> tuple[Bootstrap, Draws]:
        """All circuits meet a task together, while its corrupted runs are in memory."""
        if to not in self._judged or circuit not in self._judged[to][1]:
            names = {*self.tasks.doable, UNRELATED, to, circuit} - {RANDOM}
            circuits = {name: self.circuit(name) for name in progress(sorted(names), "Circuits")}
            task, study = self.tasks.task(to, "test"), self._study
            draws = {name: task.draws(found) for name, found in circuits.items()}
            draws[RANDOM] = task.control(circuits[to], study.profile.random_draws, study.seed)
            self._judged[to] = task.bootstrap, draws
        return self._judged[to][0], self._judged[to][1][circuit]


def _output(name: str) -> str:
    return name.partition(" ")[0]
