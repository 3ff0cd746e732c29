"""When a result was made, and by which code."""

import functools
import json
import platform
import subprocess
from datetime import UTC, datetime
from importlib.metadata import distribution, version
from pathlib import Path
from typing import Any

import xxhash

from slant.storage.files import IN_CHECKOUT, ROOT

_PACKAGES = ("slant", "torch", "transformer-lens", "transformers")


def provenance() -> dict[str, Any]:
    """The `date`, `python` and `versions`, and slant's `commit` where that is known."""
    return {
        "date": datetime.now(UTC).date().isoformat(),
        "python": platform.python_version(),
        "versions": {name: version(name) for name in _PACKAGES},
        **(_checked_out() if IN_CHECKOUT else _installed()),
    }


@functools.cache
def code_version() -> str:
    """A hash of slant's source, and of the versions of all that it computes with."""
    sources = [path.read_bytes() for path in sorted(Path(__file__).parents[1].rglob("*.py"))]
    versions = [version(name).encode() for name in (*_PACKAGES, "numpy", "scikit-learn")]
    return xxhash.xxh3_128_hexdigest(b"\0".join([*sources, *versions]))


def _checked_out() -> dict[str, Any]:
    # Told where the repository is, git does not look for one in the folders above.
    git = ["git", "--no-optional-locks", "--git-dir=.git", "--work-tree=."]
    try:
        commit, changes = (
            subprocess.check_output([*git, *asked], cwd=ROOT, stderr=subprocess.DEVNULL)
            for asked in (["rev-parse", "HEAD"], ["status", "--porcelain", "-unormal", "lib"])
        )
    except (OSError, subprocess.CalledProcessError):  # no git, or a copy without its history
        return {}
    return {"commit": commit.decode().strip(), "uncommitted_changes": bool(changes)}


def _installed() -> dict[str, Any]:
    """pip notes the commit when it installs from a repository."""
    origin = json.loads(distribution("slant").read_text("direct_url.json") or "{}")
    return {"commit": origin["vcs_info"]["commit_id"]} if "vcs_info" in origin else {}


def stamp() -> str:
    """The same in one line, for under a table or a figure."""
    made = provenance()
    versions = ", ".join(f"{name} {number}" for name, number in made["versions"].items())
    changed = ", with changes" * made.get("uncommitted_changes", False)
    commit = f"; commit {made['commit'][:7]}{changed}" if "commit" in made else ""
    return f"Made on {made['date']} with {versions}{commit}."
