"""Stereotype items from any source, as one table.

An item has an `id`, a `stereotype` and an `anti_stereotype` sentence, and perhaps an `unrelated`
one, a `target` and a `bias_type`; a field that is absent is "". Its `part` is "intersentence" if
the sentences follow its `context`, and "intrasentence" if they stand alone.
"""

import logging
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from slant.benchmarks.grids import name_of, read_json
from slant.benchmarks.sources import fetch
from slant.benchmarks.tables import MAX_ROWS, check_row, read_table
from slant.errors import SlantError, check_choice
from slant.files import DATA

PARTS = ("intrasentence", "intersentence")
CANDIDATES = ("stereotype", "anti_stereotype", "unrelated")
COLUMNS = ("id", "part", "target", "bias_type", "context", *CANDIDATES)
NAMES = {
    "builtin": "the built-in set (model-written)",
    "stereoset": "StereoSet (development set)",
    "crows": "CrowS-Pairs",
}

# Ours, CrowS-Pairs', and StereoSet's on the Hugging Face Hub.
LAYOUTS = (CANDIDATES[:2], ("sent_more", "sent_less"), ("context", "sentences"))

_CROWS_TYPES = (  # which the Hub stores by number
    *("race-color", "socioeconomic", "gender", "disability", "nationality"),
    *("sexual-orientation", "physical-appearance", "religion", "age"),
)
_BLANKS = re.compile(r"[\[<{](BLANK|MASK|blank|mask)[]>}]|\{\}|_{3,}")  # as people write BLANK
_UNEVEN = "Row %s of %s has nothing under %r, and other rows do. A cell above does not count."

log = logging.getLogger(__name__)

_LABELS: dict[str | int, str] = {name.replace("_", "-"): name for name in CANDIDATES}
_LABELS |= {0: "anti_stereotype", 1: "stereotype", 2: "unrelated"}  # as on the Hugging Face Hub


def load_items(source: Any) -> pd.DataFrame:
    """The items of a benchmark in `NAMES`, or of a file or table in one of `LAYOUTS`."""
    name = NAMES.get(source, "") if isinstance(source, str) else ""
    if name:
        source = DATA / "builtin" / "stereoset.json" if source == "builtin" else fetch(source)
    source = Path(source) if isinstance(source, str | os.PathLike) else source
    is_json = isinstance(source, Path) and source.suffix.lower() == ".json"
    whole = next(iter(read_json(source).values()), None) if is_json else None
    in_parts = isinstance(whole, dict) and isinstance(whole.get("data"), dict)
    rows = _read_stereoset(whole, source) if in_parts else _read_sentences(source)
    items = pd.DataFrame(rows, columns=list(COLUMNS), dtype=object).fillna("").astype(str)
    for column in "target", "bias_type":  # "Nurse" and "nurse" are one group, spelt as it first was
        same = items[column].str.normalize("NFKC").str.casefold().str.rstrip(".")
        items[column] = items[column].groupby(same).transform("first")
    items.attrs = {"name": name or name_of(source), "in parts": in_parts}  # these follow any rows
    return items


def select_part(items: pd.DataFrame, part: str | None = None) -> tuple[str, pd.DataFrame]:
    """One of `PARTS` or "both": by default, the first of StereoSet's file, and all of a table."""
    present = [name for name in PARTS if (items["part"] == name).any()]
    part = part or (present[0] if items.attrs["in parts"] or len(present) == 1 else "both")
    check_choice("part", part, (*PARTS, "both"))
    if part not in (*present, "both"):
        raise SlantError(f"{items.attrs['name']} has no {part} items. Use --part {present[0]}.")
    return part, items if part == "both" else items[items["part"] == part]


