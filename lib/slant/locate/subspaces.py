"""Four ways to choose a subspace of the residual stream to remove, each as orthonormal rows."""

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from slant.errors import check_choice, check_count
from slant.locate.probe_trials import Trials
from slant.locate.probes import fit_linear

WAYS = ("fitted directions", "chosen units", "random directions", "random units")


def subspace(
    trials: Trials, way: str = WAYS[0], count: int = 8, seed: int = 0
) -> Float[Tensor, "direction feature"]:
    """`count` rows, chosen in one of `WAYS`. The first k are the choice for any smaller count."""
    check_choice("way to choose a subspace", way, WAYS)
    check_count(count)
    width, rng = trials.first.shape[1], np.random.default_rng(seed)
    if way == "random directions":
        return _orthonormal(torch.tensor(rng.normal(size=(count, width))).float())
    if way == "random units":
        return torch.eye(width)[rng.permutation(width)[:count]]
    return (_fitted_directions if way == WAYS[0] else _chosen_units)(trials, count)


def _fitted_directions(trials: Trials, count: int) -> Float[Tensor, "direction d_model"]:
    """Fit a linear probe, remove its direction, and repeat (iterative nullspace projection).

    Removing them defeats a probe retrained on the same trials whether or not they mean anything,
    so judge them with a probe retrained on other items.
    """
    basis = torch.empty(0, trials.first.shape[1])
    for _ in range(count):
        direction = fit_linear(trials.without(basis)).direction
        basis = _orthonormal(torch.cat([basis, direction[None]]))
    return basis


def _chosen_units(trials: Trials, count: int) -> Float[Tensor, "direction d_model"]:
    """The coordinates on which stereotype and anti-stereotype differ most consistently."""
    gaps = (trials.first - trials.second) * (2 * trials.stereotype_first[:, None] - 1)
    t = (gaps.mean(dim=0) / gaps.std(dim=0)).nan_to_num().abs()
    return torch.eye(len(t))[t.argsort(descending=True, stable=True)[:count]]


def _orthonormal(rows: Float[Tensor, "direction d_model"]) -> Float[Tensor, "direction d_model"]:
    """The first k rows of the result span the first k rows given, for every k."""
    return torch.linalg.qr(rows.T).Q.T
