"""Addresses of the connections in a model, named as the circuits literature names them."""

import functools
import re
import sys
from dataclasses import dataclass
from typing import Any, NamedTuple

from slant.errors import SlantError
from slant.values.sites import Head, Mlp, Site

LAST = sys.maxsize  # the depth of the logits, in a model of any size


class Node(NamedTuple):
    """The input, a head, an MLP or the logits. Where a head reads, `port` is "q", "k" or "v"."""

    depth: int  # the input is 0, layer L's heads are 2L + 1, and its MLP is 2L + 2
    head: int = 0
    port: str = ""

    @property
    def layer(self) -> int:
        return (self.depth - 1) // 2

    @property
    def is_head(self) -> bool:
        return self.depth % 2 == 1 and self.depth != LAST

    @property
    def site(self) -> Site:
        """The head or MLP, as edits name it."""
        return Head(self.layer, self.head) if self.is_head else Mlp(self.layer)

    def __repr__(self) -> str:
        if self.is_head:
            return f"a{self.layer}.h{self.head}" + (f"<{self.port}>" if self.port else "")
        return {0: "input", LAST: "logits"}.get(self.depth, f"m{self.layer}")


@functools.cache
def _node(label: str) -> Node:
    if match := re.fullmatch(r"[aL](\d+)(?:\.h|H)(\d+)(?:<([qkv])>)?", label):
        return Node(2 * int(match[1]) + 1, int(match[2]), match[3] or "")
    if match := re.fullmatch(r"m(\d+)|L(\d+)MLP", label):
        return Node(2 * int(match[1] or match[2]) + 2)
    if label in ("input", "logits"):
        return Node(0 if label == "input" else LAST)
    raise SlantError(f"{label!r} is not a node. Write input, m0, a4.h3, a4.h3<v> or logits.")


@dataclass(frozen=True, init=False, repr=False)
class Edge:
    """One node's output, as one later node reads it: `Edge("m0->a4.h3<v>")`.

    Under grouped-query attention, the number before `<k>` or `<v>` is a key/value head's.
    """

    source: Node
    destination: Node

    def __init__(self, label: str) -> None:
        start, _, end = str(label).partition("->")
        source, destination = _node(start.strip()), _node(end.strip())
        ported = not source.port and bool(destination.port) == destination.is_head
        if not ported or source.depth >= destination.depth:
            raise SlantError(
                f"{label!r} is not an edge. Lead from a node to a later one, and end at a head "
                "with <q>, <k> or <v>, as in m0->a4.h3<v>."
            )
        vars(self).update(source=source, destination=destination)

    @classmethod
    def between(cls, source: Node, destination: Node) -> "Edge":
        """From nodes that are known to be joined. A graph has too many edges to parse each."""
        edge = cls.__new__(cls)
        vars(edge).update(source=source, destination=destination)
        return edge

    def __repr__(self) -> str:
        return f"{self.source}->{self.destination}"

    @property
    def hook(self) -> str:
        """The TransformerLens hook that holds what the destination reads."""
        if (node := self.destination).depth == LAST:
            return "ln_final.hook_in"
        return f"blocks.{node.layer}." + (f"hook_{node.port}_input" if node.port else "hook_mlp_in")

    @property
    def index(self) -> tuple[int, ...]:
        """Where the destination lies in that hook's activation, after batch and position."""
        return (self.destination.head,) if self.destination.is_head else ()

    @property
    def order(self) -> tuple[Any, ...]:
        """The sort key that breaks every tie between edges: the order in which a graph has them."""
        end = self.destination
        return end.depth, "qkv".find(end.port), end.head, self.source
