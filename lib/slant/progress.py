"""A progress bar on stderr for work that takes more than a moment. `TQDM_DISABLE=1` hides it."""

from collections.abc import Iterable, Iterator, Sized
from typing import TypeVar

from tqdm import tqdm

T = TypeVar("T")


def progress(steps: Iterable[T], label: str) -> Iterator[T]:
    """Yield `steps`. Only the outermost loop draws, since Jupyter cannot redraw stacked bars."""
    if isinstance(steps, Sized) and len(steps) < 2:  # leave the bar to a loop inside
        yield from steps
        return
    with tqdm(steps, desc=label, leave=False, delay=2, mininterval=1) as bar:
        yield from steps if getattr(bar, "pos", 0) else bar
