"""Starting a Python that sees its own installation and nothing else of this machine."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Iterable, Iterator
from importlib.util import find_spec
from pathlib import Path

from slant.errors import SlantError
from slant.storage.files import DATA, cache_folder

# Programs and shared libraries. Not all of /usr or /etc, where people keep projects and keys.
_SYSTEM = """
    /bin /lib /lib64 /usr/bin /usr/lib /usr/lib64 /usr/local/lib /usr/local/lib64 /nix/store
    /etc/alternatives /etc/ld.so.cache /usr/share/zoneinfo /sys/devices/system/cpu
    /opt/homebrew/Cellar /opt/homebrew/opt /usr/local/Cellar /usr/local/opt /opt/local/lib
"""
# Not the whole prefix, which may be the home folder, or hold a pip.conf with a password.
_OF_A_PREFIX = ("pyvenv.cfg", "lib", "lib64", "Python", "Resources")  # the last two on macOS
_INHERITED = ("LANG", "LC_ALL", "LD_LIBRARY_PATH", "OMP_NUM_THREADS", "SYSTEMROOT")
_SEATBELT = """\
(version 1)
(deny default)
(import "system.sb")
(deny network*)
(allow process-exec process-fork file-read-metadata sysctl-read ipc-posix-sem)
(deny sysctl-read (sysctl-name-prefix "kern.procargs"))
(allow signal process-info* (target same-sandbox))
"""
_WAY_OUT = (
    "If this is already a container or a virtual machine that holds nothing else and has no "
    "network, say so with --in-container."
)


class Sandbox:
    """bubblewrap, or `sandbox-exec` on macOS. It is refused at once if it does not work here.

    `readable` adds to what is seen. `private` is hidden even where it lies in what Python needs.
    """

    def __init__(self, readable: Iterable[Path], private: Iterable[Path]) -> None:
        name = "sandbox-exec" if sys.platform == "darwin" else "bwrap"
        if not (program := shutil.which(name)):
            raise SlantError(
                f"Students' code is run only in a sandbox, and `{name}` is not installed. On "
                "Linux, install bubblewrap (`apt install bubblewrap`); on Windows, do that in "
                f"WSL 2. {_WAY_OUT}"
            )
        self._program = program
        self._view = _view([*_installation(), *readable], [Path.home(), *private])
        with tempfile.TemporaryDirectory() as scratch:
            self._try(Path(scratch))

    def command(self, scratch: Path, sockets: Path) -> list[str]:
        """What starts Python. It can write only in `scratch`, and in `sockets`, which we share."""
        options = _seatbelt if sys.platform == "darwin" else _bubblewrap
        return [self._program, *options(self._view, scratch, sockets), sys.executable]

    def _try(self, scratch: Path) -> None:
        tried = subprocess.run(
            [*self.command(scratch, scratch), "-c", "import slant"],
            cwd=scratch,
            env=environment(scratch),
            capture_output=True,
            text=True,
        )
        if tried.returncode:
            cause = tried.stderr.strip().rpartition("\n")[2] or f"status {tried.returncode}"
            raise SlantError(
                f"Students' code is run only in a sandbox, and {self._program} does not work "
                f"here ({cause}). docs/teaching.md lists the usual causes. {_WAY_OUT}"
            )


def environment(scratch: Path) -> dict[str, str]:
    """Variables that hold no secret, and that make `scratch` the home folder."""
    homes = ("HOME", "USERPROFILE", "TMPDIR", "TEMP")
    return {
        **{name: os.environ[name] for name in _INHERITED if name in os.environ},
        **dict.fromkeys(homes, str(scratch)),
        "USER": "student",
        "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.defpath]),
        "PYTHONPATH": os.pathsep.join(str(Path(entry).absolute()) for entry in sys.path if entry),
        "SLANT_CACHE": str(cache_folder().absolute()),
        "PLOTLY_RENDERER": "plotly_mimetype",  # no browser
        "HF_HUB_OFFLINE": "1",  # these two fail at once, in place of retrying
        "PIP_NO_INDEX": "1",
    }


def _bubblewrap(view: dict[Path, bool], scratch: Path, sockets: Path) -> Iterator[str]:
    yield from ("--unshare-all", "--cap-drop", "ALL", "--new-session", "--die-with-parent")
    yield from ("--proc", "/proc", "--dev", "/dev", "--tmpfs", "/tmp")
    for path, seen in view.items():
        if seen or not path.is_dir():
            yield from ("--ro-bind", str(path) if seen else os.devnull, str(path))
        else:
            yield from ("--tmpfs", str(path))
    python = Path(sys.executable)  # a virtual environment's is a link, and must stay one
    if not _is_seen(python, view):
        yield from ("--symlink", str(python.resolve()), str(python))
    yield from ("--bind", str(sockets), str(sockets))
    yield from ("--tmpfs", str(scratch), "--chdir", str(scratch), "--")


def _seatbelt(view: dict[Path, bool], scratch: Path, sockets: Path) -> Iterator[str]:
    def rule(what: str, path: Path, match: str = "subpath") -> str:
        return f"({what} ({match} {json.dumps(str(path), ensure_ascii=False)}))\n"

    rules = [  # of two that match, the later one holds
        rule(f"{'allow' if seen else 'deny'} file-read-data file-map-executable", path)
        for path, seen in view.items()
    ]
    rules += [rule("allow file*", scratch.resolve())]
    rules += [rule("allow file* network-bind network-inbound", sockets.resolve())]
    rules += [rule("deny file-write-create", sockets.resolve(), "literal")]  # once it is removed
    yield from ("-p", "".join([_SEATBELT, *rules]))


def _installation() -> Iterator[Path]:
    """What Python needs to import slant. Of `sys.path`, that is only where pip has installed."""
    yield from map(Path, _SYSTEM.split())
    yield from map(Path, filter(None, os.environ.get("LD_LIBRARY_PATH", "").split(os.pathsep)))
    yield from (Path(p, part) for p in (sys.prefix, sys.base_prefix) for part in _OF_A_PREFIX)
    yield from (Path(sys.executable).resolve(), Path(sysconfig.get_path("stdlib")), DATA)
    yield from (Path(entry) for entry in sys.path if entry and any(Path(entry).glob("*.dist-info")))
    for package in "slant", "transformer_lens":  # either may be a checkout
        yield from map(Path, getattr(find_spec(package), "submodule_search_locations", ()))


def _view(readable: list[Path], private: list[Path]) -> dict[Path, bool]:
    """Where the view changes, outermost first: whether each path and what it holds are seen."""
    names = {name for p in readable if p.exists() for name in (p.absolute(), p.resolve())}
    wanted = dict.fromkeys(names, True)
    for secret in (path.resolve() for path in private if path.exists()):
        for name in (name for name in names if secret.is_relative_to(name.resolve())):
            wanted[name / secret.relative_to(name.resolve())] = False
    view: dict[Path, bool] = {}
    for path, seen in sorted(wanted.items()):
        if seen != _is_seen(path, view):
            view[path] = seen
    return view


def _is_seen(path: Path, view: dict[Path, bool]) -> bool:
    return next((view[each] for each in (path, *path.parents) if each in view), False)
