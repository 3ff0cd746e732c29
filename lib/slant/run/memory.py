"""Backing off when a batch does not fit in memory."""

import logging
import re
from collections.abc import Callable
from typing import TypeVar

import torch

from slant.errors import SlantError

T = TypeVar("T")

log = logging.getLogger(__name__)


def ran_out(error: BaseException) -> bool:
    """Whether an error is how Python, PyTorch or the system says that memory is full."""
    said = re.search(
        "out of memory|(can't|cannot) allocate memory|not enough memory", str(error), re.I
    )
    return isinstance(error, MemoryError) or said is not None


def within_memory(work: Callable[[int], T], budget: int) -> T:
    """`work(budget)`, begun again with half the budget whenever memory runs out.

    Linux may kill a process that fills the CPU's memory, and give it no such warning.
    """
    while budget:
        try:
            return work(budget)
        except (MemoryError, RuntimeError) as error:
            if not ran_out(error):
                raise
        budget //= 2  # out here, the failed attempt's tensors have been freed
        torch.cuda.empty_cache()
        log.info("Memory ran out, so batches are being halved.")
    raise SlantError(
        "Memory ran out on a single text. Try --dtype bfloat16, shorter texts, or a larger device."
    )
