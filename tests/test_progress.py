import nbclient
import nbformat

from slant.progress import HEADLESS

# Without its delay, a bar draws at once.
CELL = """
import os, tqdm
import slant.progress
from slant.progress import progress

eager = {"delay": 1e-9, "mininterval": 0}
slant.progress.tqdm = lambda *args, **keywords: tqdm.tqdm(*args, **keywords | eager)
"""
LOOPS = """
for label in "First", "Second":
    for _ in progress(range(2), label):
        list(progress(range(2), "Inner"))
"""


def test_a_cell_keeps_one_finished_bar_and_nothing_on_stderr_unless_it_runs_headless(monkeypatch):
    monkeypatch.delenv("TQDM_DISABLE", raising=False)
    monkeypatch.delenv(HEADLESS, raising=False)
    sources = CELL, LOOPS, LOOPS, f"os.environ[{HEADLESS!r}] = '1'{LOOPS}"
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, sources)))
    _, *watched, headless = nbclient.execute(notebook).cells
    for cell in watched:
        (output,) = cell.outputs
        assert output.data["text/plain"].startswith("Second: 100%")
    assert {output.name for output in headless.outputs} == {"stderr"}
