"""Marking submissions, each in a kernel of its own, against this installation's checks."""

import ast
import json
import re
from collections import Counter
from collections.abc import Callable, Iterator
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

import nbformat
import pandas as pd

from slant.course import kernel, lab
from slant.course.exercises import EXERCISES
from slant.course.handouts import ANSWER, FIRST_RELEASE, release_of, tags
from slant.course.sandbox import Sandbox
from slant.errors import SlantError
from slant.model.checkpoints import checkpoint_folder
from slant.progress import progress
from slant.storage.cache import FORMAT
from slant.storage.files import NOTEBOOKS, cache_folder
from slant.study.records import number_of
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
    labs = cache_folder() / f"v{FORMAT}" / lab.CACHED_AS

    @cache
    def sandbox(*models: Path) -> Sandbox | None:
        # A downloaded model's files are links to others within its own folder of the cache.
        readable = [labs, *(x.parents[1] if x.parent.name == "snapshots" else x for x in models)]
        return None if in_container else Sandbox(readable, private=[folder, out, NOTEBOOKS])

    sandbox()  # is refused now, if none works here
    rows = [
        {"submission": name} | _mark(folder / name, timeout, sandbox)
        for name in progress(names, "Marking")
    ]
    return pd.DataFrame(rows).convert_dtypes()


def _mark(path: Path, timeout: int, sandbox: Callable[..., Sandbox | None]) -> dict[str, Any]:
    cells, release, notes = _read(path)
    source = _which(path, cells)
    numbers = [n for n, x in EXERCISES.items() if source and x.notebook == number_of(source)]
    outcomes: dict[str, tuple[bool, str]] = {}
    if cells and (refusal := _of_another_release(cells, release)):
        return {
            "notebook": source.stem if source else "",
            "marks": None,
            "out_of": None,
            "problems": refusal,
            "feedback": "",
        }
    if cells and not source:
        notes.append("It is not clear which notebook this is. Give it its handout's name.")
    elif cells and source:
        if HUNT in numbers:  # a kernel can read them from the cache, but not put them there
            list(lab.unseen_labs())
        ours = [cell for cell in nbformat.read(source, 4).cells if cell.cell_type == "code"]
        models = {
            name: checkpoint_folder(name) for name in {EXERCISES[n].model for n in numbers} - {""}
        }
        lent = [f"%lend {name} {json.dumps(str(folder))}" for name, folder in models.items()]
        opening = "\n".join([_imports(cells, ours), *lent])
        try:
            with kernel.started(sandbox(*models.values()), opening, timeout, notes) as running:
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


def _read(path: Path) -> tuple[list[Any], str | None, list[str]]:
    """Its cells, the release that it is stamped with, and what is wrong."""
    if path.is_symlink():
        return (
            [],
            None,
            ["It is a link, which may lead to another's work. Put the file itself there."],
        )
    if path.stat().st_size > MAX_BYTES:
        return [], None, [f"It is larger than {MAX_BYTES // 2**20} MB. Clear its outputs."]
    try:
        notebook = nbformat.reads(path.read_text(encoding="utf-8-sig"), 4)
        cells = [cell for cell in notebook.cells if cell.cell_type and isinstance(cell.source, str)]
        return cells, release_of(notebook), []
    except Exception as error:  # nbformat meets a damaged file in many ways
        return [], None, [f"It cannot be read as a notebook ({type(error).__name__})."]


def _of_another_release(cells: list[Any], release: str | None) -> str:
    """Exercises change, so another release's answers would be marked wrongly.

    With no stamp, it must show that it is ours: by a check that is given the model, which every
    notebook has, and none of the first release's had.
    """
    text = "\n".join(cell.source for cell in cells)
    if release == version("slant") or (
        not release and re.search(r'check\("\w+\.\d", \w+, model\)', text)
    ):
        return ""
    whose = (
        f"It is from slant {release}"
        if release
        else f"It has no stamp, like a handout of slant {FIRST_RELEASE}"
    )
    return (
        f"{whose}, and this is {version('slant')}. Mark it with slant {release or FIRST_RELEASE}."
    )


def _which(path: Path, cells: list[Any]) -> Path | None:
    """By the exercises that it names, since students rename files; or else by its name."""
    text = "\n".join(cell.source for cell in cells)
    named = Counter(re.findall(r"(?:Exercise |check\([\"'])(\db?)\.\d", text)).most_common(1)
    by_content = [each for each in select() if named and number_of(each) == f"0{named[0][0]}"]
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
