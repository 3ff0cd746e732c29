"""The `slant` command. Results go to stdout; progress and messages go to stderr.

Each command is the function of its name in the module `<name>_command`. That is imported only
when it runs, so that `--help` answers at once.
"""

import argparse
import logging
import os
import sys
from collections.abc import Sequence
from importlib import import_module

from slant.cli import parser
from slant.errors import SlantError

log = logging.getLogger("slant")


def main(arguments: Sequence[str] | None = None) -> int:
    handler = logging.StreamHandler()
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    log.propagate = False
    try:
        _run(parser.parse(arguments))
    except (SlantError, OSError) as error:
        print(f"slant: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("\nslant: interrupted. Run the same command to resume.", file=sys.stderr)
        return 130
    finally:
        log.removeHandler(handler)
        log.propagate = True
    return 0


def _run(options: argparse.Namespace) -> None:
    """The device, dtype and scheduler travel in the environment, and so reach kernels too."""
    given = {f"SLANT_{n.upper()}": vars(options).get(n) for n in ("device", "dtype", "scheduler")}
    before = dict(os.environ)
    os.environ.update({name: value for name, value in given.items() if value})
    try:
        if given["SLANT_SCHEDULER"]:
            import_module("slant.run.jobs").connect(given["SLANT_SCHEDULER"]).close()
        getattr(import_module(f"slant.cli.{options.command}_command"), options.command)(options)
    finally:
        os.environ.clear()
        os.environ.update(before)
