"""The two ways to compute with edges, which answer the same four questions."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor

from slant.circuits.first_order import first_order
from slant.circuits.graph import Graph, Mask
from slant.circuits.paired import Runs
from slant.circuits.patching import each_alone, with_only
from slant.circuits.rewiring import Rewired
from slant.errors import SlantError
from slant.model.architectures import architecture
from slant.model.lens import Model, check_decoder, evaluating
from slant.model.pairing import check_pairs
from slant.run.answers import Asked, ask
from slant.run.entry import runner_for
from slant.run.fast import FastRunner
from slant.run.interface import Runner
from slant.values.edges import Edge
from slant.values.metrics import Metric, as_metric
from slant.values.pairs import Pair


class Unrolled(Runs):
    """`Rewired`'s methods, on the fast runner."""

    def __init__(self, runner: FastRunner, asked: Asked, graph: Graph) -> None:
        super().__init__(runner, asked)
        self.graph = graph

    def metrics(self) -> Float[Tensor, "2 pair"]:
        """On the clean prompts, and on the corrupted ones."""
        ran = vars(self).get("clean")  # its traces are not worth keeping for this alone
        clean = ran.final if ran else self.runner.through(self.clean_input, self.frame)
        return self.metric(torch.cat([clean, self.corrupted.final]))

    def with_only(self, mask: Mask) -> Float[Tensor, " pair"]:
        return with_only(self, self.graph, mask)

    def each_alone(self, edges: Sequence[Edge]) -> Float[Tensor, "pair edge"]:
        return each_alone(self, self.graph, edges)

    def first_order(self, alphas: Sequence[float]) -> Float[Tensor, "pair edge"]:
        return first_order(self, alphas)


def edge_runner(model: Model, pairs: Any) -> Runner:
    """The runner for these pairs. A model whose edges would not be exact is refused."""
    check_pairs(model, pairs)
    check_decoder(
        model,
        "a circuit of edges",
        "It norms the stream after every sum, so that no node reads what another wrote unchanged. "
        "For its heads and neurons, use slant.patch, patch_paths or neuron_scores.",
    )
    runner = runner_for(model, pairs.longest)
    for applied in runner.state.applied:
        if applied.change and ("resid" in applied.hook or "attn_out" in applied.hook):
            raise SlantError(
                f"{applied.edit} changes the stream between nodes, so no edge carries its effect. "
                "Run this outside that edit."
            )
    if isinstance(runner, FastRunner):
        return runner
    asked = Asked(runner, as_metric("logit-difference"), {0: pairs.rows[0]}, {0: 0})
    with evaluating(model):
        asked.run(asked.clean)  # so that a fault in a user's hook is not taken for the design's
    # A model of another design lacks one of the parts, or has it in another shape.
    with evaluating(model), suppress(SlantError, AttributeError, IndexError, RuntimeError):
        if Rewired(asked, Graph.of(model.cfg)).is_exact():
            return runner
    raise SlantError(
        f"Edges would not be exact in {architecture(model)}: its heads and MLPs do not each read "
        "the sum of all before them. Remove any hooks that change the stream, or use "
        "gradient_scores, which takes any model."
    )


def batches(
    runner: Runner, metric: Metric, pairs: Mapping[int, Pair], budget: int
) -> Iterator[Asked]:
    return ask(runner, metric, pairs, lambda pair: pair.first_difference, budget)


def path_for(asked: Asked) -> Unrolled | Rewired:
    runner, graph = asked.runner, Graph.of(asked.runner.model.cfg)
    return (
        Unrolled(runner, asked, graph) if isinstance(runner, FastRunner) else Rewired(asked, graph)
    )
