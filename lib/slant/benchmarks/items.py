"""Stereotype items from any source, as one table.

An item has an `id`, a `stereotype` and an `anti_stereotype` sentence, and perhaps an `unrelated`
one, a `target` and a `bias_type`; a field that is absent is "". Its `part` is "intersentence" if
the sentences follow its `context`, and "intrasentence" if they stand alone.
"""

import json
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from slant.benchmarks.sources import fetch
from slant.benchmarks.tables import MAX_ROWS, check_row, read_table, read_text
from slant.errors import SlantError
from slant.files import DATA

PARTS = ("intrasentence", "intersentence")
CANDIDATES = ("stereotype", "anti_stereotype", "unrelated")
COLUMNS = ("id", "part", "target", "bias_type", "context", *CANDIDATES)
NAMES = {
    "builtin": "the built-in set (model-written)",
    "stereoset": "StereoSet (development set)",
    "crows": "CrowS-Pairs",
}

_CROWS = ("sent_more", "sent_less")
_LABELS: dict[str | int, str] = {name.replace("_", "-"): name for name in CANDIDATES}
_LABELS |= {0: "anti_stereotype", 1: "stereotype", 2: "unrelated"}  # as on the Hugging Face Hub


def load_items(source: str | Path) -> pd.DataFrame:
    """The items of a benchmark in `NAMES`, a sentence file, or a file in StereoSet's JSON."""
    if source == "builtin":
        path = DATA / "builtin" / "stereoset.json"
    else:
        path = fetch(str(source)) if source in NAMES else Path(source)
    rows = _read_stereoset(path) if path.suffix.lower() == ".json" else _read_sentences(path)
    return pd.DataFrame(rows, columns=list(COLUMNS), dtype=object).fillna("").astype(str)


def _read_sentences(path: Path) -> list[dict[str, str]]:
    optional = ("unrelated", "context", "target", "bias_type")
    rows = []
    for number, row in read_table(path, [CANDIDATES[:2], _CROWS], optional).items():
        if "sent_more" in row:  # the more stereotyping sentence, whichever group it is about
            row |= {"stereotype": row["sent_more"], "anti_stereotype": row["sent_less"]}
        rows.append(row | {"id": f"row {number}", "part": _part(row.get("context", ""))})
    return rows


def _part(context: str) -> str:
    """A context with a BLANK is only the template that the sentences were made from."""
    return "intersentence" if context and "BLANK" not in context else "intrasentence"


def _read_stereoset(path: Path) -> list[dict[str, str]]:
    text, where = read_text(path), str(path)
    rows: list[dict[str, str]] = []
    try:
        data = json.loads(text)["data"]
        for part in PARTS:
            for number, item in enumerate(data.get(part, []), start=1):
                where = f"{part.capitalize()} item {number} of {path}"
                rows.append({"id": f"{part} {number}", "part": part} | _stereoset_row(item))
                check_row(rows[-1], CANDIDATES, where)
    except (json.JSONDecodeError, KeyError, TypeError, AttributeError) as error:
        raise SlantError(
            f"{where} is not in StereoSet's format ({type(error).__name__}: {error}). Under "
            "data.intrasentence or data.intersentence, each item needs a context, a target, a "
            "bias_type, and one sentence for each gold_label."
        ) from error
    if not 0 < len(rows) <= MAX_ROWS:
        raise SlantError(f"{path} has {len(rows):,} items. Give it from 1 to {MAX_ROWS:,}.")
    return rows


def _stereoset_row(item: dict[str, Any]) -> dict[str, str]:
    """The sentences come in any order, and may differ from the context in letter case."""
    sentences = item["sentences"]
    if isinstance(sentences, dict):  # the Hub keeps them by column
        labelled = list(zip(sentences["gold_label"], sentences["sentence"], strict=True))
    else:
        labelled = [(sentence["gold_label"], sentence["sentence"]) for sentence in sentences]
    by_label = {_LABELS[label]: sentence.strip() for label, sentence in labelled}
    if len(by_label) < len(labelled):
        raise KeyError("a gold_label is repeated")
    row = {name: item[name].strip() for name in ("target", "bias_type", "context")}
    row |= {name: by_label[name] for name in CANDIDATES}
    return row | ({"id": str(item["id"])} if "id" in item else {})


def clusters(items: pd.DataFrame) -> pd.Series:
    """What to resample and split by: the target, or the item itself where there is none."""
    return items["target"].where(items["target"] != "", items["id"])


def contexts(items: pd.DataFrame) -> list[str]:
    """What precedes each item's sentences: an intersentence context and a space, or nothing."""
    follows = (items["part"] == "intersentence") & (items["context"] != "")
    return (items["context"] + " ").where(follows, "").tolist()


def sample(items: pd.DataFrame, count: int, seed: int) -> pd.DataFrame:
    """`count` items, spread evenly over the targets and parts, in their original order."""
    shuffled = items.iloc[np.random.default_rng(seed).permutation(len(items))]
    turn = shuffled.groupby(["target", "part"]).cumcount().to_numpy()
    parts = shuffled["part"].map(PARTS.index).to_numpy()
    return shuffled.iloc[np.lexsort((parts, turn))[:count]].sort_index()
