"""LEVEE's conditions: which layers of a fine-tuned model are put into its base, and how."""

from collections.abc import Callable, Mapping
from typing import NamedTuple, TypeVar

from slant.edits import AddTaskVector
from slant.model.lens import Model
from slant.run.jobs import under_each
from slant.values.sites import thirds

T = TypeVar("T")


class Condition(NamedTuple):
    kind: str
    where: str | int = ""  # a third, or a layer
    draw: int = 0  # of noise

    def __repr__(self) -> str:
        return _NAMES.get(self.kind, self.kind).format(self.where)


BASE, ALL = Condition("base"), Condition("all layers")
BY_LAYER = ("layer alone", "cumulative")  # the kinds that have a condition for each layer
CONTROLS = ("sign-flipped", "noise")
_NAMES = {
    "third alone": "the {} alone",
    "all but": "all but the {}",
    "sign-flipped": "the {}, sign-flipped",
    "noise": "noise in the {}",
    "layer alone": "layer {} alone",
    "cumulative": "layers 0 to {}",
}


def by_third(tuned: str, depth: int, part: str = "both") -> dict[Condition, AddTaskVector]:
    """The base, all layers, and each third: alone, and left out."""
    edits = {BASE: AddTaskVector(tuned, [], part=part), ALL: AddTaskVector(tuned, "all", part=part)}
    for name, layers in thirds(depth).items():
        rest = [layer for layer in range(depth) if layer not in layers]
        edits[Condition("third alone", name)] = AddTaskVector(tuned, layers, part=part)
        edits[Condition("all but", name)] = AddTaskVector(tuned, rest, part=part)
    return edits


def controls(
    tuned: str, depth: int, part: str = "both", draws: int = 1, seed: int = 0
) -> dict[Condition, AddTaskVector]:
    """Each third sign-flipped, and as noise."""
    edits = {}
    for name, layers in thirds(depth).items():
        edits[Condition("sign-flipped", name)] = AddTaskVector(tuned, layers, -1, part=part)
        for draw in range(draws):
            noise = AddTaskVector(tuned, layers, part=part, noise=draws * seed + draw)
            edits[Condition("noise", name, draw)] = noise
    return edits


def by_layer(
    tuned: str, depth: int, part: str = "both", kind: str = "layer alone"
) -> dict[Condition, AddTaskVector]:
    """Each "layer alone" (the sufficiency sweep), or with all those below it ("cumulative")."""
    return {
        Condition(kind, top): AddTaskVector(
            tuned, range(0 if kind == "cumulative" else top, top + 1), part=part
        )
        for top in range(depth)
    }


def sweep(
    model: Model, edits: Mapping[Condition, AddTaskVector], measure: Callable[[Model], T]
) -> dict[Condition, T]:
    """Call `measure` on the model under each edit in turn.

    Edits that agree in their lower layers run one after another, so that the scorer can start each
    from the stream that the last one left.
    """
    depth = model.cfg.n_layers

    def place(condition: Condition) -> list[bool]:
        """A pass stores the stream where its first run of layers ends, so shorter runs go first."""
        layers = edits[condition].layers_in(depth)
        changed = [layer in layers for layer in range(depth)]
        return [changed[0], *(each == changed[0] for each in changed)]

    order = sorted(edits, key=place)
    results = under_each(model, [[edits[condition]] for condition in order], measure, "Conditions")
    return {condition: results[order.index(condition)] for condition in edits}
