"""Run each benchmark and print its figures beside their targets. Keep the machine idle."""

import os
import platform
import sys
import tempfile

import torch

from bench import scorer, shapley
from slant import SlantError


def main() -> None:
    print(f"{platform.machine()}, {torch.get_num_threads()} threads, torch {torch.__version__}")
    with tempfile.TemporaryDirectory() as empty:
        os.environ["SLANT_CACHE"] = empty
        scorer.report()
        shapley.report()


if __name__ == "__main__":
    try:
        main()
    except SlantError as error:
        sys.exit(f"slant: {error}")
