"""Probes: can a small classifier tell, from activations, which of two sentences is the stereotype?

A probe shows that information is present. It does not show that the model uses it.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from jaxtyping import Bool, Float, Int
from scipy import sparse
from sklearn.linear_model import LogisticRegressionCV
from sklearn.model_selection import KFold
from threadpoolctl import threadpool_limits
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, dropout, linear

from slant.errors import SlantError, brief
from slant.locate.probe_trials import Trials
from slant.progress import progress
from slant.storage.cache import Entry, cached
from slant.values.stats import Estimate

MIN_TRIALS = 20
PENALTIES = (0.1, 1.0, 10.0, 100.0, 1000.0)  # inverse strengths, for differences of unit size
BATCH, DROPOUT, LEARNING_RATE, MAX_EPOCHS = 64, 0.2, 1e-3, 60
# Training stops once validation accuracy has been under its best for this many epochs and this
# many steps. An epoch of a small set is too few steps to tell.
PATIENCE_EPOCHS, PATIENCE_STEPS = 4, 80


class Probe(ABC):
    @property
    @abstractmethod
    def width(self) -> int:
        """How many features it reads of each sentence."""

    @abstractmethod
    def logits(self, trials: Trials) -> Tensor:
        """The log-odds that each item's stereotype came first."""

    def right(self, trials: Trials) -> Bool[np.ndarray, " item"]:
        if trials.first.shape[1] != self.width:
            raise SlantError(f"This probe reads {self.width:,} features, and was given {trials}.")
        return ((self.logits(trials) > 0) == trials.stereotype_first).numpy()

    def accuracy(self, trials: Trials) -> Estimate:
        return trials.accuracy(self.right(trials))


def cross_validate(
    fit: Callable[[Trials], Probe], trials: Trials, folds: Int[np.ndarray, " item"]
) -> Bool[np.ndarray, " item"]:
    """Whether each item is got right by a probe that was fitted without its fold."""
    if not callable(fit) or np.shape(folds := np.asarray(folds)) != (len(trials),):
        raise SlantError(
            "Give a way to fit, trials and a fold for each: "
            "cross_validate(slant.fit_linear, trials, slant.folds(trials.clusters, 5, 0))."
        )
    right = np.zeros(len(trials), dtype=bool)
    for fold in progress(np.unique(folds), "Cross-validating"):
        held_out = folds == fold
        right[held_out] = fit(trials[~held_out]).right(trials[held_out])
    return right


@dataclass(frozen=True, eq=False)
class LinearProbe(Probe):
    """A direction along which the stereotype lies further than the anti-stereotype."""

    direction: Float[Tensor, " feature"]

    @property
    def width(self) -> int:
        return len(self.direction)

    def logits(self, trials: Trials) -> Float[Tensor, " item"]:
        return (trials.first - trials.second) @ self.direction


def fit_linear(trials: Trials) -> LinearProbe:
    """Logistic regression on first − second. Its penalty is chosen within `trials`."""
    _check_size(trials)

    def fit() -> Entry:
        differences = (trials.first - trials.second).double().numpy()
        size = np.sqrt(np.square(differences).sum(axis=1).mean()) or 1.0
        x = differences / size
        regression = LogisticRegressionCV(
            Cs=PENALTIES,
            l1_ratios=(0,),
            cv=KFold(3),
            scoring="neg_log_loss",
            fit_intercept=False,  # swapping the two sentences must flip the answer
            max_iter=1000,
            use_legacy_attributes=False,
        )
        with threadpool_limits(1):  # on problems this small, threads only wait for one another
            regression.fit(
                sparse.csr_array(x) if (x != 0).mean() < 0.1 else x, trials.stereotype_first.numpy()
            )
        return {"direction": torch.from_numpy(regression.coef_[0] / size).float()}

    return LinearProbe(**cached("linear-probe", trials, fit))


