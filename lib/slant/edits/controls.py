"""A random control for several edits that are applied together."""

from collections.abc import Callable, Sequence
from typing import Any

from torch import Tensor

from slant.edits.ablations import Ablate
from slant.edits.base import Edit
from slant.values.sites import Site


def random_control(
    edits: Sequence[Edit], cfg: Any, seed: int, values: Callable[[list[Site]], Tensor]
) -> list[Edit]:
    """A random edit like each of `edits`. None shares a site with those, or with another."""
    drawn: list[Edit] = []
    for own_seed, edit in enumerate(edits, seed):
        if isinstance(edit, Ablate):
            taken = [site for x in (*edits, *drawn) if isinstance(x, Ablate) for site in x.sites]
            drawn.append(edit.random_like(cfg, own_seed, values, taken))
        else:
            drawn.append(edit.random_like(cfg, own_seed, values))
    return drawn
