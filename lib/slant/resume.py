"""Skipping the layers below an edit.

An edit that starts at layer L leaves the stream that enters L as it was. A sweep over edits
therefore keeps that stream in memory, and runs only the layers from L up.
"""

from collections import OrderedDict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from torch import Tensor

from slant.models import Model, standing_in

MAX_BYTES = 512 * 2**20  # all of StereoSet's intrasentence part at six of GPT-2's layers

_streams: OrderedDict[tuple[str, int], Tensor] = OrderedDict()  # least recently used first


@contextmanager
def resuming(model: Model, key: str, layer: int) -> Iterator[None]:
    """Start one forward pass as near below `layer` as a stored stream allows, and store it there.

    `key` names the weights and the batch. The skipped blocks are made to return the stored
    stream, so the model's own forward pass still builds the masks and rotary angles.
    """
    start = next((at for at in range(layer, 0, -1) if (key, at) in _streams), 0)
    with ExitStack() as stack:
        if start:
            _streams.move_to_end((key, start))
            stream = _streams[key, start].clone()  # some blocks add to their input in place
            for block in list(model.blocks)[:start]:
                stack.enter_context(standing_in(block, lambda *args, **keywords: stream))
        if start < layer:

            def store(block: Any, args: Any, output: Any) -> None:
                if isinstance(output, Tensor):  # blocks that return more cannot be skipped
                    _keep((key, layer), output.clone())

            stack.enter_context(model.blocks[layer - 1].register_forward_hook(store))
        yield


def _keep(key: tuple[str, int], stream: Tensor) -> None:
    _streams[key] = stream
    while sum(kept.nbytes for kept in _streams.values()) > MAX_BYTES:
        _streams.popitem(last=False)
