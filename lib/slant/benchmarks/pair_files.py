"""A user's pairs, from a file or a table."""

import os
import re
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from slant.benchmarks.gknow import AS_PAIRS
from slant.benchmarks.spellings import misspelt
from slant.errors import SlantError
from slant.model.lens import Model, check_model
from slant.model.pairing import as_pairs
from slant.model.state import hashes_once
from slant.storage.cleaning import Note, cleaned, matched
from slant.storage.tables import read_table
from slant.values.pairs import COLUMNS, Pairs

_YES, _NO = ("yes", "y", "true", "1", "x"), ("no", "n", "false", "0", "")


@hashes_once
def load_pairs(model: Model, source: Any, *, skip_unusable: bool = False) -> Pairs:
    """Pairs from a file, a DataFrame, a `datasets.Dataset` or a list of dictionaries.

    The columns are clean, corrupted, correct and incorrect, or GKnow's. Rows that cannot be used
    are named in an error or, with `skip_unusable`, in a warning.
    """
    check_model(model)
    return to_pairs(model, read_pairs(source), skip_unusable)


def to_pairs(
    model: Model, table: pd.DataFrame, skip_unusable: bool = False, aligned: bool = True
) -> Pairs:
    """The table of `read_pairs`, in a model's tokens and with its answers put to that model."""
    doubts = partial(misspelt, model)
    return as_pairs(model, table, table.attrs["name"], skip_unusable, doubts, aligned)


def read_pairs(source: Any) -> pd.DataFrame:
    """The pairs' text, indexed by row. A row with nothing under "cluster" is one of its own."""
    source = Path(source) if isinstance(source, str | os.PathLike) else source
    layouts, lists = [COLUMNS, tuple(AS_PAIRS)], [*COLUMNS[2:], *list(AS_PAIRS)[2:]]
    rows, notes = read_table(
        source,
        layouts,
        ["cluster", "verbatim"],
        nested=lists,
        unstripped=[*COLUMNS, *AS_PAIRS],
        prose=["clean"],
        own=True,
    )
    tidied = [
        _tidied(row, f"Row {label} of {notes.where}", notes.at(label))
        for label, row in rows.items()
    ]
    table = pd.DataFrame(tidied, list(rows))
    if "verbatim" in table:
        table["verbatim"] = table["verbatim"].isin([True])
    if "cluster" in table:
        names = table["cluster"].fillna("").str.casefold()
        table["cluster"] = names.where(names != "", table["clean"] + "/" + table["corrupted"])
    table.attrs = {"name": notes.where, "notes": notes.report()}
    return table


def _tidied(given: Mapping[str, Any], where: str, note: Note) -> dict[str, Any]:
    row = {AS_PAIRS.get(name, name): cell for name, cell in given.items()}
    if "verbatim" in row:
        if row["verbatim"].casefold() not in (*_YES, *_NO):
            raise SlantError(f"{where} has {row['verbatim']!r} under 'verbatim'. Write yes or no.")
        row["verbatim"] = row["verbatim"].casefold() in _YES
    for column in COLUMNS[2:]:
        cell = row[column]
        if isinstance(cell, Mapping) or not all(isinstance(word, str) for word in cell):
            raise SlantError(f"{where} has {cell!r} under {column!r}. Give it words.")
        if isinstance(cell, list):
            row[column] = [cleaned(word, note) for word in cell]
        elif not row.get("verbatim"):
            row[column] = cell.strip()
    row["clean"], row["corrupted"] = matched(_same_ends(row["clean"], row["corrupted"], note), note)
    return row


def _same_ends(clean: str, corrupted: str, note: Note) -> list[str]:
    """White space that both prompts open or end with is meant. What only one has is stray."""
    prompts = [clean, corrupted]
    leads = {prompt.removesuffix(prompt.lstrip()) for prompt in prompts}
    tails = {prompt.removeprefix(prompt.rstrip()) for prompt in prompts}
    if len(leads) > 1:
        prompts = [prompt.lstrip() for prompt in prompts]
    if len(tails) > 1 or re.fullmatch(" {2,}", min(tails)):
        prompts = [prompt.rstrip() for prompt in prompts]
    if prompts != [clean, corrupted]:
        note("Stray white space at the start or end of a prompt was removed")
    return prompts
