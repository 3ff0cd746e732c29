"""Where slant's files live, and how they are written."""

import os
import re
import uuid
from pathlib import Path, PureWindowsPath

import platformdirs

from slant.errors import SlantError

_PACKAGE = Path(__file__).parents[1]
# A wheel carries data/ and notebooks/ inside the package; a checkout keeps them at its top.
IN_CHECKOUT = not (_PACKAGE / "notebooks").is_dir()
ROOT = _PACKAGE.parents[1] if IN_CHECKOUT else _PACKAGE
DATA = ROOT / "data"
NOTEBOOKS = ROOT / "notebooks"
_HUB_NAME = r"(\w[\w.-]*/)?\w[\w.-]*(@[\w./-]+)?"  # with any revision


def cache_folder() -> Path:
    """Where computed results are kept: `SLANT_CACHE`, or the user's cache folder."""
    return _folder("SLANT_CACHE", "results")


def benchmark_folder() -> Path:
    """Where public benchmarks are kept: `SLANT_DATA`, or the user's cache folder."""
    return _folder("SLANT_DATA", "data")


def _folder(variable: str, default: str) -> Path:
    return Path(
        os.environ.get(variable) or platformdirs.user_cache_path("slant") / default
    ).expanduser()


def shareable_name(name: str | Path) -> str:
    """What a page or a record calls a model or a file: a Hub name whole, and a path by its end."""
    text = str(name)
    if not text or (re.fullmatch(_HUB_NAME, text) and not Path(text).exists()):
        return text
    return PureWindowsPath(os.path.abspath(Path(text).expanduser())).name  # noqa: PTH100


def check_suffix(path: Path, allowed: tuple[str, ...]) -> None:
    if path.suffix.lower() not in allowed or path.is_dir():
        raise SlantError(f"{path} will not do. Name a file that ends in {' or '.join(allowed)}.")


def write_atomically(path: Path, content: bytes) -> None:
    """For slant's own stores: a reader, or a crash, sees the old file or the new, never a part."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{uuid.uuid4().hex}")
    try:
        draft.write_bytes(content)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
