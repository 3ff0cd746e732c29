"""Which items train a probe, choose the sites, and judge the result."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool

from slant.study.setting import Study
from slant.study.thesis.features import random_folds, target_folds


@dataclass(frozen=True, eq=False, repr=False)
class Protocol:
    """Masks over a study's items."""

    name: str
    train: Bool[np.ndarray, " item"]
    selection: Bool[np.ndarray, " item"]  # sites are ranked on these
    test: Bool[np.ndarray, " item"]  # the probe is judged on these
    evaluation: Bool[np.ndarray, " item"]  # the ablated model is judged on these

    def __repr__(self) -> str:
        return (
            f"{self.name}: train on {self.train.sum():,}, select on {self.selection.sum():,}, "
            f"test on {self.test.sum():,}, evaluate the model on {self.evaluation.sum():,}"
        )


def as_published(study: Study) -> Protocol:
    """A random 80/20 split. Sites are chosen on the test items, and the model judged on all."""
    test = random_folds(study) == 0
    return Protocol("as published", ~test, test, test, np.ones_like(test))


def held_out(study: Study) -> Protocol:
    """Half of the targets train, a quarter select and a quarter judge."""
    fold = target_folds(study, 4)
    return Protocol("held out", fold % 2 == 0, fold == 1, fold == 3, fold == 3)
