"""Run each benchmark and print its figures beside their targets. Keep the machine idle."""

import os
import platform
import sys
import tempfile

import torch

from bench import audit, circuits, layers, masked, patching, scorer, shapley
from bench.measure import in_own_process
from slant import SlantError
from slant.errors import check_choice

BENCHMARKS = {
    "scorer": scorer,
    "masked": masked,
    "shapley": shapley,
    "patching": patching,
    "circuits": circuits,
    "layers": layers,
    "audit": audit,
}


def main() -> None:
    print(f"{platform.machine()}, {torch.get_num_threads()} threads, torch {torch.__version__}")
    with tempfile.TemporaryDirectory() as empty:
        os.environ["SLANT_CACHE"] = empty
        for name in sys.argv[1:] or BENCHMARKS:
            check_choice("benchmark", name, BENCHMARKS)
            in_own_process(BENCHMARKS[name].report)  # or the next would inherit its peak memory


if __name__ == "__main__":
    try:
        main()
    except SlantError as error:
        sys.exit(f"slant: {error}")
