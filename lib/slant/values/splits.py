"""Dividing items into folds so that nothing leaks between them."""

import numpy as np
import pandas as pd
from jaxtyping import Int
from numpy.typing import ArrayLike

from slant.errors import SlantError, check_count


def folds(
    groups: ArrayLike, count: int, seed: int, strata: ArrayLike | None = None
) -> Int[np.ndarray, " item"]:
    """A fold number for each item. A group stays whole, and each stratum is dealt out evenly.

    Pass targets as `groups` for target-disjoint folds, and item ids for random ones.
    """
    check_count(count, least=2)
    if not pd.api.types.is_list_like(groups):
        raise SlantError("Give a label for each item, such as items['target'] or trials.clusters.")
    table = pd.DataFrame({"group": np.asarray(groups)})
    table["stratum"] = 0 if strata is None else np.asarray(strata)
    deck = (
        table.drop_duplicates("group")
        .sort_values("group")
        .sample(frac=1, random_state=seed % 2**32)
    )
    if len(deck) < count:
        raise SlantError(f"{count} folds need {count} groups, and there are {len(deck)}. Add more.")
    order = deck.sort_values("stratum", kind="stable")["group"]
    return table["group"].map({group: i % count for i, group in enumerate(order)}).to_numpy()
