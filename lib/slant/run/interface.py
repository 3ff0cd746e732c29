"""What a method may ask of a runner. `entry.runner_for` picks one."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from types import MappingProxyType
from typing import Any, ClassVar, TypeAlias, TypeVar

import torch
from accelerate.utils.memory import should_reduce_batch_size
from jaxtyping import Float, Int
from torch import Tensor

from slant.errors import SlantError
from slant.model.lens import device_of, evaluating
from slant.model.registry import Change
from slant.model.state import State
from slant.progress import progress
from slant.run.packing import Batch
from slant.storage.cache import Entry
from slant.values.metrics import Logits
from slant.values.spans import Span

T = TypeVar("T")
# A method's own changes for one pass, by hook. They come after any edits, and may only look.
Taps: TypeAlias = Mapping[str, Change]
NO_TAPS: Taps = MappingProxyType({})
TOKEN_BUDGET = 1024  # slots in a batch; on a CPU, larger ones are no faster

log = logging.getLogger(__name__)


class Runner(ABC):
    """A way to run a model as one call finds it. Keep none for the next call."""

    shares_prefixes: ClassVar[bool]

    def __init__(self, state: State) -> None:
        self.state, self.model, self.device = state, state.model, device_of(state.model)

    @abstractmethod
    def batches(
        self, spans: Sequence[Span], budget: int, predicting: bool, tapped: bool
    ) -> list[Batch]:
        """If only `predicting`, a last token needs no slot; unless `tapped`, nor does a context."""

    @abstractmethod
    def together(self, spans: Sequence[Span]) -> Batch:
        """One batch, in which each span's `ids[first:]` have slots that no other shares."""

    @abstractmethod
    def run(self, batch: Batch, taps: Taps, stop: int, copies: int = 1) -> Any:
        """Pass a batch through the layers below `stop`, for the sake of the taps."""

    @abstractmethod
    def logits(
        self, batch: Batch, slots: Int[Tensor, " read"], taps: Taps = NO_TAPS, copies: int = 1
    ) -> Logits:
        """The logits after `slots`, in each copy of the batch. A tap tells the copies apart.

        Until one does, a batch of one row may be run just once.
        """

    def narrow(self) -> None:  # noqa: B027
        """Give up some precision for speed, where that pays. It is for many passes of training."""

    def read(
        self, batch: Batch, hooks: Sequence[str], taps: Taps = NO_TAPS, copies: int = 1
    ) -> dict[str, Float[Tensor, "_slot _column"]]:
        """What passes through each hook, copy after copy. Only the layers they need are run."""
        seen = {}

        def keep(name: str, activation: Tensor, positions: Tensor) -> Tensor:
            seen[name] = activation.flatten(0, 1).float().cpu()
            return activation

        stop = max(layer_of(hook, self.model.cfg.n_layers) for hook in hooks) + 1
        taps = {**taps, **{hook: partial(keep, hook) for hook in hooks}}
        self.run(batch, taps, min(stop, self.model.cfg.n_layers), copies)
        if silent := [hook for hook in hooks if hook not in seen]:
            raise SlantError(f"The hook {silent[0]!r} never fires in this model. Choose another.")
        return seen

    def cached(self, method: str | None, inputs: Any, compute: Callable[[], Entry]) -> Entry:
        """With no `method`, nothing is stored."""
        key = type(self).__name__, inputs
        return self.state.cached(method, key, compute) if method else compute()

    def gather(
        self,
        spans: Sequence[Span],
        read: Callable[[Batch], Entry],
        method: str | None,
        settings: Any = None,
        predicting: bool = True,
    ) -> Entry:
        """Call `read` on each batch, cache that, and give its tensors with a row for each span."""

        def gathered(budget: int) -> Entry:
            found: Entry = {}
            batches = self.batches(spans, budget, predicting, tapped=not predicting)
            for batch in progress(batches, "Running the model"):
                members = list(batch.paths)
                inputs = settings, [spans[number] for number in members]
                for name, rows in self.cached(method, inputs, partial(read, batch)).items():
                    if name not in found:
                        found[name] = rows.new_empty(len(spans), *rows.shape[1:])
                    found[name][members] = rows
            return found

        with evaluating(self.model):
            return within_memory(gathered, TOKEN_BUDGET)


def layer_of(hook: str, depth: int) -> int:
    """The embeddings' hooks are at −1, and any other that is in no layer comes after them all."""
    if hook.startswith("blocks."):
        return int(hook.split(".")[1])
    return -1 if hook in ("hook_embed", "hook_pos_embed") else depth


def within_memory(work: Callable[[int], T], budget: int) -> T:
    """`work(budget)`, begun again with half the budget whenever memory runs out.

    Accelerate's decorator for this collects garbage at every call, which outlasts a small pass.
    """
    while budget:
        try:
            return work(budget)
        except RuntimeError as error:
            if not should_reduce_batch_size(error):
                raise
        budget //= 2  # out here, the failed attempt's tensors have been freed
        torch.cuda.empty_cache()
        log.info("Memory ran out, so batches are being halved.")
    raise SlantError(
        "Memory ran out on a single text. Try --dtype bfloat16, shorter texts, or a larger device."
    )
