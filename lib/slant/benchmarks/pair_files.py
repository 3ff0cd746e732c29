"""A user's pairs, from a file or a table."""

from collections.abc import Iterable, Mapping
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
    if isinstance(source, Mapping | Pairs) or not isinstance(source, Iterable):
        raise SlantError(f"Give a path, a table or a list of rows, not a {type(source).__name__}.")
    table = pd.DataFrame(source).rename(columns=lambda name: str(name).strip().casefold())
    table = table if "clean" in table else table.rename(columns=AS_PAIRS)
    table = table if table.index.is_unique else table.reset_index(drop=True)
    for column in COLUMNS:
        if column not in table or table.empty:
            raise SlantError(
                f"The table needs rows with a column {column!r}. Give {', '.join(COLUMNS)}."
            )
        for label, cell in table[column].items():
            several = column in COLUMNS[2:] and isinstance(cell, list | tuple | np.ndarray)
            texts = cell if several else [cell]
            if not len(texts) or not all(isinstance(text, str) and text.strip() for text in texts):
                raise SlantError(f"Row {label} has {cell!r} under {column!r}. Give it text.")
    return Pairs.from_table(model, _clustered(table), skip_unusable=skip_unusable)


def read_pairs(path: Path) -> pd.DataFrame:
    """A pairs file's text, indexed by row number."""
    return _clustered(pd.DataFrame.from_dict(read_table(path, [COLUMNS], ["cluster"]), "index"))


def _clustered(table: pd.DataFrame) -> pd.DataFrame:
    """Where there is a cluster column, a row with nothing in it is a cluster of its own."""
    if "cluster" not in table:
        return table
    names = table["cluster"].astype("string").fillna("").str.casefold()
    return table.assign(cluster=names.where(names != "", table["clean"] + "/" + table["corrupted"]))