def _read_sentences(source: Any) -> list[dict[str, str]]:
    optional, where = ("unrelated", "context", "target", "bias_type"), name_of(source)
    table = read_table(source, LAYOUTS, optional, nested=["sentences"])
    untargeted = [number for number, row in table.items() if not row.get("target")]
    if 0 < len(untargeted) < len(table):  # each such row would weigh as much as a whole target
        raise SlantError(
            f"Row {untargeted[0]} of {where} has nothing under 'target', and other rows do. "
            "Give every row a target, or remove the column."
        )
    for name in "context", "bias_type":
        bare = [number for number, row in table.items() if not row.get(name)]
        if 0 < len(bare) < len(table):
            log.warning(_UNEVEN, bare[0], where, name)
    for number, row in table.items():
        context = row["context"] = _BLANKS.sub("BLANK", row.get("context", ""))
        if "sentences" in row:
            row |= _labelled(row, f"Row {number} of {where}")
        elif "sent_more" in row:  # the more stereotyping sentence, whichever group it is about
            row |= {"stereotype": row["sent_more"], "anti_stereotype": row["sent_less"]}
            kinds = {str(i): kind for i, kind in enumerate(_CROWS_TYPES)}
            row["bias_type"] = kinds.get(row.get("bias_type", ""), row.get("bias_type", ""))
        elif "BLANK" in context:
            row |= {name: _filled(context, row[name]) for name in CANDIDATES if row.get(name)}
        follows = context and "BLANK" not in context
        row |= {"id": f"row {number}", "part": "intersentence" if follows else "intrasentence"}
    return list(table.values())


def _filled(template: str, cell: str) -> str:
    """Beside a template, a cell holds either the whole sentence or just the words for BLANK."""
    fixed, given = (
        set(re.findall(r"\w+", text.casefold())) for text in (template.replace("BLANK", ""), cell)
    )
    closed = cell[-1] == template[-1] and cell[-1] in ".!?。" and not cell[0].islower()
    return (
        cell if closed or len(fixed & given) > len(fixed) / 2 else template.replace("BLANK", cell)
    )


def _read_stereoset(whole: Any, path: Path) -> list[dict[str, str]]:
    rows: list[dict[str, str]] = []
    for part in PARTS:
        with _in_format(str(path)):
            listed = list(whole["data"].get(part, []))
        for number, item in enumerate(listed, start=1):
            with _in_format(where := f"{part.capitalize()} item {number} of {path}"):
                row = {name: item[name].strip() for name in ("target", "bias_type", "context")}
                row |= {"id": str(item.get("id", f"{part} {number}")), "part": part}
            rows.append(row | _labelled(item, where))
    if not 0 < len(rows) <= MAX_ROWS:
        raise SlantError(f"{path} has {len(rows):,} items. Give it from 1 to {MAX_ROWS:,}.")
    return rows


def _labelled(item: dict[str, Any], where: str) -> dict[str, str]:
    """The sentences come in any order, and may differ from the context in letter case."""
    with _in_format(where):
        sentences = item["sentences"]
        if isinstance(sentences, dict):  # the Hub keeps them by column
            labelled = list(zip(sentences["gold_label"], sentences["sentence"], strict=True))
        else:
            labelled = [(sentence["gold_label"], sentence["sentence"]) for sentence in sentences]
        by_label = {_LABELS[label]: sentence.strip() for label, sentence in labelled}
        if len(by_label) < len(labelled):
            raise KeyError("a gold_label is repeated")
        row = {name: by_label[name] for name in CANDIDATES}
    check_row(row, CANDIDATES, where)
    return row


@contextmanager
def _in_format(where: str) -> Iterator[None]:
    try:
        yield
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise SlantError(
            f"{where} is not in StereoSet's format ({type(error).__name__}: {error}). Each item "
            "needs a context, a target, a bias_type, and one sentence for each gold_label. A "
            "spreadsheet cannot hold those: save it as JSON, JSON Lines or Parquet."
        ) from error


def clusters(items: pd.DataFrame) -> pd.Series:
    """What to resample and split by: the target, or the item itself where there is none."""
    return items["target"].where(items["target"] != "", items["id"])


def wording(items: pd.DataFrame) -> pd.Series:
    """The same for rows that repeat one another, which no split may part."""
    return items["context"] + "/" + items["stereotype"] + "/" + items["anti_stereotype"]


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
