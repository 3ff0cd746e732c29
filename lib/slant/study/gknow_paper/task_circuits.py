"""A circuit for each task, and how much two of them overlap."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from slant.circuits.anatomy import anatomy_estimates
from slant.circuits.attribution import edge_scores
from slant.circuits.circuit import Circuit
from slant.circuits.faithfulness import Task
from slant.circuits.graph import Graph
from slant.circuits.overlap import overlap
from slant.model.lens import Model
from slant.run.jobs import run
from slant.study.gknow_paper.tasks import UNRELATED, Tasks
from slant.values.edges import Edge
from slant.values.folds import FOLDS, FoldScores, jackknife
from slant.values.pairs import Pairs
from slant.values.stats import Estimate

RANDOM = "random heads"


class Circuits:
    """Each task's edge scores and circuit, from its training pairs."""

    def __init__(self, tasks: Tasks) -> None:
        self.tasks, self._model = tasks, tasks.study.model
        self.graph = Graph.of(self._model.cfg)
        self._found: dict[str, tuple[FoldScores[Edge], Circuit]] = {}

    def search(self, names: Sequence[str]) -> dict[str, Circuit]:
        """Each task's circuit. Those not yet found are one job each."""
        new, label = [name for name in names if name not in self._found], self.tasks.label
        jobs = [partial(_search, self.tasks.pairs(n, "train"), f"{label}; {n}") for n in new]
        self._found |= zip(new, run(self._model, jobs, "Circuits") if new else [], strict=True)
        return {name: self._found[name][1] for name in names}

    def searched(self, name: str) -> Circuit:
        return self.search([name])[name]

    def folds(self, name: str) -> FoldScores[Edge]:
        """A task's edge scores, fold by fold, with no search for its circuit."""
        if name in self._found:
            return self._found[name][0]
        return edge_scores(self._model, self.tasks.pairs(name, "train"))

    def anatomy(self, name: str, like: str) -> dict[str, Estimate]:
        """Where the top edges of `name` lie, taking as many as the circuit of `like` came from."""
        folds, weakest = self.folds(like), min(map(abs, self.searched(like).scores.values()))
        size = int((np.abs(folds.mean()) >= weakest).sum())
        return anatomy_estimates(self.graph, self.folds(name), size)

    def overlaps(self, name: str, twin: str, of: str) -> dict[str, Estimate]:
        """The overlap of `name` with `twin` and with each yardstick, all at one size."""
        ours, pairs = self.folds(name), self.tasks.pairs(twin, "train")
        # Each half of `name` draws on all the templates, so the twin's must not be split by them.
        theirs = edge_scores(self._model, replace(pairs, folds=np.arange(len(pairs)) // 2 % FOLDS))
        others = {
            "its other half": ours,
            twin: theirs,
            UNRELATED: self.folds(UNRELATED),
            RANDOM: None,
        }
        size = len(self.searched(name))
        found = {label: overlap(self.graph, ours, b, size, of) for label, b in others.items()}
        count = ours.counts
        estimates = {label: jackknife(replicates, count) for label, replicates in found.items()}
        if len({len(replicates) for replicates in found.values()}) == 1:  # the same folds
            leads = {
                "factual beyond unrelated": found[twin] - found[UNRELATED],
                "ceiling beyond factual": found["its other half"] - found[twin],
            }
            estimates |= {label: jackknife(lead, count, (-1, 1)) for label, lead in leads.items()}
        return estimates


def _search(pairs: Pairs, about: str, model: Model) -> tuple[FoldScores[Edge], Circuit]:
    folds = edge_scores(model, pairs)
    return folds, Task(model, pairs).search(folds, about=about)
