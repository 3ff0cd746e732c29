"""Timing, peak memory, and how a figure is printed."""

import multiprocessing
import resource
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import TypeVar

T = TypeVar("T")
MODEL = "openai-community/gpt2"


def timed(work: Callable[[], T]) -> tuple[T, float]:
    """The result of `work`, and the seconds that it took."""
    started = time.perf_counter()
    return work(), time.perf_counter() - started


def in_own_process(work: Callable[[], T]) -> tuple[T, float]:
    """The result of `work`, and the peak memory in GB of a process that did nothing else."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_with_peak, work).result()


def _with_peak(work: Callable[[], T]) -> tuple[T, float]:
    result, unit = work(), 1 if sys.platform == "darwin" else 1024
    return result, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e9


def show(name: str, figure: str) -> None:
    print(f"  {name:<48}{figure}", flush=True)


def check(name: str, figure: str, target: str, met: bool) -> None:
    show(name, f"{figure:<12}target {target}: {'met' if met else 'MISSED'}")
