"""A set of edges: how it is chosen by score, compared, stored and drawn."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
import plotly.graph_objects as go
from jaxtyping import Float

from slant import figures
from slant.circuits.graph import Graph, Mask
from slant.errors import SlantError, check_choice
from slant.storage.files import check_suffix
from slant.storage.outputs import write_outputs
from slant.values.edges import LAST, Edge, Node
from slant.values.shown import Drawn
from slant.values.sites import Site

FORMAT = 2  # a graph of format 1 is never parallel
EDGES_DRAWN = 1000


@dataclass(frozen=True, repr=False)
class Circuit(Drawn):
    """Edges with their scores, strongest first, in a model of the shape `graph`."""

    graph: Graph
    scores: Mapping[Edge, float]
    about: str = ""  # the model and data that it was found on

    @classmethod
    def top(
        cls, graph: Graph, values: Float[np.ndarray, " edge"], count: int, about: str = ""
    ) -> "Circuit":
        """The `count` edges of largest magnitude, less those that this leaves dangling."""
        ranked = np.argsort(-np.abs(values), kind="stable")[:count]
        chosen, mask = np.zeros(len(values), dtype=bool), np.zeros_like(graph.possible)
        chosen[ranked] = True
        mask[graph.possible] = chosen
        kept = ranked[graph.pruned(mask)[graph.possible][ranked]]
        return cls(graph, {graph.edges[i]: float(values[i]) for i in kept}, about)

    def rescored(self, values: Float[np.ndarray, " edge"]) -> "Circuit":
        """The same edges, with their scores and their order from `values`."""
        places = np.flatnonzero(self.mask()[self.graph.possible])
        ranked = places[np.argsort(-np.abs(values[places]), kind="stable")]
        return replace(self, scores={self.graph.edges[i]: float(values[i]) for i in ranked})

    def __len__(self) -> int:
        return len(self.scores)

    @property
    def edges(self) -> list[Edge]:
        return list(self.scores)

    @property
    def nodes(self) -> list[Site]:
        """The heads and MLPs in it. The input and the logits are in every circuit."""
        return [node.site for node in sorted({edge.source for edge in self.scores}) if node.depth]

    def mask(self) -> Mask:
        return self.graph.mask(self.scores)

    def jaccard(self, other: "Circuit", of: str = "edges") -> float:
        """The share of two circuits' "edges" or "nodes" that is in both; 1 if there are none."""
        check_choice("kind of overlap", of, ("edges", "nodes"))
        if self.graph != other.graph:
            raise SlantError(
                "These circuits are in models of different shapes. Compare two of one."
            )
        ours, theirs = (set(getattr(circuit, of)) for circuit in (self, other))
        return len(ours & theirs) / len(ours | theirs) if ours | theirs else 1.0

    def shuffled(self, seed: int) -> "Circuit":
        """A control: the same wiring and size, through heads drawn at random within each layer.

        Edges drawn uniformly would hardly ever join the input to the logits: too low a bar.
        """
        rng, graph = np.random.default_rng(seed), self.graph
        moved: dict[Node, Node] = {}
        for depth in range(1, 2 * graph.n_layers, 2):
            for old, new in enumerate(rng.permutation(graph.n_key_value_heads).tolist()):
                moved |= {Node(depth, old, port): Node(depth, new, port) for port in "kv"}
                for i, j in enumerate(rng.permutation(graph.group).tolist()):
                    ends = old * graph.group + i, new * graph.group + j
                    moved |= {Node(depth, ends[0], p): Node(depth, ends[1], p) for p in ("", "q")}
        scores = {
            Edge.between(*(moved.get(end, end) for end in (edge.source, edge.destination))): score
            for edge, score in self.scores.items()
        }
        return Circuit(graph, scores, f"{self.about}; heads shuffled")

    def to_pandas(self) -> pd.DataFrame:
        return pd.DataFrame({"edge": map(repr, self.scores), "score": self.scores.values()})

    def draw(self, title: str = "", *, narrow: bool = False) -> go.Figure:
        """A layered graph, from the input at the bottom to the logits at the top.

        A `narrow` one fits a phone.
        """
        nodes, top = {Node(LAST), *(e.source for e in self.scores)}, 2 * self.graph.n_layers + 1
        rows = [
            (
                repr(e),
                repr(e.source),
                repr(end),
                e.source.depth,
                min(end.depth, top),
                e.destination.port,
                score,
            )
            for e, score in list(self.scores.items())[:EDGES_DRAWN]
            for end in self.graph.readers(e.destination)
            if end in nodes
        ]
        ends = ["source", "destination", "source_depth", "destination_depth"]
        table = pd.DataFrame(rows, columns=["edge", *ends, "port", "score"])
        cut = f"the strongest {EDGES_DRAWN:,} edges are drawn" if len(self) > EDGES_DRAWN else ""
        key = "Circles are heads and squares MLPs; a wider edge is stronger"
        data = "; ".join(filter(None, [self.about, cut])) + f". {key}"
        return figures.wiring(table, title=title or repr(self), data=data, narrow=narrow)

    def to_json(self) -> str:
        stored = {"format": FORMAT, "about": self.about, "graph": asdict(self.graph)}
        stored["edges"] = {repr(edge): score for edge, score in self.scores.items()}
        return f"{json.dumps(stored, indent=1)}\n"

    def save(self, path: str | Path) -> None:
        """Write the circuit to a .json file, for `load_circuit`."""
        if (file := Path(path)).suffix:
            check_suffix(file, (".json",))
        write_outputs({file: self.to_json().encode()}, kind="circuit")

    def __repr__(self) -> str:
        return f"A circuit of {len(self):,} edges through {len(self.nodes)} heads and MLPs"

    def caption(self) -> str:
        return "; ".join(filter(None, [repr(self), self.about]))


def load_circuit(path: str | Path) -> Circuit:
    """Read a circuit that `Circuit.save` or `slant circuit` wrote."""
    try:
        stored = json.loads(Path(path).expanduser().read_bytes())
        if stored["format"] > FORMAT:
            raise SlantError(f"{path} was saved by a newer slant. Upgrade slant to open it.")
        scores = {Edge(label): float(score) for label, score in stored["edges"].items()}
        circuit = Circuit(Graph(**stored["graph"]), scores, stored["about"])
        circuit.mask()  # refuses an edge that is out of range
    except SlantError:
        raise
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise SlantError(
            f"{path} is not a saved circuit ({error}). Give a file written by a circuit's save()."
        ) from error
    return circuit
