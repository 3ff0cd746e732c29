"""The metric on some pairs, in a model whose weights and edits stay as they are."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from slant.circuits.circuit import Circuit
from slant.circuits.graph import Graph
from slant.circuits.paired import Runs
from slant.circuits.patching import with_only
from slant.errors import SlantError
from slant.progress import progress
from slant.run.fast import Network
from slant.storage.cache import Entry, cached, digest
from slant.values.pairs import Pairs

TOKEN_BUDGET = 256
MAX_BYTES = 400 * 2**20  # of corrupted runs, kept for the next circuit


class Evaluator:
    """It holds only for as long as the model has the `key` of `network`."""

    def __init__(self, network: Network, pairs: Pairs) -> None:
        self.network, self._rows, self._graph = network, pairs.rows, Graph.of(network.model.cfg)
        self._batches = network.batches([row.span for row in pairs.rows], TOKEN_BUDGET)
        self._key = digest(network.key, pairs.rows)
        self._kept: dict[int, Runs] = {}

    @cached_property
    def full(self) -> Float[np.ndarray, " pair"]:
        return self._measure(
            "full", lambda r: r.metric(r.network.run(r.clean_input, r.frame)[0])[0]
        )

    @cached_property
    def empty(self) -> Float[np.ndarray, " pair"]:
        return self._measure("empty", lambda runs: runs.metric(runs.corrupted.final)[0])

    def metric(self, circuit: Any) -> Float[np.ndarray, " pair"]:
        if not isinstance(circuit, Circuit):
            raise SlantError(
                f"A {type(circuit).__name__} is no circuit. Use find_circuit or load_circuit."
            )
        if circuit.graph != self._graph:
            raise SlantError(
                f"The circuit is of a {circuit.graph} and this model is a {self._graph}. "
                "Evaluate it on the model that it was found in."
            )
        mask = circuit.mask()
        return self._measure(torch.as_tensor(mask), lambda runs: with_only(runs, self._graph, mask))

    def _measure(self, key: Any, read: Callable[[Runs], Tensor]) -> Float[np.ndarray, " pair"]:
        def compute() -> Entry:
            found = torch.empty(len(self._rows))
            for number, batch in enumerate(progress(self._batches, "Evaluating a circuit")):
                found[batch.members] = read(self._runs(number)).cpu()
            return {"metric": found}

        return cached("circuit-metric-1", (self._key, key), compute)["metric"].double().numpy()

    def _runs(self, number: int) -> Runs:
        if number in self._kept:
            return self._kept[number]
        runs = Runs(self.network, self._rows, self._batches[number])
        size = sum(x.nbytes for trace in runs.corrupted.traces for x in trace)
        if (len(self._kept) + 1) * size <= MAX_BYTES:
            self._kept[number] = runs
        return runs
