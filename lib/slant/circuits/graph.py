"""The graph of all edges in a model of some shape."""

import functools
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from jaxtyping import Bool

from slant.errors import SlantError
from slant.values.edges import LAST, Edge, Node

Mask: TypeAlias = Bool[np.ndarray, "destination source"]


@dataclass(frozen=True)
class Graph:
    """Sources and destinations are numbered in the order that the model computes them."""

    n_layers: int
    n_heads: int
    n_key_value_heads: int
    parallel: bool = False  # whether an MLP runs beside its layer's heads, and cannot read them

    @staticmethod
    def of(cfg: Any) -> "Graph":
        sizes = cfg.n_layers, cfg.n_heads, cfg.n_key_value_heads or cfg.n_heads
        return _shared(*sizes, bool(cfg.parallel_attn_mlp))

    @property
    def group(self) -> int:
        """How many heads share one key/value head."""
        return self.n_heads // self.n_key_value_heads

    @functools.cached_property
    def sources(self) -> dict[Node, int]:
        nodes = [Node(0)]
        for depth in range(1, 2 * self.n_layers, 2):
            nodes += [*(Node(depth, head) for head in range(self.n_heads)), Node(depth + 1)]
        return {node: number for number, node in enumerate(nodes)}

    @functools.cached_property
    def destinations(self) -> dict[Node, int]:
        counts = {"q": self.n_heads, "k": self.n_key_value_heads, "v": self.n_key_value_heads}
        nodes = []
        for depth in range(1, 2 * self.n_layers, 2):
            nodes += [Node(depth, head, port) for port in counts for head in range(counts[port])]
            nodes.append(Node(depth + 1))
        return {node: number for number, node in enumerate([*nodes, Node(LAST)])}

    @functools.cached_property
    def possible(self) -> Mask:
        """Every edge. Indexing a matrix with this lists its values in the order of `edges`."""
        ends, starts = ([node.depth for node in side] for side in (self.destinations, self.sources))
        if self.parallel:  # then an MLP reads at the depth of its layer's heads
            ends = [depth - (depth % 2 == 0) for depth in ends]
        return np.greater.outer(ends, starts)

    @functools.cached_property
    def edges(self) -> list[Edge]:
        ends, starts = list(self.destinations), list(self.sources)
        return [Edge.between(starts[j], ends[i]) for i, j in np.argwhere(self.possible).tolist()]

    def readers(self, destination: Node) -> list[Node]:
        """The nodes that take their input here: one, or the heads that share a key or value."""
        if destination.port in ("k", "v"):
            first = destination.head * self.group
            return [Node(destination.depth, head) for head in range(first, first + self.group)]
        return [destination._replace(port="")]

    def place(self, edge: Edge) -> tuple[int, int]:
        """An edge's row and column in a mask."""
        if edge.source not in self.sources or edge.destination not in self.destinations:
            raise SlantError(
                f"{edge} is out of range. This model has {self.n_layers} layers, {self.n_heads} "
                f"heads and {self.n_key_value_heads} key/value heads, each counted from 0."
            )
        place = self.destinations[edge.destination], self.sources[edge.source]
        if not self.possible[place]:
            raise SlantError(
                f"There is no edge {edge}: this model runs each MLP beside its layer's heads. "
                "Choose a later MLP."
            )
        return place

    def mask(self, edges: Iterable[Edge]) -> Mask:
        mask = np.zeros_like(self.possible)
        for edge in edges:
            mask[self.place(edge)] = True
        return mask

    def pruned(self, mask: Mask) -> Mask:
        """Only the edges on a path from the input to the logits. The rest have no effect."""
        while True:
            fed, read = mask.any(axis=1) @ self._feeds, self._feeds @ mask.any(axis=0)
            fed[0] = read[-1] = True  # the input, and the logits
            if np.array_equal(mask, kept := mask & read[:, None] & fed):
                return mask
            mask = kept

    @functools.cached_property
    def _feeds(self) -> Mask:
        """Which sources compute from each destination."""
        feeds = np.zeros_like(self.possible)
        for destination, row in list(self.destinations.items())[:-1]:
            feeds[row, [self.sources[node] for node in self.readers(destination)]] = True
        return feeds


_shared = functools.lru_cache(maxsize=4)(Graph)  # listing a large model's edges takes seconds
