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
from slant.circuits.paths import Unrolled, batches, path_for
from slant.errors import SlantError
from slant.model.lens import evaluating
from slant.progress import progress
from slant.run.interface import Runner
from slant.storage.cache import Entry, digest
from slant.values.metrics import Metric
from slant.values.pairs import Pairs

TOKEN_BUDGET = 256
MAX_BYTES = 400 * 2**20  # of corrupted runs, kept for the next circuit


class Evaluator:
    """It holds only for as long as the model is in the state that `runner` found it in."""

    def __init__(self, runner: Runner, metric: Metric, pairs: Pairs) -> None:
        self.runner, self._graph = runner, Graph.of(runner.model.cfg)
        self._batches = list(batches(runner, metric, dict(enumerate(pairs.rows)), TOKEN_BUDGET))
        self._method = "circuit-metric" if metric.cacheable else None
        self._inputs = digest(metric.name, pairs.rows)
        self._kept: dict[int, Unrolled] = {}

    @cached_property
    def _ends(self) -> Float[np.ndarray, "2 pair"]:
        return self._measure("ends", lambda path: path.metrics())

    @property
    def full(self) -> Float[np.ndarray, " pair"]:
        return self._ends[0]

    @property
    def empty(self) -> Float[np.ndarray, " pair"]:
        return self._ends[1]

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
        return self._measure(torch.as_tensor(mask), lambda path: path.with_only(mask))

    def _measure(self, key: Any, read: Callable[[Any], Tensor]) -> np.ndarray:
        def compute() -> Entry:
            numbers = progress(range(len(self._batches)), "Evaluating a circuit")
            with evaluating(self.runner.model):
                found = torch.cat([read(self._path(number)).cpu() for number in numbers], dim=-1)
            order = np.argsort([member for asked in self._batches for member in asked.members])
            return {"metric": found[..., order]}

        entry = self.runner.cached(self._method, (self._inputs, key), compute)
        return entry["metric"].double().numpy()

    def _path(self, number: int) -> Any:
        path = self._kept.get(number) or path_for(self._batches[number])
        if isinstance(path, Unrolled):
            size = sum(x.nbytes for trace in path.corrupted.traces for x in trace)
            if (len(self._kept) + 1) * size <= MAX_BYTES:
                self._kept[number] = path
        return path
