"""How much of a behaviour a circuit keeps, and the search for a small one that keeps enough."""

import math
from typing import Any

import numpy as np
from jaxtyping import Float
from scipy.stats import ttest_1samp

from slant.circuits.attribution import edge_scores
from slant.circuits.circuit import Circuit
from slant.circuits.evaluation import Evaluator
from slant.circuits.graph import Graph
from slant.circuits.paths import edge_runner
from slant.errors import SlantError
from slant.model.lens import Model
from slant.model.pairing import check_pairs
from slant.model.state import hashes_once
from slant.storage.files import shareable_name
from slant.values.edges import Edge
from slant.values.folds import FoldScores
from slant.values.intervals import MANY
from slant.values.metrics import as_metric
from slant.values.scores import Scores, as_scores
from slant.values.stats import Bootstrap, Draws, Estimate

TARGET = 0.8
ROUNDING = 1e-4  # of a metric's size; a smaller gap is none
SHARES = (0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1.0)  # MIB's sizes of circuit


class Task:
    """A model and some pairs. Each call measures the model as it then is, edits included."""

    def __init__(self, model: Model, pairs: Any, metric: Any = "logit-difference") -> None:
        check_pairs(model, pairs)
        self._model, self._metric, self.graph = model, as_metric(metric), Graph.of(model.cfg)
        self.pairs, self.bootstrap = pairs, Bootstrap(pairs.clusters)
        self._last: Evaluator | None = None

    @property
    def full(self) -> Float[np.ndarray, " pair"]:
        """The metric on each clean prompt."""
        return self._now().full

    @property
    def empty(self) -> Float[np.ndarray, " pair"]:
        """The metric on each corrupted prompt."""
        return self._now().empty

    @property
    def gap(self) -> Estimate:
        """What there is to explain: the clean metric minus the corrupted one."""
        return self._gap(self._now())

    @property
    def defined(self) -> bool:
        """Whether the gap is far enough from zero to divide by."""
        return self._defined(self._now())

    def metric(self, circuit: Circuit) -> Float[np.ndarray, " pair"]:
        """The metric on each pair, with every edge outside `circuit` patched."""
        return self._now().metric(circuit)

    def faithfulness(self, circuit: Circuit) -> Estimate:
        return self.bootstrap.estimate(self._draws(self._now(), circuit))

    def control(self, circuit: Circuit, count: int, seed: int = 0) -> Draws:
        """The mean faithfulness of `count` circuits with the same wiring through random heads."""
        now = self._now()
        repeats = [self._draws(now, circuit.shuffled(seed + i)) for i in range(count)]
        return self.bootstrap.over_repeats(repeats)

    def search(self, scores: Any = None, target: float = TARGET, about: str = "") -> Circuit:
        """The top n edges, by EAP-IG unless `scores` are given. Doubling and bisection find n.

        Faithfulness is not monotone in n, so a smaller circuit may reach the target too.
        """
        check_target(target)
        if not self._defined(now := self._now()):
            raise SlantError(f"{alike(self._gap(now))} edge_scores still scores their edges.")
        if scores is None:
            scores = edge_scores(self._model, self.pairs, metric=self._metric)
        values = self._values(scores)

        def enough(count: int) -> bool:
            return bool(self._draws(now, Circuit.top(self.graph, values, count))[0] >= target)

        low, high = 0, 1
        while high < len(values) and not enough(high):
            low, high = high, min(2 * high, len(values))
        while high - low > 1:
            middle = (low + high) // 2
            low, high = (low, middle) if enough(middle) else (middle, high)
        return Circuit.top(self.graph, values, high, about)

    def curve(self, scores: Scores[Edge]) -> dict[float, Draws]:
        """The faithfulness of the top edges, for each of `SHARES` of the graph."""
        now, values = self._now(), self._values(scores)
        return {
            share: self._draws(now, Circuit.top(self.graph, values, math.ceil(share * len(values))))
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

    def _values(self, given: Any) -> Float[np.ndarray, " edge"]:
        scores = as_scores(given)
        if len(scores.sites) != len(self.graph.edges):
            raise SlantError(
                f"These are not scores of all this model's edges: there are {len(scores.sites):,}, "
                f"for {len(self.graph.edges):,}. Score each that edge_scores lists, if only with 0."
            )
        if not isinstance(scores, FoldScores) and np.mean(scores.values < 0) > 0.9:
            raise SlantError(
                "Nearly all of these scores are negative, and edges are taken by magnitude, so the "
                "weakest would come first. Give sizes, such as exp(score), and not logarithms."
            )
        return scores.values[scores.places(self.graph.edges)]

    def _now(self) -> Evaluator:
        """This hashes the weights, so each public method calls it once."""
        runner = edge_runner(self._model, self.pairs)
        key = runner.state.key if self._metric.cacheable else None
        if not (key and self._last and self._last.runner.state.key == key):
            self._last = Evaluator(runner, self._metric, self.pairs)
        return self._last

    def _gap(self, now: Evaluator) -> Estimate:
        return self.bootstrap.estimate(self.bootstrap.mean(now.full - now.empty))

    def _defined(self, now: Evaluator) -> bool:
        gap, gaps = self._gap(now), now.full - now.empty
        if not abs(gap.value) > max(self._metric.least_gap, ROUNDING * np.abs(now.full).mean()):
            return False
        if gap.low * gap.high > 0 or (gaps * gap.value > 0).all():
            return True
        # Few clusters say little of other prompts, but the model may clearly tell these apart.
        few = len(set(self.pairs.clusters)) < MANY
        return few and bool(ttest_1samp(gaps, 0).pvalue < 0.05)

    def _draws(self, now: Evaluator, circuit: Circuit) -> Draws:
        """Faithfulness on each resample, for paired comparisons. NaN where it is undefined."""
        gap = self.bootstrap.mean(now.full - now.empty) if self._defined(now) else np.nan
        return self.bootstrap.mean(now.metric(circuit) - now.empty) / gap


def alike(gap: Estimate, which: str = "") -> str:
    """Why some pairs, whose faithfulness is undefined, have no circuit."""
    return (
        f"The clean and corrupted prompts{which} score alike: their metrics differ by "
        f"{gap.value:z.3f} on average, which is not clearly more than nothing. So faithfulness is "
        "undefined, and there is no circuit. Use pairs that this model tells apart, each the same "
        "way round."
    )


def check_target(target: float) -> None:
    if not 0 < target <= 1:
        raise SlantError(f"The target is {target}. Give a faithfulness above 0, up to 1.")


@hashes_once
def faithfulness(
    model: Model, pairs: Any, circuit: Circuit, *, metric: Any = "logit-difference"
) -> Estimate:
    """(circuit − empty) / (full − empty), with edges outside the circuit patched.

    It is undefined (NaN) where the clean and corrupted prompts' metrics barely differ.
    """
    return Task(model, pairs, metric).faithfulness(circuit)


@hashes_once
def find_circuit(
    model: Model,
    pairs: Any,
    scores: Any = None,
    *,
    metric: Any = "logit-difference",
    target: float = TARGET,
) -> Circuit:
    """A small circuit whose faithfulness on `pairs` reaches `target`. Judge it on other pairs.

    Edges are taken by the magnitude of their `scores`: EAP-IG's, or any that `Scores` reads. Pairs
    whose clean and corrupted prompts score alike have no circuit, and are refused.
    """
    task = Task(model, pairs, metric)
    return task.search(scores, target, f"{shareable_name(model.cfg.model_name)}; {pairs}")
