"""How slant knows its own files: by a receipt for each, in a hidden folder beside it.

A receipt holds the kind of output and a hash of its content. It holds no path, so a folder can be
moved, copied or shared with its receipts.
"""

import hashlib
import json
from pathlib import Path
from typing import Any

import xxhash

FORMAT = 1
FOLDER = ".slant"


def place(path: Path) -> Path:
    return path.parent / FOLDER / f"{path.name}.receipt"


def fingerprint(content: Path | bytes) -> str:
    if isinstance(content, bytes):
        return xxhash.xxh3_128_hexdigest(content)
    with content.open("rb") as file:
        return hashlib.file_digest(file, xxhash.xxh3_128).hexdigest()


def encode(**fields: Any) -> bytes:
    return f"{json.dumps({'format': FORMAT} | fields)}\n".encode()


def read(receipt: Path) -> dict[str, Any]:
    """One that is missing, damaged or of an unknown format vouches for nothing."""
    try:
        stored = json.loads(receipt.read_bytes())
        return stored if stored["format"] == FORMAT else {}
    except (FileNotFoundError, NotADirectoryError, ValueError, KeyError, TypeError):
        return {}


def objection(path: Path, kind: str) -> str | None:
    """Why an output of this kind may not take the place of the file at `path`."""
    if not (receipt := read(place(path))):
        return "already exists, and slant has no record of writing it"
    if receipt.get("kind") != kind:
        return f"is part of another kind of result ({receipt.get('kind')}, not {kind})"
    if receipt.get("xxh3_128") != fingerprint(path):
        return "has been edited since slant wrote it"
    return None
