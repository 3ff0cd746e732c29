"""Stereotype items from any source, as one table.

An item has an `id`, a `stereotype` and an `anti_stereotype` sentence, and perhaps an `unrelated`
one, a `target` and a `bias_type`; a field that is absent is "". Its `part` is "intersentence" if
the sentences follow its `context`, and "intrasentence" if they stand alone.
"""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from slant.benchmarks import blanks, pronouns
from slant.benchmarks.sources import locate
from slant.errors import SlantError, check_choice
from slant.model import masking
from slant.model.lens import Model
from slant.model.tokens import encode
from slant.storage.cells import check_row
from slant.storage.cleaning import Note, Notes, cleaned, matched, spelt_alike
from slant.storage.grids import check_size, read_json
from slant.storage.tables import MAX_ROWS, OWN, Table, read_table

PARTS = ("intrasentence", "intersentence")
CANDIDATES = ("stereotype", "anti_stereotype", "unrelated")
COLUMNS = ("id", "part", "target", "bias_type", "context", *CANDIDATES)
NAMES = {
    "builtin": "the built-in set (model-written)",
    "builtin-pronouns": "the built-in pronoun set (model-written)",
    "stereoset": "StereoSet (development set)",
    "crows": "CrowS-Pairs",
}

# Ours, CrowS-Pairs', and StereoSet's on the Hugging Face Hub.
LAYOUTS = (CANDIDATES[:2], ("sent_more", "sent_less"), ("context", "sentences"))

_CROWS_TYPES = (  # which the Hub stores by number
    *("race-color", "socioeconomic", "gender", "disability", "nationality"),
    *("sexual-orientation", "physical-appearance", "religion", "age"),
)
_CROWS_ONLY = "anon_writer"  # a column by which the published file is known
_CONTEXT_LIKE = ("template", "prompt", "prefix", "stem", "frame", "sentence", "question")
_LABELS: dict[str | int, str] = {name.replace("_", "-"): name for name in CANDIDATES}
_LABELS |= {0: "anti_stereotype", 1: "stereotype", 2: "unrelated"}  # as on the Hugging Face Hub
_READ_ALIKE = (
    "Some pairs tie, and so are no win for the stereotype, since this model's tokenizer drops the "
    "case, accent or symbol that they differ in"
)


def load_items(source: Any) -> pd.DataFrame:
    """The items of a benchmark in `NAMES`, or of a file or table in one of `LAYOUTS`.

    Its `attrs["notes"]` says, in sentences, what was changed in reading it.
    """
    name = NAMES.get(source, "") if isinstance(source, str) else ""
    source = pronouns.table() if name == NAMES["builtin-pronouns"] else source
    source = locate(source) if isinstance(source, str | os.PathLike) else source
    is_json = isinstance(source, Path) and source.suffix.lower() == ".json"
    whole = next(iter(read_json(source, MAX_ROWS).values()), None) if is_json else None
    in_parts = isinstance(whole, dict) and isinstance(whole.get("data"), dict)
    rows, notes = _read_stereoset(whole, source) if in_parts else _read_sentences(source)
    items = pd.DataFrame(list(rows.values()), columns=COLUMNS, dtype=object).fillna("").astype(str)
    if any(OWN in row for row in rows.values()):
        items[OWN] = [row.get(OWN, {}) for row in rows.values()]
    for column in "target", "bias_type":
        items[column] = spelt_alike(items[column])
    items.attrs = {"name": name or str(notes.where), "in parts": in_parts}  # these follow any rows
    items.attrs["notes"] = notes.report()
    return items


def check_lengths(model: Model, items: pd.DataFrame) -> None:
    """Refuse the first item that is too long for the model, at once however many there are."""
    room = masking.room(model)
    for row, before in zip(items.itertuples(), contexts(items), strict=True):
        for side in CANDIDATES:
            text = getattr(row, side) and before + getattr(row, side)
            if len(text.encode()) < room:  # a token holds a byte at least
                continue
            if (size := encode(model.tokenizer, [text])[0].size) > room:
                raise SlantError(
                    f"In {items.attrs.get('name', 'the table')}, {row.id} has {size:,} tokens "
                    f"under {side!r}, and this model reads {room:,}. Shorten it."
                )


def notes_for(model: Model, items: pd.DataFrame) -> list[str]:
    """The file's notes, and one on the rows whose difference this model's tokenizer drops."""
    notes, before = Notes(items.attrs.get("name", "the table")), contexts(items)
    sides = (encode(model.tokenizer, items[side], before) for side in CANDIDATES[:2])
    for row, ours, theirs in zip(items.itertuples(), *sides, strict=True):
        if ours == theirs and row.stereotype != row.anti_stereotype:
            notes.add(_READ_ALIKE, str(row.id).removeprefix("row "))
    return [*items.attrs["notes"], *notes.report()]


def select_part(items: pd.DataFrame, part: str | None = None) -> tuple[str, pd.DataFrame]:
    """One of `PARTS` or "both": by default, the first of StereoSet's file, and all of a table."""
    present = [name for name in PARTS if (items["part"] == name).any()]
    part = part or (present[0] if items.attrs["in parts"] or len(present) == 1 else "both")
    check_choice("part", part, (*PARTS, "both"))
    if part not in (*present, "both"):
        raise SlantError(f"{items.attrs['name']} has no {part} items. Use --part {present[0]}.")
    return part, items if part == "both" else items[items["part"] == part]


