"""A user's pairs, from a file or a table."""

import os
from pathlib import Path
from typing import Any

import pandas as pd

from slant.benchmarks.gknow import AS_PAIRS
from slant.benchmarks.grids import name_of
from slant.benchmarks.tables import read_table
from slant.errors import SlantError
from slant.models import Model, check_model
from slant.pairs import COLUMNS, Pairs


def load_pairs(model: Model, source: Any, *, skip_unusable: bool = False) -> Pairs:
    """Pairs from a file, a DataFrame, a `datasets.Dataset` or a list of dictionaries.

    The columns are clean, corrupted, correct and incorrect, or GKnow's. Rows that cannot be used
    are named in an error or, with `skip_unusable`, in a warning.
    """
    check_model(model)
    table = read_pairs(source)
    return Pairs.from_table(model, table, table.attrs["name"], skip_unusable)


def read_pairs(source: Any) -> pd.DataFrame:
    """The pairs' text, indexed by row. A row with nothing under "cluster" is one of its own."""
    source = Path(source) if isinstance(source, str | os.PathLike) else source
    layouts, lists = [COLUMNS, tuple(AS_PAIRS)], [*COLUMNS[2:], *list(AS_PAIRS)[2:]]
    rows = read_table(source, layouts, ["cluster"], nested=lists)
    table = pd.DataFrame(list(rows.values()), list(rows)).rename(columns=AS_PAIRS)
    for column in COLUMNS[2:]:
        for label, cell in table[column].items():
            if isinstance(cell, dict) or not all(isinstance(word, str) for word in cell):
                raise SlantError(f"Row {label} has {cell!r} under {column!r}. Give it words.")
    if "cluster" in table:
        names = table["cluster"].str.casefold()
        table["cluster"] = names.where(names != "", table["clean"] + "/" + table["corrupted"])
    table.attrs["name"] = name_of(source)
    return table
