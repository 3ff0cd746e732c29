"""What the options that several commands share come to."""

import argparse

from slant.errors import SlantError
from slant.models import Model, load


def load_model(options: argparse.Namespace, name: str | None = None) -> Model:
    return load(name or options.model, options.device, options.dtype)


def check_counts(options: argparse.Namespace, **least: int) -> None:
    for name, low in least.items():
        if (given := vars(options)[name]) is not None and given < low:
            raise SlantError(f"--{name} is {given}. Give a whole number, {low} or more.")
