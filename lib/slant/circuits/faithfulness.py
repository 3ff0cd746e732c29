"""How much of a behaviour a circuit keeps, and the search for a small one that keeps enough."""

import math
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from slant.cache import Entry, cached, digest
from slant.circuits.attribution import edge_scores
from slant.circuits.circuit import Circuit
from slant.circuits.graph import Graph
from slant.circuits.patching import with_only
from slant.circuits.runs import Runs
from slant.edges import Edge
from slant.errors import SlantError
from slant.models import Model
from slant.pairs import check_pairs
from slant.progress import progress
from slant.scores import Scores
from slant.stats import Bootstrap, Draws, Estimate
from slant.unrolled.network import Network

TARGET = 0.8
MIN_GAP = 0.01  # logits
SHARES = (0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1.0)  # MIB's sizes of circuit
TOKEN_BUDGET = 256
MAX_BYTES = 400 * 2**20  # of corrupted runs, kept for the next circuit


class Task:
    """A model and some pairs, on which circuits are evaluated. Make it anew after an edit."""

    def __init__(self, model: Model, pairs: Any) -> None:
        self._network, self.graph = Network(model), Graph.of(model.cfg)
        check_pairs(model, pairs)
        self.pairs, self.bootstrap = pairs, Bootstrap(pairs.clusters)
        self._batches = self._network.batches([row.span for row in pairs.rows], TOKEN_BUDGET)
        self._key = digest(self._network.key, pairs.rows)
        self._kept: dict[int, Runs] = {}

    @cached_property
    def full(self) -> Float[np.ndarray, " pair"]:
        """The metric on each clean prompt."""
        return self._measure(
            "full", lambda r: r.metric(r.network.run(r.clean_input, r.frame)[0])[0]
        )

    @cached_property
    def empty(self) -> Float[np.ndarray, " pair"]:
        """The metric on each corrupted prompt."""
        return self._measure("empty", lambda runs: runs.metric(runs.corrupted.final)[0])

    @cached_property
    def gap(self) -> Estimate:
        """What there is to explain: the clean metric minus the corrupted one."""
        return self.bootstrap.estimate(self.bootstrap.mean(self.full - self.empty))

    @property
    def defined(self) -> bool:
        """Whether the gap is far enough from zero to divide by."""
        return abs(self.gap.value) >= MIN_GAP and self.gap.low * self.gap.high > 0

    def metric(self, circuit: Any) -> Float[np.ndarray, " pair"]:
        """The metric on each pair, with every edge outside `circuit` patched."""
        if not isinstance(circuit, Circuit):
            raise SlantError(
                f"A {type(circuit).__name__} is no circuit. Use find_circuit or load_circuit."
            )
        if circuit.graph != self.graph:
            raise SlantError(
                f"The circuit is of a {circuit.graph} and this model is a {self.graph}. "
                "Evaluate it on the model that it was found in."
            )
        mask = circuit.mask()
        return self._measure(torch.as_tensor(mask), lambda runs: with_only(runs, self.graph, mask))

    def draws(self, circuit: Circuit) -> Draws:
        """Faithfulness on each resample, for paired comparisons. NaN where it is undefined."""
        gap = self.bootstrap.mean(self.full - self.empty)
        return self.bootstrap.mean(self.metric(circuit) - self.empty) / (
            gap if self.defined else np.nan
        )

    def faithfulness(self, circuit: Circuit) -> Estimate:
        return self.bootstrap.estimate(self.draws(circuit))

    def control(self, circuit: Circuit, count: int, seed: int = 0) -> Draws:
        """The mean faithfulness of `count` circuits with the same wiring through random heads."""
        repeats = [self.draws(circuit.shuffled(seed + i)) for i in range(count)]
        return self.bootstrap.over_repeats(repeats)

    def search(self, scores: Scores[Edge], target: float = TARGET, about: str = "") -> Circuit:
        """The top n edges, with n found by doubling and then bisection.

        Faithfulness is not monotone in n, so a smaller circuit may reach the target too.
        """
        check_target(target)
        if not self.defined:
            raise SlantError(
                f"The clean and corrupted prompts' metrics differ by only {self.gap}, so "
                "faithfulness is undefined. Use pairs that this model tells apart."
            )
        values = self._values(scores)

        def enough(count: int) -> bool:
            return bool(self.draws(Circuit.top(self.graph, values, count))[0] >= target)

        low, high = 0, 1
        while high < len(values) and not enough(high):
            low, high = high, min(2 * high, len(values))
        while high - low > 1:
            middle = (low + high) // 2
            low, high = (low, middle) if enough(middle) else (middle, high)
        return Circuit.top(self.graph, values, high, about)

    def curve(self, scores: Scores[Edge]) -> dict[float, Draws]:
        """The faithfulness of the top edges, for each of `SHARES` of the graph."""
        values = self._values(scores)
        return {
            share: self.draws(Circuit.top(self.graph, values, math.ceil(share * len(values))))
            for share in SHARES
        }

    def areas(self, scores: Scores[Edge]) -> dict[str, Estimate]:
        """MIB's areas under `curve` (CPR, higher is better) and between it and 1 (CMD, lower)."""
        curve = np.stack(list(self.curve(scores).values()))
        heights = {"CPR": curve, "CMD": np.abs(1 - curve)}
        return {
            name: self.bootstrap.estimate(np.diff(SHARES) @ (height[1:] + height[:-1]) / 2)
            for name, height in heights.items()
        }

    def _values(self, scores: Scores[Edge]) -> Float[np.ndarray, " edge"]:
        if getattr(scores, "sites", None) != self.graph.edges:
            raise SlantError("These are not scores of all this model's edges. Use edge_scores.")
        return scores.values

    def _measure(self, key: Any, read: Callable[[Runs], Tensor]) -> Float[np.ndarray, " pair"]:
        def compute() -> Entry:
            found = torch.empty(len(self.pairs))
            for number, batch in enumerate(progress(self._batches, "Evaluating a circuit")):
                found[batch.members] = read(self._runs(number)).cpu()
            return {"metric": found}

        return cached("circuit-metric-1", (self._key, key), compute)["metric"].double().numpy()

    def _runs(self, number: int) -> Runs:
        if number in self._kept:
            return self._kept[number]
        runs = Runs(self._network, self.pairs.rows, self._batches[number])
        size = sum(x.nbytes for trace in runs.corrupted.traces for x in trace)
        if (len(self._kept) + 1) * size <= MAX_BYTES:
            self._kept[number] = runs
        return runs


def check_target(target: float) -> None:
    if not 0 < target <= 1:
        raise SlantError(f"The target is {target}. Give a faithfulness above 0, up to 1.")


def faithfulness(model: Model, pairs: Any, circuit: Circuit) -> Estimate:
    """(circuit − empty) / (full − empty), with edges outside the circuit patched.

    It is undefined (NaN) where the clean and corrupted prompts' metrics barely differ.
    """
    return Task(model, pairs).faithfulness(circuit)


def find_circuit(
    model: Model, pairs: Any, scores: Scores[Edge] | None = None, *, target: float = TARGET
) -> Circuit:
    """A small circuit whose faithfulness on `pairs` reaches `target`. Judge it on other pairs.

    Edges are taken by the magnitude of their `scores`, which are EAP-IG's by default.
    """
    task = Task(model, pairs)
    scores = edge_scores(model, pairs) if scores is None else scores
    return task.search(scores, target, f"{model.cfg.model_name}; {pairs}")
