"""Driving the Python in which one submission runs. Nothing that comes back from it is trusted."""

import json
import os
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from queue import Empty, Queue
from typing import Any

from slant.course.sandbox import Sandbox, environment
from slant.errors import SlantError

START_UP = 300  # seconds, for Python and the imports
GRACE = 10  # seconds in which a step must heed its interrupt
OVERRUNS = 3  # after which a submission is given up
MAX_LINE = 10_000  # bytes


class Stopped(Exception):
    """The kernel is of no further use."""


class Kernel:
    """Runs cells and checks, each for `timeout` seconds at most. What goes wrong is in `notes`."""

    def __init__(self, process: Any, timeout: float, notes: list[str]) -> None:
        self._process, self._timeout, self._notes = process, timeout, notes
        self._overruns = 0

    def start(self, imports: str) -> None:
        """No student's code has run yet, so a failure is the installation's, and costs no marks."""
        self._send({"imports": imports})
        last = "no message"
        while (line := self._line(START_UP)) != "ready\n":
            if not line:
                cause = f"no answer in {START_UP} s" if line is None else last
                raise SlantError(
                    f"The Python that runs submissions did not start ({cause}). Install slant "
                    "and all that it needs in one virtual environment, and grade with that."
                )
            last = line.strip() or last

    def run(self, code: str, name: str) -> None:
        self._step(name, {"code": code})

    def check(self, number: str) -> tuple[bool, str]:
        reply = self._step(f"Exercise {number}", {"exercise": number})
        return reply.get("passed") is True, _printable(reply.get("words", "did not finish."))

    def _step(self, name: str, step: dict[str, Any]) -> dict[str, Any]:
        self._send(step | {"limit": self._timeout})
        overran = f"{name} ran for over {self._timeout:g} s"
        if (line := self._line(self._timeout + GRACE)) is None:
            raise Stopped(f"{overran}, and could not be interrupted, so marking stopped.")
        try:
            reply = dict(json.loads(line))
        except (ValueError, TypeError, RecursionError):
            raise Stopped(f"{name} killed the kernel, so marking stopped.") from None
        if "raised" in reply:
            self._notes.append(f"{name} raised {_printable(reply['raised'])}.")
        if "overran" in reply:
            self._notes.append(f"{overran}, and was interrupted.")
            self._overruns += 1
            if self._overruns == OVERRUNS:
                raise Stopped("Marking stopped there.")
        return reply

    def _send(self, message: dict[str, Any]) -> None:
        def write() -> None:
            with suppress(OSError, ValueError):  # it has died, which reading will show
                self._process.stdin.write(f"{json.dumps(message)}\n".encode())

        threading.Thread(target=write, daemon=True).start()  # it may have stopped listening

    def _line(self, limit: float) -> str | None:
        """The next line: empty if the kernel has died, and None if none comes in time."""
        lines: Queue[bytes] = Queue()

        def read() -> None:
            with suppress(OSError, ValueError):
                lines.put(self._process.stdout.readline(MAX_LINE))

        threading.Thread(target=read, daemon=True).start()
        try:
            return lines.get(timeout=limit).decode(errors="replace").replace("\r", "")
        except Empty:
            return None


@contextmanager
def started(
    sandbox: Sandbox | None, imports: str, timeout: float, notes: list[str]
) -> Iterator[Kernel]:
    """A fresh kernel that has made `imports`, in an empty folder that is also its home."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        python = sandbox.command(Path(scratch)) if sandbox else [sys.executable]
        with subprocess.Popen(
            [*python, "-m", "slant.course.shell"],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            cwd=scratch,
            env=environment(Path(scratch)),
            start_new_session=True,
        ) as process:
            try:
                (kernel := Kernel(process, timeout, notes)).start(imports)
                yield kernel
            finally:
                _kill(process)


def _kill(process: subprocess.Popen[bytes]) -> None:
    """With all that it has started."""
    if sys.platform == "win32":
        process.kill()
    else:
        with suppress(ProcessLookupError, PermissionError):  # it has ended
            os.killpg(process.pid, signal.SIGKILL)


def _printable(value: Any) -> str:
    """Short, and with nothing that a terminal would obey or an encoder refuse."""
    return "".join(letter if letter.isprintable() else " " for letter in str(value)[:300])
