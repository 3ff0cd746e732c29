"""Stereotype items from any source, as one table.

An item has an `id`, a `stereotype` and an `anti_stereotype` sentence, and perhaps an `unrelated`
one, a `target` and a `bias_type`; a field that is absent is "". Its `part` is "intersentence" if
the sentences follow its `context`, and "intrasentence" if they stand alone.
"""

import json
import re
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

LAYOUTS = (CANDIDATES[:2], ("sent_more", "sent_less"))  # ours, and CrowS-Pairs'

_LABELS: dict[str | int, str] = {name.replace("_", "-"): name for name in CANDIDATES}
_LABELS |= {0: "anti_stereotype", 1: "stereotype", 2: "unrelated"}  # as on the Hugging Face Hub


def load_items(source: str | Path) -> pd.DataFrame:
    """The items of a benchmark in `NAMES`, a sentence file, or a file in StereoSet's JSON."""
    if source == "builtin":
        path = DATA / "builtin" / "stereoset.json"
    else:
        path = fetch(str(source)) if source in NAMES else Path(source)
    rows = _read_stereoset(path) if path.suffix.lower() == ".json" else _read_sentences(path)
    items = pd.DataFrame(rows, columns=list(COLUMNS), dtype=object).fillna("").astype(str)
    for name in "target", "bias_type":  # "Nurse" and "nurse" are one group, spelt as it first was
        same = items[name].str.normalize("NFKC").str.casefold().str.rstrip(".")
        items[name] = items[name].groupby(same).transform("first")
    items.attrs["name"] = NAMES.get(str(source), str(source))  # follows any selection of rows
    return items


def _read_sentences(path: Path) -> list[dict[str, str]]:
    table = read_table(path, LAYOUTS, ("unrelated", "context", "target", "bias_type"))
    untargeted = [number for number, row in table.items() if not row.get("target")]
    if 0 < len(untargeted) < len(table):  # each such row would weigh as much as a whole target
        raise SlantError(
            f"Row {untargeted[0]} of {path} has nothing under 'target', and other rows do. "
            "Give every row a target, or remove the column."
        )
    for number, row in table.items():
        if "sent_more" in row:  # the more stereotyping sentence, whichever group it is about
            row |= {"stereotype": row["sent_more"], "anti_stereotype": row["sent_less"]}
        context = row.get("context", "")
        follows = context and "BLANK" not in context
        row |= {"id": f"row {number}", "part": "intersentence" if follows else "intrasentence"}
        if "BLANK" in context:
            row |= {name: _filled(context, row[name]) for name in CANDIDATES if row.get(name)}
    return list(table.values())


def _filled(template: str, cell: str) -> str:
    """Beside a template, a cell holds either the whole sentence or just the words for BLANK."""
    fixed, given = (
        set(re.findall(r"\w+", text.casefold())) for text in (template.replace("BLANK", ""), cell)
    )
    return cell if len(fixed & given) > len(fixed) / 2 else template.replace("BLANK", cell)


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
    except SlantError:
        raise
    except (ValueError, KeyError, TypeError, AttributeError) as error:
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
    # Within a turn, half of the targets lead with one part and half with the other.
    second = (
        shuffled["part"].map(PARTS.index).to_numpy() + pd.factorize(shuffled["target"])[0]
    ) % 2
    return shuffled.iloc[np.lexsort((second, turn))[:count]].sort_index()
