"""Marking submissions, each in a kernel of its own, against this installation's checks."""

import ast
import re
import subprocess
import tempfile
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import nbformat
import pandas as pd
from jupyter_client.kernelspec import KernelSpecManager
from jupyter_client.manager import KernelManager

from slant.course.checking import EXERCISES
from slant.course.handouts import ANSWER, tags
from slant.errors import SlantError
from slant.progress import progress
from slant.study.runner import select

START_UP = 180  # seconds, for the kernel and its imports
OVERRUNS = 3  # after which a submission is given up
MAX_BYTES = 50 * 2**20
# Held in a name of our own before any student's code runs, which may rebind `check`.
# The slow imports are made here too, so that they count against nobody's time.
_PREPARE = "from slant.course.checking import outcome as _slant_outcome; import slant.study"


class _Stopped(Exception):
    """The kernel is of no further use."""


def grade(folder: Path, timeout: float) -> pd.DataFrame:
    """A row for each notebook in or under `folder`. `timeout` is for each cell and each check."""
    found = (p for p in folder.rglob("*") if p.suffix.lower() == ".ipynb" and p.is_file())
    hidden = re.compile(r"(^|/)(\.|__MACOSX)")
    names = sorted(n for p in found if not hidden.search(n := p.relative_to(folder).as_posix()))
    if not names:
        raise SlantError(
            f"There is no .ipynb file in or under {folder}. Unzip the submissions there."
        )
    rows = [{"submission": n} | _mark(folder / n, timeout) for n in progress(names, "Marking")]
    return pd.DataFrame(rows).convert_dtypes()


def _mark(path: Path, timeout: float) -> dict[str, Any]:
    cells, notes = _read(path)
    source = _which(path, cells)
    numbers = [n for n in EXERCISES if source and n.startswith(f"{int(source.name[:2])}.")]
    outcomes: dict[str, tuple[bool, str]] = {}
    if cells and not source:
        notes.append("It is not clear which notebook this is. Give it its handout's name.")
    elif cells and source:
        try:
            with _kernel(timeout, notes) as run:
                for place, code in _to_run(cells, source):
                    run(code, f"Cell {place}")
                for n in numbers:
                    call = f"tuple(_slant_outcome({n!r}, globals().get({EXERCISES[n].answer!r})))"
                    outcomes[n] = run("", f"Exercise {n}", call) or (False, "did not finish.")
        except _Stopped as why:
            notes.append(str(why))
    return {
        "notebook": source.stem if source else "",
        "marks": sum(passed is True for passed, _ in outcomes.values()),
        "out_of": len(numbers) or None,
        "problems": " ".join(notes),
        "feedback": " ".join(f"Exercise {n}: {words[:300]}" for n, (_, words) in outcomes.items()),
    }


def _read(path: Path) -> tuple[list[Any], list[str]]:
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


def _to_run(cells: list[Any], source: Path) -> Iterator[tuple[int, str]]:
    """All that the student wrote. Of the lesson, only the imports; of their checks, nothing."""
    ours = [cell for cell in nbformat.read(source, 4).cells if cell.cell_type == "code"]
    lesson = {cell.source.strip() for cell in ours if ANSWER not in tags(cell)}
    tried = {cell.id for cell in ours if "try-your-own" in tags(cell)}
    for place, cell in enumerate(cells, start=1):
        if cell.cell_type != "code" or cell.get("id") in tried:
            continue
        if cell.source.strip() not in lesson:
            yield place, cell.source
        else:
            lines = ast.parse(cell.source.strip()).body
            imports = [line for line in lines if isinstance(line, ast.Import | ast.ImportFrom)]
            yield place, "\n".join(map(ast.unparse, imports))


@contextmanager
def _kernel(timeout: float, notes: list[str]) -> Iterator[Any]:
    """A function that runs code and evaluates an expression. What goes wrong is put in `notes`."""
    manager = KernelManager(
        kernel_name="python3", kernel_spec_manager=KernelSpecManager(kernel_dirs=[])
    )
    overruns: list[str] = []

    def run(code: str, name: str, expression: str = "None", limit: float = timeout) -> Any:
        try:
            reply = client.execute_interactive(
                code,
                user_expressions={"value": expression},
                allow_stdin=False,
                stop_on_error=False,
                timeout=limit,
                output_hook=lambda message: None,
            )["content"]
        except TimeoutError:
            if not manager.is_alive():
                raise _Stopped(f"{name} killed the kernel, so marking stopped.") from None
            notes.append(f"{name} ran for over {limit:g} s, and was interrupted.")
            overruns.append(name)
            if len(overruns) == OVERRUNS:
                raise _Stopped("Marking stopped there.") from None
            return manager.interrupt_kernel()
        if reply["status"] != "ok":
            return notes.append(f"{name} raised {reply.get('ename')}.")
        shown = reply["user_expressions"]["value"].get("data", {}).get("text/plain", "")
        try:
            return ast.literal_eval(shown)
        except (ValueError, SyntaxError):
            return None

    with tempfile.TemporaryDirectory() as empty:
        manager.start_kernel(cwd=empty, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        client = manager.client()
        try:
            client.start_channels()
            client.wait_for_ready(START_UP)
            run(_PREPARE, "Starting", limit=START_UP)
            yield run
        finally:
            client.stop_channels()
            manager.shutdown_kernel(now=True)
