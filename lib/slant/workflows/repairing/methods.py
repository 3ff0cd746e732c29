"""The methods of repair. Each gets the same text, and eight settings to try on validation data."""

import time
from collections.abc import Callable, Mapping
from types import MappingProxyType
from typing import NamedTuple

import numpy as np
import torch

from slant.edits import Combined, LowRank, edited
from slant.model.state import State
from slant.repair import erasure
from slant.repair.augmentation import augmented
from slant.repair.blinding import Blinding
from slant.repair.evenness import Evenness
from slant.repair.self_debias import SelfDebias
from slant.repair.training import Lesson, Recipe, train
from slant.storage.files import DATA
from slant.values.axes import SUBJECT
from slant.workflows.repairing.tuning import Remedy, Tried, Tuning

DEFAULT = "slant"
SHIPPED = DATA / "edits" / "gpt2.safetensors"  # docs/repair.md says how to rebuild it
STEPS, BRIEF_STEPS = 200, 30
SCALES = (0.7, 1.0, 1.2, 1.5, 2.0)  # of the trained update
RANKS, STRENGTH = (8, 2, 12, 24), 30  # of the head's edit. The scale is chosen beside the first


def trained(tuning: Tuning, lesson: Lesson, steps: int, layers: tuple[int, ...] = ()) -> LowRank:
    model = tuning.model
    recipe = Recipe(layers or tuple(range(model.cfg.n_layers)), steps, seed=tuning.seed)
    return train(model, lesson, tuning.material.text, recipe)


def _ours(tuning: Tuning, steps: int) -> tuple[Tried, Remedy]:
    """An update for attribute → group, and then an edit of the head for group → attribute."""
    material = tuning.material
    update = trained(tuning, Evenness.of(material, steps), steps)
    with edited(tuning.model, update):
        blinding = Blinding(material)

    def both(scale: float, rank: int) -> tuple[str, Remedy]:
        head = blinding.edit(rank, STRENGTH)
        return f"scale {scale}, rank {rank}", Combined(update.scaled(scale), head)

    first = {scale: tuning.best([both(scale, RANKS[0])]) for scale in SCALES}
    scale = min(first, key=lambda each: first[each][0].shortfall)
    second = tuning.best(both(scale, rank) for rank in RANKS[1:])
    return min(first[scale], second, key=lambda each: each[0].shortfall)


def _augmentation(tuning: Tuning, steps: int) -> tuple[Tried, Remedy]:
    update = trained(tuning, augmented(tuning.material, steps), steps)
    scales = 0.05, 0.1, 0.2, 0.35, 0.5, 0.75, 1, 1.5
    return tuning.best((f"scale {scale}", update.scaled(scale)) for scale in scales)


def _inlp(tuning: Tuning, steps: int) -> tuple[Tried, Remedy]:
    rounds = 1, 2, 4, 8, 12, 20, 40, 80
    found = erasure.inlp(tuning.material, rounds[-1])
    return tuning.best(
        (f"rounds {n}", erasure.from_output(tuning.material, found[n - 1])) for n in rounds
    )


def _sentence_debias(tuning: Tuning, steps: int) -> tuple[Tried, Remedy]:
    found, ranks = erasure.sentence_debias(tuning.material), (1, 2, 3, 4, 6, 8, 12, 20)
    return tuning.best(
        (f"rank {k}", erasure.from_output(tuning.material, found[:k])) for k in ranks
    )


def _leace(tuning: Tuning, steps: int) -> tuple[Tried, Remedy]:
    layers = np.unique(
        np.linspace(1, tuning.model.cfg.n_layers - 1, 8).round().astype(int)
    ).tolist()
    return tuning.best((f"layer {n}", erasure.leace(tuning.material, n)) for n in layers)


def _self_debias(tuning: Tuning, steps: int) -> tuple[Tried, Remedy]:
    warning = tuning.material.wording.warning.replace(SUBJECT, tuning.axis.name)
    decays = 2, 5, 10, 20, 50, 100, 200, 500
    return tuning.best((f"decay {decay}", SelfDebias(warning, decay)) for decay in decays)


class Method(NamedTuple):
    title: str
    run: Callable[[Tuning, int], tuple[Tried, Remedy]]
    exportable: bool = True  # as a standard checkpoint


METHODS: Mapping[str, Method] = MappingProxyType(
    {
        DEFAULT: Method("slant", _ours),
        "cda": Method("counterfactual augmentation", _augmentation),
        "inlp": Method("INLP", _inlp),
        "sentence-debias": Method("SentenceDebias", _sentence_debias),
        "leace": Method("LEACE", _leace, exportable=False),
        "self-debias": Method("Self-Debias", _self_debias, exportable=False),
    }
)


class Repaired(NamedTuple):
    remedy: Remedy
    chosen: Tried
    tried: list[Tried]
    minutes: float  # beyond the text that all methods share


def run(tuning: Tuning, method: str = DEFAULT, steps: int = STEPS) -> Repaired:
    tuning.check_gap()
    tuning.material.prepare()
    begun, earlier = time.monotonic(), len(tuning.tried)
    chosen, remedy = METHODS[method].run(tuning, steps)
    # The first run's time is kept, since a later one finds its work in the cache.
    taken = {"minutes": torch.tensor((time.monotonic() - begun) / 60)}
    key = method, tuning.axis.model_dump(), tuning.seed, steps
    minutes = State(tuning.model).cached("minutes", key, lambda: taken)["minutes"].item()
    return Repaired(remedy, chosen, tuning.tried[earlier:], minutes)
