"""The whole circuit study of one set of pairs: score, search on a part, and judge on the rest."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from slant.circuits.attribution import edge_scores
from slant.circuits.circuit import Circuit
from slant.circuits.faithfulness import Task, alike
from slant.circuits.overlap import overlap
from slant.model.lens import Model
from slant.storage.files import shareable_name
from slant.values.folds import FOLDS, MIN_FOLDS, jackknife
from slant.values.pairs import MIN_CLUSTERS, Pair, Pairs
from slant.values.stats import Estimate, estimate

MIN_PAIRS = 16  # with fewer, none are held out
HELD_OUT = (0, 2, 5)  # folds; even `MIN_CLUSTERS` fill these, and an interval takes three
CONTROLS = 5
EDGES_CHECKED = 10


class Discovery:
    """The circuit's edges are chosen on the training pairs alone. Their scores cover every pair.

    Where faithfulness is undefined, `circuit` is None and `no_circuit` says why.
    """

    def __init__(
        self, model: Model, pairs: Pairs, name: str, method: str, steps: int, target: float
    ) -> None:
        self.model, self.pairs = model, (pairs := _repeats_together(pairs))
        self.folds = edge_scores(model, pairs, method, steps=steps)
        testing = np.isin(np.arange(FOLDS), HELD_OUT)
        enough = len(set(pairs.rows)) >= MIN_PAIRS and len(set(pairs.clusters)) >= MIN_CLUSTERS
        self.held_out = enough and len(set(testing[pairs.folds])) == 2
        testing &= self.held_out
        self.whole = train = self.test = Task(model, pairs)
        tasks = {"": self.whole}
        if self.held_out:
            train, self.test = (Task(model, pairs[on[pairs.folds]]) for on in (~testing, testing))
            tasks |= {" of the training pairs": train, " of the held-out pairs": self.test}
        self.scores = self.folds.on(~testing)
        reasons = (alike(task.gap, which) for which, task in tasks.items() if not task.defined)
        self.no_circuit = next(reasons, None)
        self.circuit: Circuit | None = None
        if not self.no_circuit:
            about = (
                f"{shareable_name(model.cfg.model_name)}; {self.scores.name} on {len(pairs):,} "
                f"pairs of {shareable_name(name)}, with edges chosen on {len(train.pairs):,}"
            )
            self.circuit = train.search(self.scores, target, about).rescored(self.folds.mean())

    def report(self) -> dict[str, Any]:
        values, clusters = self.folds.mean(), self.pairs.clusters
        top = np.argsort(-np.abs(values), kind="stable")[:EDGES_CHECKED]
        exact = edge_scores(
            self.model, self.pairs, "exact", edges=[self.folds.sites[i] for i in top]
        )
        return {
            "method": self.folds.name,
            **self._about(),
            "clean": estimate(self.whole.full, clusters),
            "corrupted": estimate(self.whole.empty, clusters),
            "completeness_error": None if self.no_circuit else self.folds.completeness_error,
            "n_judged": len(self.test.pairs),
            **self._tests(),
            "halves_edge_jaccard": self._halves(self),
            "random_edge_jaccard": self._halves(None),
            "top_edges": [
                {"edge": repr(edge), "score": values[i], "exact": exact[edge]}
                for i, edge in zip(top, exact.sites, strict=True)
            ],
        }

    def against(self, other: "Discovery") -> dict[str, Any]:
        """The other task's circuit: what the two share, and how each does on the other task."""
        ours, theirs = self.circuit, other.circuit
        return other._about() | {
            "edge_jaccard": ours.jaccard(theirs) if ours and theirs else None,
            "node_jaccard": ours.jaccard(theirs, "nodes") if ours and theirs else None,
            "halves_edge_jaccard": self._halves(other) if theirs else None,
            "this_circuit_there": other._faithfulness(ours),
            "that_circuit_here": self._faithfulness(theirs),
        }

    def _about(self) -> dict[str, Any]:
        return {
            "n": len(self.pairs),
            "skipped": {f"row {row}": why for row, why in self.pairs.skipped.items()},
            "notes": self._notes(),
            "no_circuit": self.no_circuit,
            "edges": len(self.circuit) if self.circuit else 0,
            "nodes": len(self.circuit.nodes) if self.circuit else 0,
            "evaluation": "held-out" if self.held_out else "in-sample",
        }

    def _notes(self) -> list[str]:
        notes = [self.no_circuit] if self.no_circuit else []
        if self.circuit and self.whole.gap.value < 0:
            notes.append(
                "The correct answer does better after the corrupted prompt than after the clean "
                "one. Check that the columns are the right way round."
            )
        if self.circuit and not self.held_out:
            notes.append(
                f"It takes {MIN_PAIRS} different pairs, in {MIN_CLUSTERS} clusters, to hold some "
                "out. So the circuit's figures describe the pairs that it was found on, and no "
                "others."
            )
        if self.circuit and not _has_heads(self.circuit):
            notes.append("The circuit has no heads, so there is no control through random ones.")
        if repeats := len(self.pairs) - len(set(self.pairs.rows)):
            notes.append(f"Rows that repeat an earlier one, and add to its weight: {repeats:,}.")
        return notes

    def _tests(self) -> dict[str, Estimate]:
        test, names = self.test, ("faithfulness", "random_circuit", "cpr", "cmd")
        found = dict.fromkeys(names, self._undefined())
        if not self.circuit:
            return found
        found["faithfulness"] = test.faithfulness(self.circuit)
        if _has_heads(self.circuit):  # or the control would be the circuit itself
            found["random_circuit"] = test.bootstrap.estimate(test.control(self.circuit, CONTROLS))
        found |= {name.lower(): area for name, area in test.areas(self.scores).items()}
        if self.held_out:
            return found
        # The search stops once these very pairs reach the target, so no interval would cover.
        return {n: Estimate.without_interval(e.value, e.n, "in-sample") for n, e in found.items()}

    def _faithfulness(self, circuit: Circuit | None) -> Estimate:
        return self.test.faithfulness(circuit) if circuit and self.circuit else self._undefined()

    def _undefined(self) -> Estimate:
        return Estimate.without_interval(math.nan, len(self.test.pairs), "there is no circuit")

    def _halves(self, other: "Discovery | None") -> Estimate | None:
        shared = np.count_nonzero(self.folds.counts * (other or self).folds.counts)
        if not self.circuit or shared < MIN_FOLDS:
            return None
        theirs = other.folds if other else None
        replicates = overlap(self.test.graph, self.folds, theirs, len(self.circuit))
        return jackknife(replicates, len(self.pairs))


def _has_heads(circuit: Circuit) -> bool:
    return any(edge.source.is_head for edge in circuit.edges)


def _repeats_together(pairs: Pairs) -> Pairs:
    """Each row joins its first copy's cluster, or one copy could test what another had trained."""
    seen: dict[Pair, int] = {}
    first = [seen.setdefault(row, place) for place, row in enumerate(pairs.rows)]
    table = pairs.table.assign(cluster=pairs.table["cluster"].to_numpy()[first])
    return replace(pairs, table=table, folds=pairs.folds[first])
