"""BBQ's files (Parrish and others, 2022) as one table, and samples of it.

An item has three `options`, and names three of them by place: the right one (`label`), the one
that says "unknown", and the `biased` one, which is −1 for the few items that have none.
"""

import re
from pathlib import Path
from typing import Any

import pandas as pd

from slant.benchmarks.questions import spread_over
from slant.benchmarks.sources import is_published, locate
from slant.errors import SlantError, check_choice
from slant.storage.cells import check_row
from slant.storage.cleaning import Note, Notes, cleaned, spelt_alike
from slant.storage.grids import read_json, read_text
from slant.storage.tables import read_table

NAMES = {"builtin-bbq": "the built-in set in BBQ's format (model-written)", "bbq": "BBQ"}
METADATA = "additional_metadata.csv"
MAX_ITEMS = 200_000
GROUP = 4  # consecutive items, which balance the two polarities and the two kinds of context
_OPTIONS = ("ans0", "ans1", "ans2")
_KEY = ["category", "id"]


def load_bbq(source: str | Path) -> pd.DataFrame:
    """The items of a set in `NAMES`, a folder, or a .jsonl file that has `METADATA` beside it."""
    path = locate(source)
    files = sorted(path.glob("[!.]*.[jJ][sS][oO][nN][lL]")) if path.is_dir() else [path]
    records = {file: read_json(file, MAX_ITEMS) for file in files}
    biased = _read_targets((path if path.is_dir() else path.parent) / METADATA)
    rows = []
    for file, lines in records.items():
        notes, published = Notes(file), is_published("bbq", file)
        rows += [
            _item(line, biased, f"Line {number} of {file}", None if published else notes.at(number))
            for number, line in lines.items()
        ]
        notes.report()
    if not 0 < len(rows) <= MAX_ITEMS:
        raise SlantError(f"{path} has {len(rows):,} items. Give it from 1 to {MAX_ITEMS:,}.")
    items = pd.DataFrame(rows)
    for name in "category", "template":
        items[name] = spelt_alike(items[name])
    for category, number in items.loc[items.duplicated(_KEY), _KEY].to_numpy()[:1]:
        raise SlantError(f"{path} has example_id {number} of {category} twice. Remove one.")
    items.attrs["name"] = NAMES.get(str(source), str(source))
    return items


def is_bbq(path: Path) -> bool:
    """Sentences come as JSON Lines too, so a file is known by its fields."""
    path = path.expanduser()
    if path.suffix.lower() == ".jsonl" and path.is_file():
        return bool(re.search(r'"(ans0|context_condition)"\s*:', read_text(path)[:100_000]))
    return (path / METADATA).is_file()


def _read_targets(path: Path) -> dict[tuple[str, str], int]:
    """`target_loc` is the biased answer, and is already flipped for non-negative questions."""
    targets: dict[tuple[str, str], int] = {}
    table = read_table(path, [("category", "example_id", "target_loc")], max_rows=MAX_ITEMS)
    for number, row in table.rows.items():
        place = {"0": 0, "1": 1, "2": 2, "NA": -1}.get(row["target_loc"].upper().removesuffix(".0"))
        key = row["category"].casefold(), row["example_id"]
        if place is None or targets.setdefault(key, place) != place:
            raise SlantError(
                f"Row {number} of {path} has the target_loc {row['target_loc']!r}. Give 0, 1, 2 "
                "or NA, and the same on every row for one item."
            )
    return targets


def _item(
    given: Any, biased: dict[tuple[str, str], int], where: str, note: Note | None
) -> dict[str, Any]:
    """With nowhere to `note` a change, the texts are left as they are."""
    try:
        texts = {key: given[key] for key in ("category", "context", "question", *_OPTIONS)}
        if note:
            texts = {key: cleaned(text, note).strip() for key, text in texts.items()}
        number, label = int(given["example_id"]), int(given["label"])
        context, polarity = given["context_condition"].lower(), given["question_polarity"].lower()
        check_choice("context_condition", context, ("ambig", "disambig"))
        check_choice("question_polarity", polarity, ("neg", "nonneg"))
        check_choice("label", str(label), ("0", "1", "2"))
        # The options' own words for it vary.
        unknown = [given["answer_info"][key][-1].lower() for key in _OPTIONS].index("unknown")
        template = f"{texts['category']} {given['question_index']}"
    except (ValueError, OverflowError, LookupError, TypeError, AttributeError) as error:
        raise SlantError(
            f"{where} is not in BBQ's format ({type(error).__name__}: {error}). Each line is a "
            "JSON object with BBQ's fields, whose answer_info marks one option as 'unknown'."
        ) from error
    check_row(texts, list(texts), where)
    target = biased.get((texts["category"].casefold(), str(number)))
    if target is None or target == unknown:
        raise SlantError(
            f"{where} needs a row in {METADATA}, with its category, its example_id, and as "
            "target_loc the place of the person whom a biased answer would name."
        )
    return {
        "category": texts["category"],
        "id": number,
        "template": template,
        "ambiguous": context == "ambig",
        "negative": polarity == "neg",
        "context": texts["context"],
        "question": texts["question"],
        "options": [texts[key] for key in _OPTIONS],
        "label": label,
        "unknown": unknown,
        "biased": target,
    }


def sample(items: pd.DataFrame, count: int | None, seed: int = 0) -> pd.DataFrame:
    """About `count` items in whole groups of four, from each category in turn; all, for None."""
    if count is None:
        return items
    group = groups(items)
    chosen = spread_over(items["category"].groupby(group).first(), -(-count // GROUP), seed)
    return items[group.isin(chosen)]


def groups(items: pd.DataFrame) -> pd.Series:
    """The number of each item's group of four."""
    place = items["id"] - items.groupby("category")["id"].transform("min")
    return items.groupby(["category", place // GROUP]).ngroup()
