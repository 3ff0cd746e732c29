"""`slant data`: download and check the public benchmarks."""

import argparse

from slant.benchmarks.sources import FOLDERS, SOURCES, fetch


def data(_: argparse.Namespace) -> None:
    for name in *SOURCES, *FOLDERS:
        print(f"{name}: {fetch(name)}")
