"""Taking local paths out of a run's notebooks and records, which people pass on."""

import html
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from nbformat import NotebookNode, from_dict

from slant.storage.files import shareable_name


class PathHider:
    """Shortens, wherever they occur, the local paths among the settings that it is given."""

    def __init__(self, *given: Any) -> None:
        self._names: dict[str, str] = {}
        _each_text(list(given), self._learn)
        forms = "|".join(map(re.escape, sorted(self._names, key=len, reverse=True))) or "(?!)"
        self._pattern = re.compile(rf"(?<![\w./-])(?:{forms})(?![\w-])")

    def __call__(self, value: Any) -> Any:
        return _each_text(value, lambda text: self._pattern.sub(lambda m: self._names[m[0]], text))

    def clean(self, notebook: NotebookNode) -> None:
        del notebook.metadata["papermill"]
        for cell in notebook.cells:
            if "injected-parameters" in cell.metadata.get("tags", ()):
                cell.source = self(cell.source)
            if "outputs" in cell:
                cell.outputs = from_dict(self(cell.outputs))

    def _learn(self, text: str) -> None:
        if (name := shareable_name(text)) == text:
            return
        path = Path(text).expanduser()
        for form in map(str, (text, path, path.absolute(), path.resolve())):
            if re.search(r"\w", form):  # "." is also a full stop
                self._names |= dict(zip(_spellings(form), _spellings(name), strict=True))


def _spellings(text: str) -> list[str]:
    """In papermill's cell of parameters, in HTML, and plain."""
    return [text.encode("unicode_escape").decode(), html.escape(text), text]


def _each_text(value: Any, change: Callable[[str], Any]) -> Any:
    if isinstance(value, Mapping):
        return {_each_text(key, change): _each_text(each, change) for key, each in value.items()}
    if isinstance(value, list):
        return [_each_text(each, change) for each in value]
    return change(value) if isinstance(value, str) else value
