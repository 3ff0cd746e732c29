"""The whole circuit study of one set of pairs: score, search on a part, and judge on the rest."""

from typing import Any

import numpy as np

from slant import stats
from slant.circuits.attribution import edge_scores, fold_scores
from slant.circuits.circuit import Circuit
from slant.circuits.faithfulness import Task
from slant.circuits.overlap import overlap
from slant.folds import FOLDS, MIN_FOLDS, jackknife
from slant.models import Model
from slant.pairs import MIN_CLUSTERS, Pairs
from slant.stats import Estimate, estimate

MIN_PAIRS = 16  # with fewer, none are held out
UNTESTED_EDGES = 100
CONTROLS = 5
EDGES_CHECKED = 10


class Discovery:
    """`folds` covers every pair. The circuit comes from the training pairs alone."""

    def __init__(
        self, model: Model, pairs: Pairs, name: str, method: str, steps: int, target: float
    ) -> None:
        self.model, self.pairs, self.notes = model, pairs, []
        self.folds = fold_scores(model, pairs, method, steps=steps)
        testing = np.arange(FOLDS) % 3 == 2
        enough = len(pairs) >= MIN_PAIRS and len(set(pairs.clusters)) >= MIN_CLUSTERS
        self.held_out = enough and len(set(testing[pairs.folds])) == 2
        testing &= self.held_out
        train = Task(model, pairs[~testing[pairs.folds]])
        self.scores = self.folds.on(~testing).scores()
        about = (
            f"{model.cfg.model_name}; {self.scores.name} on {len(train.pairs):,} pairs of {name}"
        )
        if train.defined:
            self.circuit = train.search(self.scores, target, about)
        else:
            self.circuit = Circuit.top(
                train.graph, self.scores.values, UNTESTED_EDGES, f"{about}; untested"
            )
            self.notes.append(
                f"The clean and corrupted metrics barely differ ({train.gap}), so faithfulness is "
                f"undefined, and the circuit is merely the top {UNTESTED_EDGES} edges, pruned."
            )
        if train.defined and train.gap.value < 0:
            self.notes.append(
                "The correct answer does better after the corrupted prompt than after the clean "
                "one. Check that the columns are the right way round."
            )
        if not self.held_out:
            self.notes.append(
                f"It takes {MIN_PAIRS} pairs, in {MIN_CLUSTERS} clusters, to hold some out. These "
                "figures are in-sample, and flatter the circuit."
            )
        self.test = Task(model, pairs[testing[pairs.folds]]) if self.held_out else train
        if (clusters := len(set(self.test.pairs.clusters))) < stats.MIN_CLUSTERS:
            self.notes.append(
                f"The circuit is judged on too few clusters to resample ({clusters}), so its "
                "intervals take each row as independent, and are too narrow. Add other words."
            )
        if repeats := len(pairs) - len(set(pairs.rows)):
            self.notes.append(f"Rows that repeat an earlier one, and count again: {repeats:,}.")

    def report(self) -> dict[str, Any]:
        whole, test, areas = Task(self.model, self.pairs), self.test, self.test.areas(self.scores)
        values = self.folds.mean()
        top = np.argsort(-np.abs(values), kind="stable")[:EDGES_CHECKED]
        exact = edge_scores(
            self.model, self.pairs, "exact", edges=[self.folds.sites[i] for i in top]
        )
        return {
            "method": self.folds.name,
            **self._about(),
            "clean": estimate(whole.full, self.pairs.clusters),
            "corrupted": estimate(whole.empty, self.pairs.clusters),
            "completeness_error": self.folds.completeness_error,
            "n_judged": len(test.pairs),
            "faithfulness": test.faithfulness(self.circuit),
            "random_circuit": test.bootstrap.estimate(test.control(self.circuit, CONTROLS)),
            "cpr": areas["CPR"],
            "cmd": areas["CMD"],
            "halves_edge_jaccard": self._halves(self),
            "random_edge_jaccard": self._halves(None),
            "top_edges": [
                {"edge": repr(edge), "score": values[i], "exact": exact[edge]}
                for i, edge in zip(top, exact.sites, strict=True)
            ],
        }

    def against(self, other: "Discovery") -> dict[str, Any]:
        """The other task's circuit: what the two share, and how each does on the other task."""
        return other._about() | {
            "edge_jaccard": self.circuit.jaccard(other.circuit),
            "node_jaccard": self.circuit.jaccard(other.circuit, "nodes"),
            "halves_edge_jaccard": self._halves(other),
            "this_circuit_there": other.test.faithfulness(self.circuit),
            "that_circuit_here": self.test.faithfulness(other.circuit),
        }

    def _about(self) -> dict[str, Any]:
        return {
            "n": len(self.pairs),
            "skipped": {f"row {row}": why for row, why in self.pairs.skipped.items()},
            "notes": self.notes,
            "edges": len(self.circuit),
            "nodes": len(self.circuit.nodes),
            "evaluation": "held-out" if self.held_out else "in-sample",
        }

    def _halves(self, other: "Discovery | None") -> Estimate | None:
        if np.count_nonzero(self.folds.counts * (other or self).folds.counts) < MIN_FOLDS:
            return None
        theirs = other.folds if other else None
        replicates = overlap(self.test.graph, self.folds, theirs, len(self.circuit))
        return jackknife(replicates, len(self.pairs))
