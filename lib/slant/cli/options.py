"""Checks on the options that several commands share."""

import argparse

from slant.errors import SlantError


def check_counts(options: argparse.Namespace, **least: int) -> None:
    for name, low in least.items():
        if (given := vars(options)[name]) is not None and given < low:
            raise SlantError(f"--{name} is {given}. Give a whole number, {low} or more.")
