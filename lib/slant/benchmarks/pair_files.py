"""A user's pairs, from a file or a table."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from slant.benchmarks.gknow import AS_PAIRS
from slant.benchmarks.tables import read_table
from slant.errors import SlantError
from slant.models import Model, check_model
from slant.pairs import COLUMNS, Pairs


def load_pairs(model: Model, source: Any, *, skip_unusable: bool = False) -> Pairs:
    """Pairs from a CSV or TSV file, a DataFrame, a `datasets.Dataset` or a list of dictionaries.

    The columns are clean, corrupted, correct and incorrect, or GKnow's. Rows that cannot be used
    are named in an error or, with `skip_unusable`, in a warning.
    """
    check_model(model)
    if isinstance(source, str | Path):
        return Pairs.from_table(model, read_pairs(Path(source)), str(source), skip_unusable)
    table = pd.DataFrame(source)
    table = table if "clean" in table else table.rename(columns=AS_PAIRS)
    table = table if table.index.is_unique else table.reset_index(drop=True)
    for column in COLUMNS:
        if column not in table or table.empty:
            raise SlantError(f"The table has nothing under {column!r}. Give {', '.join(COLUMNS)}.")
        for label, cell in table[column].items():
            several = column in COLUMNS[2:] and isinstance(cell, list | tuple | np.ndarray)
            texts = cell if several else [cell]
            if not len(texts) or not all(isinstance(text, str) and text.strip() for text in texts):
                raise SlantError(f"Row {label} has {cell!r} under {column!r}. Give it text.")
    return Pairs.from_table(model, table, skip_unusable=skip_unusable)


def read_pairs(path: Path) -> pd.DataFrame:
    """A pairs file's text, indexed by row number."""
    table = pd.DataFrame.from_dict(read_table(path, [COLUMNS], ["cluster"]), orient="index")
    if "cluster" in table:  # a row with none is a cluster of its own
        alone = "row " + table.index.astype(str)
        table["cluster"] = table["cluster"].str.casefold().where(table["cluster"] != "", alone)
    return table
