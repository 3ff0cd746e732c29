"""From the notebooks to the students' handouts and the instructor's copies."""

import copy
import re
from importlib.metadata import version
from pathlib import Path

import nbformat
from nbformat import NotebookNode

from slant.errors import SlantError
from slant.storage.files import NOTEBOOKS
from slant.storage.outputs import write_outputs
from slant.study.runner import select

ANSWER, CHECK = "answer", "check"  # tags of cells
_BLOCK = re.compile(r"^( *)# BEGIN SOLUTION\n.*?# END SOLUTION$", re.MULTILINE | re.DOTALL)
_VALUE = re.compile(r"^(\w+ = ).*  # SOLUTION$", re.MULTILINE)
_OPENING = """\
**Before you start.** If `import slant` fails here, as it will on Colab, {first}run this in a new
cell, and restart the kernel:

```
%pip install {source}
```

The first run downloads a model of about 500 MB. Run the cells in order. In each exercise,
replace `...` with your answer, and run the check below it. An unsolved one blocks nothing.

Hand in this file. The lesson's cells are not run when it is marked, so an answer may use only its
arguments, the imports, and cells that you add."""
_STAMP = re.compile(r"This handout is from slant (\d[\w.+]*\w)")
FIRST_RELEASE = "0.1.0"  # whose handouts have no stamp


def tags(cell: NotebookNode) -> list[str]:
    return cell.metadata.get("tags", [])


def blank(source: str) -> str:
    """An answer cell without its solution."""
    emptied = _VALUE.sub(r"\1...", _BLOCK.sub(r"\1...  # your code here", source))
    if emptied == source or "SOLUTION" in emptied:
        raise SlantError(
            f"The answer cell that begins {source[:40]!r} would give its solution away. Put that "
            "between '# BEGIN SOLUTION' and '# END SOLUTION', or end its line with '# SOLUTION'."
        )
    return emptied


def handout(notebook: NotebookNode, install: str = "") -> NotebookNode:
    """The students' copy. `install` is what pip is to be given: by default, a wheel's name."""
    notebook = copy.deepcopy(notebook)
    for cell in notebook.cells:
        if ANSWER in tags(cell) or "# SOLUTION" in cell.source or "BEGIN SOLUTION" in cell.source:
            cell.source = blank(cell.source)
        if {ANSWER, CHECK} & set(tags(cell)):
            cell.outputs, cell.execution_count = [], None
    wheel = f"slant-{version('slant')}-py3-none-any.whl"
    first = "" if install else f"upload your instructor's `{wheel}` beside this notebook, "
    opening = _OPENING.format(first=first, source=install or wheel)
    opening += f"\n\nThis handout is from slant {version('slant')}, which alone can mark it."
    notebook.cells.insert(0, nbformat.v4.new_markdown_cell(opening, id="install"))
    notebook.metadata["slant"] = {"version": version("slant")}
    return notebook


def release_of(notebook: NotebookNode) -> str | None:
    """By the stamp in its metadata or, since some editors drop that, in its text."""
    stamp = notebook.metadata.get("slant")
    texts = (
        [f"This handout is from slant {stamp.get('version')}"] if isinstance(stamp, dict) else []
    )
    texts += [str(cell.get("source")) for cell in notebook.cells]
    return next((found[1] for text in texts if (found := _STAMP.search(text))), None)


def write_course(out: Path, install: str = "") -> list[Path]:
    """Write every notebook into out/student and out/instructor, and return those folders.

    If one that is there has been edited, none is written.
    """
    folders = [out / "student", out / "instructor"]
    if NOTEBOOKS.resolve() in [folder.resolve() for folder in folders]:
        raise SlantError(f"{out} holds the source notebooks. Choose another --out.")
    files = {}
    for path in select():
        notebook = nbformat.read(path, 4)
        for folder, own in zip(folders, (handout(notebook, install), notebook), strict=True):
            files[folder / path.name] = f"{nbformat.writes(own)}\n".encode()
    write_outputs(files, kind="course")
    return folders
