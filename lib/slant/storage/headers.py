"""Finding our columns in a table, however they were spelt."""

import re
from collections.abc import Sequence
from difflib import get_close_matches
from typing import Any

from slant.errors import SlantError
from slant.storage.cleaning import Notes
from slant.storage.grids import Grid, key

_ASIDE = "word|term|sentence|text|optional"  # as in "context sentence"
_GROUP_ASIDE = f"{_ASIDE}|group|name|id|label|category"  # as in "target group"
_GROUPS = ("target", "bias_type", "cluster")
_OTHER_WORDS = ("content", "contents", "related")  # which are no misspelling of ours


def missing(layout: Sequence[str], cells: Sequence[Any]) -> list[str]:
    """The columns of `layout` that `cells` do not name, in the singular or the plural."""
    keys = _keys(cells)
    return [name for name in layout if key(name) not in keys and f"{key(name)}s" not in keys]


def _keys(cells: Sequence[Any]) -> list[str]:
    return [key(cell) if isinstance(cell, str) and len(cell) < 100 else "" for cell in cells]


def find_header(
    where: str, ways: Sequence[Grid], layouts: Sequence[Sequence[str]]
) -> tuple[Grid, Sequence[str]]:
    """The way to read a table that shows the columns of one of `layouts`, and that layout."""
    rows = [(grid, cells) for grid in ways for cells in grid.opening]
    found = [(grid, one) for grid, cells in rows for one in layouts if not missing(one, cells)]
    if len(sheets := list(dict.fromkeys(grid.sheet for grid, _ in found))) > 1:
        raise SlantError(
            f"{where} has these columns in the sheets {sheets[0]!r} and {sheets[1]!r}. "
            "Hide or remove all but one, or join them."
        )
    if found:
        return found[0]
    tried = [(missing(layout, cells), cells) for _, cells in rows for layout in layouts]
    lacking, best = min(tried, key=lambda each: len(each[0]), default=(layouts[0], []))
    near = _nearest(lacking[0], [cell for cell in best if key(cell) not in map(key, layouts[0])])
    raise SlantError(
        f"{where} has no column named {' or '.join(map(repr, lacking))}"
        + f" (the nearest is {near!r})" * bool(near)
        + f". Give it a header row with the columns {', '.join(layouts[0])}"
        + ", separated by commas, tabs or semicolons" * any(g.separator for g in ways)
        + "."
    )


def places(header: Sequence[Any], names: Sequence[str], notes: Notes) -> dict[int, str]:
    """Those of `names` that are there, by place. A column that is nearly one of them is refused."""
    keys, found = _keys(header), {}
    for name in names:
        own = key(name) if key(name) in keys else f"{key(name)}s"
        if keys.count(own) > 1:
            raise SlantError(f"{notes.where} has two columns named {name!r}. Rename or remove one.")
        if own in keys:
            found[at := keys.index(own)] = name
            if own != key(name):
                notes.add(f"The column {header[at].strip()!r} was read as {name!r}")
    unused = [cell for place, cell in enumerate(header) if place not in found]
    for name in names:
        if name not in found.values() and (near := _nearest(name, unused)):
            raise SlantError(
                f"{notes.where} has a column named {near!r}. Did you mean {name!r}? Rename it to "
                "that or, to have it ignored, to something else."
            )
    return found


def _nearest(name: str, cells: Sequence[Any]) -> str:
    spelt = {own: cell for own, cell in zip(_keys(cells), cells, strict=True) if own}
    ours, aside = key(name), _GROUP_ASIDE if name in _GROUPS else _ASIDE
    longer = {own for own in spelt if ours in own and len(own) > len(ours) + 1}  # by a word
    near = get_close_matches(ours, spelt.keys() - longer - set(_OTHER_WORDS), 1, cutoff=0.8)
    near += [own for own in spelt if re.fullmatch(f"({aside})?{ours}({aside})?s?", own)]
    return spelt[near[0]].strip() if near else ""
