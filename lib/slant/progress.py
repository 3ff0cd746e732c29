"""A progress bar for work that takes more than a moment. `TQDM_DISABLE=1` hides it.

It is drawn on stderr, except in a notebook, where even an erased bar would leave a pink band.
"""

import io
import os
import sys
from collections.abc import Iterable, Iterator, Sized
from typing import Any, TypeVar

from tqdm import tqdm

T = TypeVar("T")
HEADLESS = "SLANT_HEADLESS"  # set for a kernel whose stderr is passed on to a terminal


def progress(steps: Iterable[T], label: str) -> Iterator[T]:
    """Yield `steps`. Only the outermost loop draws, since Jupyter cannot redraw stacked bars."""
    if isinstance(steps, Sized) and len(steps) < 2:  # leave the bar to a loop inside
        yield from steps
        return
    line = None
    if type(sys.stderr).__module__ == "ipykernel.iostream" and HEADLESS not in os.environ:
        from IPython import get_ipython

        shell = get_ipython()  # all the bars of one cell take turns on one line
        line = shell.meta.setdefault(f"slant's bar in cell {shell.execution_count}", _Line())
    with tqdm(steps, label, file=line, leave=bool(line), delay=2, mininterval=1) as bar:
        yield from steps if getattr(bar, "pos", 0) else bar


class _Line(io.StringIO):
    """One output of a notebook's cell, which shows the last line written to it."""

    _shown: Any = None

    def write(self, text: str) -> int:
        from IPython.display import Pretty, display

        if text.strip() and self._shown:
            self._shown.update(Pretty(text.strip()))
        elif text.strip():
            self._shown = display(Pretty(text.strip()), display_id=True)
        return len(text)
