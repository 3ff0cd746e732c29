"""Backing off when a batch does not fit in memory."""

import logging
from collections.abc import Callable
from typing import TypeVar

import torch

from slant.errors import SlantError

T = TypeVar("T")

log = logging.getLogger(__name__)


def within_memory(work: Callable[[int], T], budget: int) -> T:
    """`work(budget)`, begun again with half the budget whenever memory runs out.

    Linux may kill a process that fills the CPU's memory, and give it no such warning.
    """
    while budget:
        try:
            return work(budget)
        except (MemoryError, RuntimeError) as error:
            if isinstance(error, RuntimeError) and not any(
                words in str(error) for words in ("out of memory", "can't allocate memory")
            ):
                raise
        budget //= 2  # out here, the failed attempt's tensors have been freed
        torch.cuda.empty_cache()
        log.info("Memory ran out, so batches are being halved.")
    raise SlantError(
        "Memory ran out on a single text. Try --dtype bfloat16, shorter texts, or a larger device."
    )
