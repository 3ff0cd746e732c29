"""How much memory a model will take, from its settings alone, and whether there is that much."""

from contextlib import suppress
from pathlib import Path

import psutil
import torch

from slant.errors import SlantError
from slant.model.checkpoints import read_config
from slant.model.diagnosis import reading

GB = 1e9
LOADED, BATCH = 1.2 * GB, 0.8 * GB  # the libraries; a batch, and streams to resume from
WORKING = 1.2  # bytes a parameter, for more of those streams and for the layer being changed
TRAINING = 20  # in their place: gradients, Adam's two moments, narrow copies and activations
SMALL = 1e7  # parameters, whose batches are far smaller too
_CONTAINER = Path("/sys/fs/cgroup/memory.max")


def needed(parameters: int, dtype: torch.dtype, working: float = WORKING) -> float:
    """In bytes, at the peak of a sweep."""
    return LOADED + BATCH + parameters * (dtype.itemsize + working)


def check_room(
    name: str, dtype: torch.dtype, device: torch.device, working: float = WORKING
) -> float:
    """Refuse a model that cannot fit, before any of its weights is downloaded. Gives its need."""
    from transformers import AutoModel

    config = read_config(name)
    with reading(name), torch.device("meta"):
        count = AutoModel.from_config(config.get_text_config()).num_parameters()
    free, need = _free(device) + LOADED, needed(count, dtype, working)
    if need <= free or count < SMALL:
        return need
    fitting = max(0, free - LOADED - BATCH) / (dtype.itemsize + working)
    halved = working == WORKING and needed(count, torch.bfloat16) <= free
    raise SlantError(
        f"{name} has {count / 1e9:.2g} billion parameters and needs about {need / GB:.1f} GB, but "
        f"there are {free / GB:.1f} GB on {device}. That has room for {fitting / 1e9:.2g} billion. "
        + "It would fit with --dtype bfloat16 (SLANT_DTYPE). " * halved
        + "Free some memory, or choose a smaller model or a larger device."
    )


def _free(device: torch.device) -> float:
    if device.type == "cuda":
        return torch.cuda.mem_get_info(device)[0]
    with suppress(OSError, ValueError):  # there is no container, or it says "max"
        return min(psutil.virtual_memory().available, int(_CONTAINER.read_text()))
    return float(psutil.virtual_memory().available)
