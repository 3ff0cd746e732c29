"""All about a model that can change a result, and the one key that stands for it."""

import functools
import inspect
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, ParamSpec, TypeVar

import torch
from torch import Tensor, nn

from slant.model.lens import Model, device_of, is_bridge, modules
from slant.model.registry import Applied, memory
from slant.storage.cache import Entry, cached, describe, digest

P = ParamSpec("P")
T = TypeVar("T")


class State:
    """A model as one call finds it. Users edit weights, so none is kept for the next call."""

    def __init__(self, model: Model) -> None:
        self.model, self.applied = model, list(memory(model).applied)
        self._modules = modules(model)
        # Anyone's hooks, or autocast, could do anything. Under them nothing is cached or skipped.
        self.known = _all_ours(self._modules, self.applied) and not torch.is_autocast_enabled(
            device_of(model).type
        )

    @property
    def unedited(self) -> bool:
        """Whether its weights and structure alone decide what the model computes."""
        return self.known and not self.applied

    @functools.cached_property
    def key(self) -> str | None:
        """What stands for the model in every cache key, or None if nothing can."""
        if not self.known:
            return None
        edits = [(x.hook, x.edit) for x in self.applied]
        return digest(self.below[-1], self.structure, edits)

    def cached(self, method: str, inputs: Any, compute: Callable[[], Entry]) -> Entry:
        """Every result that comes of running a model is stored and found through this."""
        return compute() if self.key is None else cached(method, (self.key, inputs), compute)

    @functools.cached_property
    def structure(self) -> str:
        """A hash of the kinds of module and their settings, since users change those too."""
        return digest(_settings(self.model), list(map(_kind, self._modules)))

    @functools.cached_property
    def below(self) -> list[str]:
        """A hash of the weights under each layer's incoming stream, under the last, and of all."""
        model, depth = self.model, len(self.model.blocks)
        # A shared weight counts where it is first used, as a head that is tied to the embeddings.
        parts = [(depth, model.unembed), *list(enumerate(model.blocks))[::-1], (-1, model.embed)]
        home = {id(weight): place for place, part in parts for weight in part.parameters()}
        tensors = [*model.parameters(), *model.buffers()]
        hashes = [(home.get(id(x), -1), _hash(model, x)) for x in tensors]
        about = type(model).__name__, device_of(model).type, _settings(model), *_rounding(model)
        return [digest(*about, [x for at, x in hashes if at < stop]) for stop in range(depth + 2)]


def fingerprint(model: Model) -> str:
    """A hash of the live weights and the config, by which a record names its model."""
    return State(model).below[-1]


def hashes_once(function: Callable[P, T]) -> Callable[P, T]:
    """For a public call: until it returns, only `changing` changes its models' weights."""

    @functools.wraps(function)
    def call(*args: P.args, **keywords: P.kwargs) -> T:
        with ExitStack() as stack:
            for given in (*args, *keywords.values()):
                if isinstance(given, nn.Module) and memory(given).hashes is None:
                    memory(given).hashes = {}
                    stack.callback(setattr, memory(given), "hashes", None)
            return function(*args, **keywords)

    return call


@contextmanager
def changing(model: Model, weights: Iterable[Tensor]) -> Iterator[None]:
    """Set aside the hashes of weights that are changed inside this block, and then restored."""
    hashes = memory(model).hashes
    hashes = {} if hashes is None else hashes
    aside = {place: hashes.pop(place, {}) for place in set(map(_storage, weights))}
    try:
        yield
    finally:
        hashes.update(aside)


def _hash(model: Model, tensor: Tensor) -> Any:
    hashes = memory(model).hashes
    known = {} if hashes is None else hashes.setdefault(_storage(tensor), {})
    if id(tensor) not in known:
        known[id(tensor)] = describe(tensor)
    return known[id(tensor)]


def _rounding(model: Model) -> list[str]:
    """The precision of products, if it is not that of the weights."""
    backends: Any = torch.backends
    found = backends.mkldnn.matmul.fp32_precision, backends.cuda.matmul.fp32_precision
    if next(model.parameters()).itemsize == 2:  # then it depends on the processor too
        cpu = torch.cpu.get_capabilities()
        return [*found, *(name for name in sorted(cpu) if "bf16" in name and cpu[name])]
    return [name for name in found if name not in ("none", "ieee")]


def _storage(tensor: Tensor) -> int:
    return tensor.untyped_storage().data_ptr()


def _settings(model: Model) -> dict[str, str]:
    config = model.original_model.config if is_bridge(model) else model.cfg
    named = {"_name_or_path", "model_name", "tokenizer_name", "transformers_version"}
    return {key: repr(value) for key, value in config.to_dict().items() if key not in named}


def _kind(module: nn.Module) -> tuple[str, dict[str, Any]]:
    """A module's class, and numbers such as a norm's epsilon. A Bridge's own are bookkeeping."""
    own = {} if type(module).__module__.startswith("transformer_lens.") else vars(module)
    numbers = {name: value for name, value in own.items() if type(value) in (int, float)}
    return type(module).__qualname__, numbers


def _all_ours(among: Iterable[nn.Module], applied: list[Applied]) -> bool:
    """Whether the hooks on the modules are exactly those of slant's own edits."""
    everywhere = nn.modules.module
    if everywhere._global_forward_hooks or everywhere._global_forward_pre_hooks:
        return False
    found = set()
    for module in among:
        hooks = module._forward_hooks | module._forward_pre_hooks
        hooks |= module._backward_hooks | module._backward_pre_hooks
        if "forward" in vars(module):
            hooks[-1] = module.forward
        found |= {number for number, hook in hooks.items() if not _is_plumbing(hook)}
    return all(x.change for x in applied) and found == {n for x in applied for n in x.handles}


def _is_plumbing(hook: Any) -> bool:
    """Whether a function is one that loading put there, for these libraries' own bookkeeping."""
    if getattr(hook, "__module__", None) == "transformer_lens.hook_points":  # it wraps a hook
        inner = inspect.getclosurevars(hook).nonlocals.get("hook")  # BERT's MLPs each have two
        return getattr(inner, "__module__", None) == "transformer_lens.model_bridge.component_setup"
    hook = hook.func if isinstance(hook, functools.partial) else hook  # as Granite's are
    owners = ("slant.model.", "transformers.", "transformer_lens.model_bridge.")
    return (getattr(hook, "__module__", None) or "").startswith(owners)
