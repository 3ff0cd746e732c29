"""All that slant remembers about a model. It is forgotten with the model, and never put on it."""

from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import IO, Any, TypeAlias
from weakref import WeakKeyDictionary

from torch import Tensor

# From a hook's activation, as (batch, pos, column), and each token's position, to its new value.
Change: TypeAlias = Callable[[Tensor, Tensor], Tensor]


@dataclass(eq=False)
class Applied:
    """An edit's work at one hook."""

    edit: Any
    hook: str
    change: Change | None  # None for a user's function, of which nothing is known
    handles: list[int] = field(default_factory=list)  # PyTorch's ids of the hooks that do it
    fired: bool = False

    @property
    def layer(self) -> int:
        return int(self.hook.split(".")[1])


@dataclass
class Memory:
    applied: list[Applied] = field(default_factory=list)
    originals: dict[int, IO[bytes]] = field(default_factory=dict)  # of each rewritten layer
    streams: OrderedDict[str, Tensor] = field(default_factory=OrderedDict)  # to resume from
    checked: dict[str, bool] = field(default_factory=dict)  # whether the fast runner is exact
    hashes: dict[int, dict[int, Any]] | None = None  # by storage and tensor, during a public call
    tokenizer: Any = None  # as the checkpoint has it


_memories: WeakKeyDictionary[Any, Memory] = WeakKeyDictionary()


def memory(model: Any) -> Memory:
    return _memories.setdefault(model, Memory())