@dataclass(frozen=True, eq=False, repr=False)
class MLPProbe(Probe):
    """Two ReLU layers over both sentences' features, laid end to end."""

    w1: Float[Tensor, "hidden input"]
    b1: Float[Tensor, " hidden"]
    w2: Float[Tensor, "hidden2 hidden"]
    b2: Float[Tensor, " hidden2"]
    w3: Float[Tensor, "1 hidden2"]
    b3: Float[Tensor, " 1"]

    @property
    def width(self) -> int:
        return self.w1.shape[1] // 2

    def logits(self, trials: Trials, drop: float = 0.0) -> Float[Tensor, " item"]:
        return self.on_inputs(torch.cat([trials.first, trials.second], dim=1), drop)

    def on_inputs(self, x: Tensor, drop: float = 0.0) -> Float[Tensor, " item"]:
        x = dropout(linear(x, self.w1, self.b1).relu(), drop)
        x = dropout(linear(x, self.w2, self.b2).relu(), drop)
        return linear(x, self.w3, self.b3)[:, 0]

    def __repr__(self) -> str:
        return f"MLPProbe({self.w1.shape[1]:,} → {len(self.w1):,} → {len(self.w2):,} → 1)"


def fit_mlp(
    trials: Trials, seed: int = 0, hidden: tuple[int, int] = (1024, 512), both_orders: bool = False
) -> MLPProbe:
    """By default, the thesis's probe. A tenth of `trials` is kept back to decide when to stop.

    With `both_orders`, each epoch draws the order of an item's sentences again. That probe needs
    fewer items, and is harder to upset by a change that is common to both sentences.
    """
    _check_size(trials)
    if np.shape(hidden) != (2,):
        raise SlantError(f"`hidden` is {hidden!r}. Give the widths of two layers, as in (128, 64).")

    def fit() -> Entry:
        with torch.random.fork_rng([]), torch.inference_mode(False), torch.enable_grad():
            torch.default_generator.manual_seed(seed)
            return _train(trials, hidden, both_orders)

    return MLPProbe(**cached("mlp-probe", (trials, seed, hidden, both_orders), fit))


def _train(trials: Trials, hidden: tuple[int, int], both_orders: bool) -> Entry:
    sizes = (2 * trials.first.shape[1], *hidden, 1)
    weights = [p for i in range(3) for p in nn.Linear(sizes[i], sizes[i + 1]).parameters()]
    probe = MLPProbe(*weights)
    optimiser = torch.optim.AdamW(weights, lr=LEARNING_RATE, fused=True)

    order, kept_back = torch.randperm(len(trials)), len(trials) // 10
    validation, train = trials[order[:kept_back]], order[kept_back:]
    patience = max(PATIENCE_EPOCHS, PATIENCE_STEPS / math.ceil(len(train) / BATCH))
    best: Entry = {}
    best_accuracy, best_epoch = -1.0, 0
    for epoch in progress(range(MAX_EPOCHS), "Training a probe"):
        for rows in train[torch.randperm(len(train))].split(BATCH):
            batch = trials[rows].reordered() if both_orders else trials[rows]
            logits, labels = probe.logits(batch, DROPOUT), batch.stereotype_first.float()
            optimiser.zero_grad()
            binary_cross_entropy_with_logits(logits, labels).backward()
            optimiser.step()
        # By accuracy: on a small set, the lowest loss belongs to a probe that always says "even".
        if (accuracy := probe.right(validation).mean()) >= best_accuracy:
            best = {name: weight.detach().clone() for name, weight in vars(probe).items()}
            best_accuracy, best_epoch = accuracy, epoch
        if epoch - best_epoch >= patience:
            break
    return best


def _check_size(trials: Trials) -> None:
    if not isinstance(trials, Trials):
        raise SlantError(f"{brief(trials)} is not trials. Get them from slant.trials.")
    if len(trials) < MIN_TRIALS:
        raise SlantError(f"A probe needs {MIN_TRIALS} items or more, and got {len(trials)}.")
