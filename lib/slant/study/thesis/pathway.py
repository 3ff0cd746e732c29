"""Notebook 04: is a stereotype a few directions of the residual stream, or a few units?

A subspace is chosen on the training targets. A new probe is then fitted without it on the
selection targets, and both that probe and the edited model are judged on the test targets.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from jaxtyping import Bool
from torch import Tensor

from slant.edits import Project
from slant.locate import subspaces
from slant.locate.probes import Trials, correct, fit_linear
from slant.study.setting import Study
from slant.study.thesis.protocols import held_out

SIZE = 8  # directions or units removed from one layer
WAYS = ("fitted directions", "chosen units", "random directions", "random units")


@dataclass(frozen=True, eq=False, repr=False)
class Removal:
    """The four subspaces of one layer's stream, and what is left without each."""

    study: Study
    layer: int
    trials: Trials  # the mean stream as it enters `layer`

    @cached_property
    def bases(self) -> dict[str, Tensor]:
        train = self.trials[held_out(self.study).train]
        width, seed = train.first.shape[1], 1000 * self.study.seed + self.layer
        found = (
            subspaces.fitted_directions(train, SIZE),
            subspaces.chosen_units(train, SIZE),
            subspaces.random_directions(width, SIZE, seed),
            subspaces.random_units(width, SIZE, seed),
        )
        return dict(zip(WAYS, found, strict=True))

    def right(self, way: str = WAYS[0], size: int = SIZE) -> Bool[np.ndarray, " item"]:
        """Whether a probe, retrained without the first `size` rows, gets each test item right."""
        protocol = held_out(self.study)
        left = subspaces.without(self.trials, self.bases[way][:size]) if size else self.trials
        return correct(fit_linear(left[protocol.selection]), left[protocol.test])

    def edit(self, way: str) -> Project:
        """The same removal in the model. Tokens move to the training mean, not to the origin."""
        train = self.trials[held_out(self.study).train]
        return Project(
            self.layer, self.bases[way], torch.cat([train.first, train.second]).mean(dim=0)
        )
