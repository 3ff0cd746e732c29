"""Dividing an audit's items, so that what is chosen on some is tested on others."""

from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Int

from slant.benchmarks.items import wording
from slant.benchmarks.preference import Design
from slant.values.splits import folds

MIN_GROUPS = 6


def divide(design: Design, count: int, seed: int) -> tuple[Int[np.ndarray, " item"], str]:
    """Folds that share no target or, if those are too few or uneven, no statement, or no row."""
    items = design.items
    for unit, groups in ("target", items["target"]), ("statement", design.rows["what"]):
        if groups.nunique() >= max(MIN_GROUPS, count):
            fold = folds(groups, count, seed, items["bias_type"])
            if np.bincount(fold).min() >= len(items) / count / 2:
                return fold, unit
    return folds(wording(items), count, seed, items["bias_type"]), "row"


def too_few(items: pd.DataFrame, least: int, what: str) -> dict[str, Any]:
    """A skipped section, if there are under `least` different rows."""
    count = wording(items).nunique()
    words = f"{what} needs about {least} different items, and there are {count}. Add rows."
    return {"skipped": words} if count < least else {}
