"""Marking submissions, each in a kernel of its own, against this installation's checks."""

import ast
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import nbformat
import pandas as pd

from slant.course import kernel, lab
from slant.course.exercises import EXERCISES
from slant.course.handouts import ANSWER, tags
from slant.course.sandbox import Sandbox
from slant.errors import SlantError
from slant.progress import progress
from slant.storage import cache
from slant.storage.files import NOTEBOOKS, cache_folder
from slant.study.runner import select

MAX_BYTES = 50 * 2**20
HUNT = "7.3"  # the exercise whose check needs trained labs


def grade(folder: Path, timeout: int, out: Path, in_container: bool = False) -> pd.DataFrame:
    """A row for each notebook in or under `folder`. `timeout` is for each cell and each check.

    `out` is where the marks are kept, out of the submissions' sight. `in_container` says that
    this process is already confined, and needs no sandbox.
    """
    found = (p for p in folder.rglob("*") if p.suffix.lower() == ".ipynb" and p.is_file())
    hidden = re.compile(r"(^|/)(\.|__MACOSX)")
    names = sorted(n for p in found if not hidden.search(n := p.relative_to(folder).as_posix()))
    if not names:
        raise SlantError(
            f"There is no .ipynb file in or under {folder}. Unzip the submissions there."
        )
    labs = cache_folder() / f"v{cache.FORMAT}" / lab.CACHED_AS
    sandbox = None if in_container else Sandbox([labs], private=[folder, out, NOTEBOOKS])
    rows = [
        {"submission": name} | _mark(folder / name, timeout, sandbox)
        for name in progress(names, "Marking")
    ]
    return pd.DataFrame(rows).convert_dtypes()


def _mark(path: Path, timeout: int, sandbox: Sandbox | None) -> dict[str, Any]:
    cells, notes = _read(path)
    source = _which(path, cells)
    numbers = [n for n in EXERCISES if source and n.startswith(f"{int(source.name[:2])}.")]
    outcomes: dict[str, tuple[bool, str]] = {}
    if cells and not source:
        notes.append("It is not clear which notebook this is. Give it its handout's name.")
    elif cells and source:
        if HUNT in numbers:  # a kernel can read them from the cache, but not put them there
            list(lab.unseen_labs())
        ours = [cell for cell in nbformat.read(source, 4).cells if cell.cell_type == "code"]
        try:
            with kernel.started(sandbox, _imports(cells, ours), timeout, notes) as running:
                for place, code in _written(cells, ours):
                    running.run(code, f"Cell {place}")
                for number in numbers:
                    outcomes[number] = running.check(number)
        except kernel.Stopped as why:
            notes.append(str(why))
    return {
        "notebook": source.stem if source else "",
        "marks": sum(passed for passed, _ in outcomes.values()),
        "out_of": len(numbers) or None,
        "problems": " ".join(notes),
        "feedback": " ".join(f"Exercise {n}: {words}" for n, (_, words) in outcomes.items()),
    }


def _read(path: Path) -> tuple[list[Any], list[str]]:
    if path.is_symlink():
        return [], ["It is a link, which may lead to another's work. Put the file itself there."]
    if path.stat().st_size > MAX_BYTES:
        return [], [f"It is larger than {MAX_BYTES // 2**20} MB. Clear its outputs."]
    try:
        cells = nbformat.reads(path.read_text(encoding="utf-8-sig"), 4).cells
        return [cell for cell in cells if cell.cell_type and isinstance(cell.source, str)], []
    except Exception as error:  # nbformat meets a damaged file in many ways
        return [], [f"It cannot be read as a notebook ({type(error).__name__})."]


def _which(path: Path, cells: list[Any]) -> Path | None:
    """By the exercises that it names, since students rename files; or else by its name."""
    text = "\n".join(cell.source for cell in cells)
    named = Counter(re.findall(r"(?:Exercise |check\([\"'])(\d)\.\d", text)).most_common(1)
    by_content = [each for each in select() if named and each.name[1] == named[0][0]]
    return next(iter(by_content or [each for each in select() if each.stem in path.name]), None)


def _imports(cells: list[Any], ours: list[Any]) -> str:
    """The lesson's imports of what the submission names. They count against nobody's time."""
    named = set(re.findall(r"\w+", "\n".join(c.source for c in cells if c.cell_type == "code")))
    return "\n".join(
        ast.unparse(line)
        for cell in ours
        for line in ast.parse(cell.source).body
        if isinstance(line, ast.Import | ast.ImportFrom)
        and named & {each.asname or each.name.partition(".")[0] for each in line.names}
    )


def _written(cells: list[Any], ours: list[Any]) -> Iterator[tuple[int, str]]:
    """All that the student wrote: nothing of the lesson, nor of its checks."""
    lesson = {cell.source.strip() for cell in ours if ANSWER not in tags(cell)}
    tried = [cell.id for cell in ours if "try-your-own" in tags(cell)]
    for place, cell in enumerate(cells, start=1):
        own = cell.source.strip() not in lesson and cell.get("id") not in tried
        if own and cell.cell_type == "code":
            yield place, cell.source
