"""A disk cache of tensors, keyed by everything that went into them.

Long work is stored in small pieces, so an interrupted run resumes where it stopped.
"""

import dataclasses
import functools
import json
import logging
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
import safetensors.torch
import torch
import xxhash
from safetensors import SafetensorError
from torch import Tensor

from slant.storage.files import cache_folder, write_atomically
from slant.storage.provenance import code_version

FORMAT = 1
Entry: TypeAlias = dict[str, Tensor]

log = logging.getLogger(__name__)


def digest(*parts: Any) -> str:
    """A hash of plain values, arrays, tensors and dataclasses of those."""
    text = json.dumps(parts, default=describe, sort_keys=True)
    return xxhash.xxh3_128_hexdigest(text.encode())


def describe(value: Any) -> Any:
    """Plain values that have the same digest as `value`."""
    if isinstance(value, Tensor):
        # Reading in memory order spares a copy of transposed weights.
        order = sorted(range(value.ndim), key=value.stride, reverse=True)
        flat = value.detach().permute(order).cpu().contiguous().view(-1)
        content = xxhash.xxh3_128_hexdigest(flat.view(torch.uint8).numpy().data)
        return str(value.dtype), value.shape, order, content
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if dataclasses.is_dataclass(value):
        aside = {field.name for field in dataclasses.fields(value) if not field.compare}
        return type(value).__name__, {k: v for k, v in vars(value).items() if k not in aside}
    raise TypeError(f"A {type(value).__name__} cannot be part of a cache key.")


def cached(method: str, key: Any, compute: Callable[[], Entry]) -> Entry:
    """The stored result of `compute`, which runs only if there is none or it is damaged."""
    path = cache_folder() / f"v{FORMAT}" / method / f"{digest(code_version(), key)}.safetensors"
    try:
        entry = safetensors.torch.load(path.read_bytes())
        if torch.equal(entry.pop("checksum"), _checksum(entry)):
            return entry
        raise SafetensorError("wrong checksum")
    except (FileNotFoundError, NotADirectoryError):
        pass
    except (OSError, SafetensorError, KeyError):
        log.warning("The cache entry %s is damaged, so it is being recomputed.", path)

    entry = {name: value.detach().cpu().contiguous() for name, value in compute().items()}
    content = safetensors.torch.save(
        entry | {"checksum": _checksum(entry)}, {"format": str(FORMAT)}
    )
    try:
        write_atomically(path, content)
    except OSError as error:
        _warn_once(
            f"Results are not being cached in {cache_folder()} ({error.strerror}). "
            "Set SLANT_CACHE to a folder that you can write to."
        )
    return entry


def _checksum(entry: Entry) -> Tensor:
    flat = {name: (value.shape, value.flatten()) for name, value in entry.items()}
    return torch.tensor(list(bytes.fromhex(digest(flat))), dtype=torch.uint8)


_warn_once = functools.cache(log.warning)
