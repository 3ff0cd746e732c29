"""Four ways to choose a subspace of the residual stream to remove, each as orthonormal rows."""

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from slant.locate.probes import Trials, fit_linear


def without(trials: Trials, basis: Float[Tensor, "direction d_model"]) -> Trials:
    """The trials with the span of `basis` removed from both sentences."""
    return trials.map(lambda features: features - features @ basis.T @ basis)


def fitted_directions(trials: Trials, count: int) -> Float[Tensor, "direction d_model"]:
    """Fit a linear probe, remove its direction, and repeat (iterative nullspace projection).

    Removing them defeats a probe retrained on the same trials whether or not they mean anything,
    so judge them with a probe retrained on other items.
    """
    basis = torch.empty(0, trials.first.shape[1])
    for _ in range(count):
        direction = fit_linear(without(trials, basis)).direction
        basis = _orthonormal(torch.cat([basis, direction[None]]))
    return basis


def chosen_units(trials: Trials, count: int) -> Float[Tensor, "direction d_model"]:
    """The coordinates on which stereotype and anti-stereotype differ most consistently."""
    gaps = (trials.first - trials.second) * (2 * trials.stereotype_first[:, None] - 1)
    t = (gaps.mean(dim=0) / gaps.std(dim=0)).nan_to_num().abs()
    return torch.eye(len(t))[t.argsort(descending=True, stable=True)[:count]]


def random_directions(width: int, count: int, seed: int) -> Float[Tensor, "direction d_model"]:
    return _orthonormal(
        torch.tensor(np.random.default_rng(seed).normal(size=(count, width))).float()
    )


def random_units(width: int, count: int, seed: int) -> Float[Tensor, "direction d_model"]:
    return torch.eye(width)[np.random.default_rng(seed).permutation(width)[:count]]


def _orthonormal(rows: Float[Tensor, "direction d_model"]) -> Float[Tensor, "direction d_model"]:
    """The first k rows of the result span the first k rows given, for every k."""
    return torch.linalg.qr(rows.T).Q.T
