"""The Jupyter kernel in which one submission runs. Nothing that comes back from it is trusted."""

import logging
import shutil
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from subprocess import DEVNULL
from typing import Any

from jupyter_client.kernelspec import KernelSpec
from jupyter_client.manager import AsyncKernelManager
from jupyter_core.utils import run_sync
from nbclient import NotebookClient
from nbclient.exceptions import CellTimeoutError
from nbformat.v4 import new_code_cell, new_notebook

from slant.course.sandbox import Sandbox, environment
from slant.errors import SlantError

START_UP = 300  # seconds, for Python and the imports
GRACE = 10  # seconds in which a step must heed its interrupt
OVERRUNS = 3  # after which a submission is given up


class Stopped(Exception):
    """The kernel is of no further use."""


class _Manager(AsyncKernelManager):
    kernel_spec: Any = None  # ours, and never an installed one


class Kernel(NotebookClient):
    """Runs cells and checks, each for `timeout` seconds at most. What goes wrong is in `notes`."""

    km: Any
    timeout: Any
    overruns = 0

    def __init__(self, manager: _Manager, notes: list[str]) -> None:
        super().__init__(new_notebook(cells=[new_code_cell()]), manager, allow_errors=True)
        self.notes, self.log = notes, logging.Logger("kernel", logging.CRITICAL)
        self.interrupt_on_timeout, self.error_on_timeout = True, {"overran": True}
        self.raise_on_iopub_timeout, self.iopub_timeout = True, GRACE
        self.timeout = self.startup_timeout = START_UP

    def process_message(self, msg: dict[str, Any], *where: Any) -> None:
        """Outputs are dropped, since a submission can make any amount of them."""
        if msg["msg_type"] == "status":
            super().process_message(msg, *where)

    def check(self, number: str) -> tuple[bool, str]:
        match self.run(f"%mark {number}", f"Exercise {number}"):
            case {"payload": [*_, {"passed": passed, "words": words}]}:
                return passed is True, _printable(words)
        return False, "did not finish."

    def run(self, code: str, name: str) -> dict[str, Any]:
        """Gives the kernel's reply."""
        reply: dict[str, Any] = {}
        self.on_cell_executed = lambda execute_reply, **_: reply.update(execute_reply["content"])
        overran = f"{name} ran for over {self.timeout} s"
        # nbclient's own clock stands still for as long as messages keep coming.
        watchdog = threading.Timer(self.timeout + 2 * GRACE, self.km.provisioner.process.kill)
        watchdog.start()
        try:
            self.execute_cell(new_code_cell(code), 0)
        except CellTimeoutError:
            raise Stopped(f"{overran}, and could not be interrupted, so marking stopped.") from None
        except Exception:  # it has died, or has sent something that no kernel would
            raise Stopped(f"{name} killed the kernel, so marking stopped.") from None
        finally:
            watchdog.cancel()
        if "ename" in reply:
            self.notes.append(f"{name} raised {_printable(reply['ename'])}.")
        if "overran" in reply:
            self.notes.append(f"{overran}, and was interrupted.")
            self.overruns += 1
            if self.overruns == OVERRUNS:
                raise Stopped("Marking stopped there.")
        return reply


@contextmanager
def started(
    sandbox: Sandbox | None, imports: str, timeout: int, notes: list[str]
) -> Iterator[Kernel]:
    """A fresh kernel that has made `imports`, in an empty folder that is also its home."""
    with ExitStack() as stack:
        home, sockets = (
            Path(stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True)))
            for _ in range(2)
        )
        # The sandbox has no network, and a signal would end it instead of reaching the kernel.
        manager = _Manager(transport="ipc", ip=f"{sockets}/k", connection_file=f"{sockets}/k.json")
        python = sandbox.command(home, sockets) if sandbox else [sys.executable]
        command = [*python, "-m", "ipykernel_launcher", "-f", manager.connection_file]
        manager.kernel_spec = KernelSpec(argv=command, interrupt_mode="message")
        kernel = Kernel(manager, notes)
        # A kernel quits when it cannot see its parent, so the sandbox does that watching for it.
        options = {"stdout": DEVNULL, "stderr": DEVNULL, "independent": bool(sandbox)}
        kernel.start_new_kernel(cwd=home, env=environment(home), **options)
        stack.callback(run_sync(manager.shutdown_kernel), now=True)  # with all that it has started
        try:
            stack.callback(kernel.start_new_kernel_client().stop_channels)
            reply = kernel.run(f"%load_ext slant.course.exercises\n{imports}", "An import")
            if reply["status"] != "ok":
                raise Stopped(f"{reply.get('ename', 'timeout')}: {reply.get('evalue', START_UP)}")
        except (RuntimeError, Stopped) as error:  # no student's code has run, so it costs no marks
            raise SlantError(
                f"The Python that runs submissions did not start ({error}). Install slant "
                "and all that it needs in one virtual environment, and grade with that."
            ) from error
        # Open connections outlive their folder. Without it, a submission can write nothing outside
        # the sandbox, and cannot swap a socket for a link to another.
        shutil.rmtree(sockets)
        kernel.timeout = timeout
        yield kernel


def _printable(value: Any) -> str:
    """Short, and with nothing that a terminal would obey or an encoder refuse."""
    return "".join(letter if letter.isprintable() else " " for letter in str(value)[:300])
