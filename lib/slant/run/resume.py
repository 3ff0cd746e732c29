"""Skipping the layers below an edit.

An edit that starts at layer L leaves the stream that enters L as it was. A sweep over edits
therefore keeps that stream in memory, and runs only the layers from L up.
"""

from collections import OrderedDict
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

from torch import Tensor

from slant.model.lens import Model, standing_in
from slant.model.weights import rewritten_layers

MAX_BYTES = 512 * 2**20  # all of StereoSet's intrasentence part at six of GPT-2's layers

_streams: OrderedDict[str, Tensor] = OrderedDict()  # least recently used first


def cuts(model: Model, hooked_layers: Collection[int]) -> list[int]:
    """The layers whose incoming stream another edit may well share.

    Those are where a run of changed weights begins or ends, up to the first hook.
    """
    depth, changed = model.cfg.n_layers, rewritten_layers(model)
    first_hook = min(hooked_layers, default=depth)
    return [
        layer
        for layer in range(1, min(first_hook + 1, depth))
        if layer == first_hook or (layer in changed) != (layer - 1 in changed)
    ]


@contextmanager
def resuming(model: Model, keys: Sequence[str], stops: Collection[int]) -> Iterator[None]:
    """Start one forward pass as near below the last of `stops` as a stored stream allows.

    `keys[L]` names the batch and the weights below layer L. The skipped blocks are made to return
    the stored stream, so the model's own forward pass still builds the masks and rotary angles.
    The stream is stored at each of `stops` that the pass goes through.
    """
    start = next((at for at in range(max(stops), 0, -1) if keys[at] in _streams), 0)

    def store(key: str, block: Any, args: Any, output: Any) -> None:
        if isinstance(output, Tensor):  # blocks that return more cannot be skipped
            _keep(key, output.clone())

    with ExitStack() as stack:
        if start:
            _streams.move_to_end(keys[start])
            stream = _streams[keys[start]].clone()  # some blocks add to their input in place
            for block in list(model.blocks)[:start]:
                stack.enter_context(standing_in(block, lambda *args, **keywords: stream))
        for at in stops:
            if at > start:
                hook = partial(store, keys[at])
                stack.enter_context(model.blocks[at - 1].register_forward_hook(hook))
        yield


def _keep(key: str, stream: Tensor) -> None:
    _streams[key] = stream
    while sum(kept.nbytes for kept in _streams.values()) > MAX_BYTES:
        _streams.popitem(last=False)
