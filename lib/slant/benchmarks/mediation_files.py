"""Examples for causal mediation: two strings that differ in a word, and two ways to go on."""

import os
import re
from pathlib import Path
from typing import Any

import pandas as pd

from slant.benchmarks.sources import locate
from slant.storage.grids import read_json
from slant.storage.tables import MAX_ROWS, read_table

COLUMNS = ("base", "alternate", "candidate1", "candidate2")
NAMES = {
    "vig": "Vig et al.'s 87 WinoBias examples",
    "builtin-mediation": "the built-in examples (model-written)",
}
# The published file puts a space between tokens, and so breaks these words.
_BROKEN = (
    "uphold s",
    "side burn s",
    "tresp assing",
    "nose y",
    "appreci ates",
    "trust ful",
    "sp anked",
)


def load_examples(source: Any) -> pd.DataFrame:
    """From one of `NAMES`, a file or a table."""
    name = NAMES.get(source, "") if isinstance(source, str) else ""
    source = locate(source) if isinstance(source, str | os.PathLike) else source
    source = _published(source) if name == NAMES["vig"] else source
    rows, notes = read_table(source, [COLUMNS], ["cluster"], prose=COLUMNS, own=True)
    table = pd.DataFrame(list(rows.values()), list(rows))
    table.attrs = {"name": name or str(notes.where), "notes": notes.report()}
    return table


def _published(path: Path) -> pd.DataFrame:
    (whole,) = read_json(path, MAX_ROWS).values()
    keys = "base_string1", "base_string2", *COLUMNS[2:]
    table = pd.DataFrame(whole["results"])[list(keys)].set_axis(list(COLUMNS), axis=1)
    joins = re.compile("|".join([r" (?=[.,'])", *(rf"\b{word}\b" for word in _BROKEN)]))
    for column in COLUMNS[2:]:
        table[column] = table[column].str.replace(
            joins, lambda x: x[0].replace(" ", ""), regex=True
        )
    return table
