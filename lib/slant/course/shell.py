"""The program that runs one submission, inside the sandbox. `slant.course.kernel` drives it.

It reads a line of JSON for each step, and answers with one. Pipes need neither a network nor a
shared folder, and a Jupyter kernel needs one or the other.
"""

import json
import os
import signal
import sys
import threading
from typing import Any

from IPython.core.interactiveshell import InteractiveShell

from slant.course.checking import EXERCISES, outcome


class _Shell(InteractiveShell):
    def enable_gui(self, gui: str | None = None) -> None:
        """`%matplotlib inline` asks for this. Nothing is drawn."""


def serve() -> None:
    steps, replies = os.fdopen(os.dup(0)), os.fdopen(os.dup(1), "w")
    shell = _Shell.instance()
    exec(json.loads(steps.readline())["imports"], shell.user_ns)
    sys.stdout.flush()
    nowhere = os.open(os.devnull, os.O_RDWR)
    for stream in 0, 1, 2:
        os.dup2(nowhere, stream)
    print("\nready", file=replies, flush=True)
    for line in steps:
        print(json.dumps(_timed(shell, json.loads(line))), file=replies, flush=True)


def _timed(shell: InteractiveShell, step: dict[str, Any]) -> dict[str, Any]:
    overran, reply = threading.Event(), {}

    def interrupt() -> None:
        overran.set()
        if sys.platform == "win32":
            signal.raise_signal(signal.SIGINT)
        else:  # which also ends a sleep
            signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGINT)

    signal.signal(signal.SIGINT, signal.default_int_handler)
    (timer := threading.Timer(step["limit"], interrupt)).start()
    try:
        reply = _take(shell, step)
        signal.signal(signal.SIGINT, signal.SIG_IGN)
    except BaseException as error:  # an interrupt, or an answer that calls `sys.exit`
        reply = {"raised": type(error).__name__}
    timer.cancel()
    return {"overran": True} if overran.is_set() else reply


def _take(shell: InteractiveShell, step: dict[str, Any]) -> dict[str, Any]:
    if number := step.get("exercise"):
        passed, words = outcome(number, shell.user_ns.get(EXERCISES[number].answer))
        return {"passed": passed, "words": words[:300]}
    ran = shell.run_cell(step["code"])
    return (
        {} if ran.success else {"raised": type(ran.error_before_exec or ran.error_in_exec).__name__}
    )


if __name__ == "__main__":
    serve()