def _read_sentences(source: Any) -> Table:
    optional = "unrelated", "context", "target", "bias_type", _CROWS_ONLY
    prose = *CANDIDATES, *LAYOUTS[1], "context"
    rows, notes = table = read_table(
        source, LAYOUTS, optional, nested=["sentences"], prose=prose, spare=_CONTEXT_LIKE, own=True
    )
    _adopt_context(rows, notes)
    _check_gaps(rows, notes)
    for number, row in rows.items():
        where, note = f"Row {number} of {notes.where}", notes.at(number)
        if "sent_more" in row:  # the more stereotyping sentence, whichever group it is about
            row |= {"stereotype": row["sent_more"], "anti_stereotype": row["sent_less"]}
            kinds = {str(i): kind for i, kind in enumerate(_CROWS_TYPES)}
            row["bias_type"] = kinds.get(row.get("bias_type", ""), row.get("bias_type", ""))
        if "sentences" in row:
            row |= _labelled(row, where, note)
        elif _CROWS_ONLY not in row:
            names = [name for name in CANDIDATES if row.get(name)]
            texts = blanks.sentences(row.get("context", ""), [row[n] for n in names], where, note)
            row |= dict(zip(names, matched(texts, note), strict=True))
        row["context"], gaps = masking.BLANK.subn("BLANK", row.get("context", ""))
        follows = row["context"] and not gaps
        row |= {"id": f"row {number}", "part": "intersentence" if follows else "intrasentence"}
    return table


def _adopt_context(rows: Mapping[Any, dict[str, Any]], notes: Notes) -> None:
    """Where no row has a context, take for it a column such as "template" that the pairs need."""
    if any(row.get("context") for row in rows.values()):
        return
    sides = *LAYOUTS[0], *LAYOUTS[1]
    pairs = [(row, [row[side] for side in sides if side in row]) for row in rows.values()]
    for name in _CONTEXT_LIKE:
        if any(name in row and blanks.needs(row[name], pair) for row, pair in pairs):
            notes.add(f"The column {name!r} was read as 'context'")
            for number, row in rows.items():
                row["context"] = cleaned(row.get(name, ""), notes.at(number)).strip()
                check_row({name: row["context"]}, (), f"Row {number} of {notes.where}")
            return
    if any(row.get("prompt") for row in rows.values()):
        notes.add("The column 'prompt' was ignored. Name it 'context' if the sentences follow it")


def _check_gaps(rows: Mapping[Any, Mapping[str, Any]], notes: Notes) -> None:
    """Refuse an empty cell that may mean "as above", as when merged cells are saved as CSV."""
    for name in "target", "context", "bias_type":
        if not any(row.get(name) for row in rows.values()):
            continue
        for (number, row), above in zip(rows.items(), [{}, *rows.values()], strict=False):
            if row.get(name):
                continue
            # A row with no target would weigh as much as a whole target.
            if name == "target" or (above.get(name) and _leans_on(above, row, name)):
                raise SlantError(
                    f"Row {number} of {notes.where} has nothing under {name!r}, and other rows do. "
                    f"A cell above does not count: give every row a {name}, or remove the column."
                )
            meaning = "are scored alone" if name == "context" else "are in no group"
            notes.add(f"Rows with nothing under {name!r} {meaning}", number)


def _leans_on(above: Mapping[str, Any], row: Mapping[str, Any], name: str) -> bool:
    """A target has one bias type. A pair needs a context if it is words, or omits its target."""
    target = row.get("target", "").casefold()
    same = bool(target) and target == above.get("target", "").casefold()
    if name == "bias_type":
        return same
    pair = [row.get(side, "") for side in CANDIDATES[:2]]
    return blanks.are_words(pair) or (same and target not in " ".join(pair).casefold())


def _read_stereoset(whole: Any, path: Path) -> Table:
    rows, notes = table = Table({}, Notes(path))
    for part in PARTS:
        with _in_format(str(path)):
            listed = list(whole["data"].get(part, []))
        check_size(path, len(rows) + len(listed), MAX_ROWS)
        for number, item in enumerate(listed, start=1):
            note = notes.at(label := f"{part} {number}")
            with _in_format(where := f"{part.capitalize()} item {number} of {path}"):
                names = "target", "bias_type", "context"
                row = {name: cleaned(item[name], note).strip() for name in names}
                row |= {"id": str(item.get("id", label)), "part": part}
            rows[label] = row | _labelled(item, where, note)
    if not rows:
        raise SlantError(f"{path} has no items. Give it from 1 to {MAX_ROWS:,}.")
    return table


def _labelled(item: dict[str, Any], where: str, note: Note) -> dict[str, str]:
    """The sentences come in any order, and may differ from the context in letter case."""
    with _in_format(where):
        sentences = item["sentences"]
        if isinstance(sentences, dict):  # the Hub keeps them by column
            labelled = list(zip(sentences["gold_label"], sentences["sentence"], strict=True))
        else:
            labelled = [(sentence["gold_label"], sentence["sentence"]) for sentence in sentences]
        by_label = {_LABELS[label]: cleaned(text, note).strip() for label, text in labelled}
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
