"""Running a model with some edges carrying what they would in the corrupted run."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from slant.circuits.first_order import ROWS
from slant.circuits.graph import Graph, Mask
from slant.circuits.paired import Runs
from slant.progress import progress
from slant.run.blocks import Stream
from slant.values.edges import LAST, Edge, Node


def with_only(runs: Runs, graph: Graph, mask: Mask) -> Float[Tensor, " pair"]:
    """The metric when every edge outside `mask` is patched.

    A node reads the corrupted stream, plus the change in each source that it is joined to. Nodes
    outside the circuit do not change, so they are not run: a small circuit costs little.
    """
    used = np.asarray(mask.any(axis=0))
    slots = np.cumsum(used) - 1  # only the sources that are read are kept
    joined = torch.as_tensor(mask[:, used]).to(runs.clean_input)
    changes = joined.new_empty(joined.shape[1], *runs.clean_input.shape[1:])

    def read(rows: Sequence[int], stream: Tensor, before: int) -> Tensor:
        count = int(used[:before].sum())
        moved = torch.addmm(stream.flatten(), joined[rows, :count], changes[:count].flatten(1))
        return moved.view(len(rows), *stream.shape[1:])

    if used[0]:
        changes[:1] = runs.clean_input - runs.corrupted_input
    for layer, base in zip(runs.runner.layers, runs.corrupted.traces, strict=True):
        depth = 2 * layer.number + 1
        first_head, mlp = graph.sources[Node(depth)], graph.sources[Node(depth + 1)]
        first_port, mlp_in = (graph.destinations[n] for n in (Node(depth, 0, "q"), Node(depth + 1)))
        if len(heads := np.flatnonzero(used[first_head:mlp])):
            ports, fed = base.ports.clone(), np.flatnonzero(mask[first_port:mlp_in].any(axis=1))
            streams = read((first_port + fed).tolist(), base.stream, first_head)
            for port, stream in zip(fed.tolist(), streams, strict=True):
                ports[0, :, port] = layer.port(port, stream)
            moved = layer.moved(layer.attend(ports, runs.frame), base.heads)
            changes[slots[first_head + heads]] = moved[heads]
        if used[mlp]:
            written = layer.mlp(read([mlp_in], base.mlp_in, mlp), runs.frame)
            changes[slots[mlp]] = (written - base.mlp_out)[0]
    return runs.metric(read([-1], runs.corrupted.final, len(used)))[0]


def each_alone(runs: Runs, graph: Graph, edges: Sequence[Edge]) -> Float[Tensor, "pair edge"]:
    """How much the clean metric falls when each one of `edges`, and no other, is patched."""
    differences = runs.differences.to(runs.clean_input)
    by_destination = defaultdict(list)
    for column, edge in enumerate(edges):
        by_destination[edge.destination].append((column, graph.place(edge)[1]))
    clean = runs.metric(runs.clean.final)
    found = clean.new_empty(len(edges), clean.shape[1])
    for node, members in progress(by_destination.items(), "Patching edges"):
        for group in torch.tensor(members).split(max(1, ROWS // differences.shape[1])):
            columns, sources = group.T
            found[columns] = clean - runs.metric(_without(runs, graph, node, differences[sources]))
    return found.T


def _without(runs: Runs, graph: Graph, node: Node, taken: Stream) -> Stream:
    """The final stream of the clean run, when `node` reads its input less `taken`."""
    if node.depth == LAST:
        return runs.clean.final - taken
    layer, clean = runs.runner.layers[node.layer], runs.clean.traces[node.layer]
    heads = clean.heads
    if node.is_head:
        port = graph.destinations[node] - graph.destinations[Node(node.depth, 0, "q")]
        ports = clean.ports.repeat(len(taken), 1, 1, 1)
        ports[:, :, port] = layer.port(port, clean.stream - taken)
        heads = layer.attend(ports, runs.frame)
    middle = clean.stream + layer.attended(heads, runs.frame)
    mlp_in = (clean.stream if layer.parallel else middle) - (0 if node.is_head else taken)
    stream = middle + layer.mlp(mlp_in, runs.frame)
    return runs.runner.through(stream, runs.frame, start=node.layer + 1)
