"""A layer's live weights under their Hugging Face names, and how to change them for a while."""

import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import IO, TypeAlias

import safetensors.torch
import torch
from jaxtyping import Float
from torch import Tensor, nn

from slant.errors import SlantError
from slant.model.architectures import FUSED
from slant.model.lens import Model, is_bridge
from slant.model.registry import memory
from slant.model.state import changing

Weights: TypeAlias = Mapping[str, Tensor]
# From a layer's weights as they were before any edit, to the new values of some of them.
Rewrite: TypeAlias = Callable[[Weights], Iterable[tuple[str, Tensor]]]

OUTER = -1  # stands for a layer, to name the `outer_weights`
PARTS = ("both", "attention", "mlp")


def check_raw(model: Model) -> None:
    if not is_bridge(model) or model.compatibility_mode:
        raise SlantError(
            "This model's weights are not laid out as its checkpoint's are, and may be folded or "
            "centred, so they cannot be edited. Load it with slant.load."
        )


def layer_weights(model: Model, layer: int, part: str = "both") -> dict[str, Tensor]:
    """The parameters inside a layer, by names such as "mlp.up_proj.weight". No buffers."""
    block = model.blocks[layer]
    members = [getattr(block, name) for name in ("ln1", "attn", "ln1_post") if hasattr(block, name)]
    attention = {id(weight) for member in members for _, weight in _parameters(member)}
    return {
        name: weight
        for name, weight in _parameters(block)
        if part in ("both", "attention" if id(weight) in attention else "mlp")
    }


def named_weights(model: Model) -> dict[str, Tensor]:
    """All that a checkpoint holds, by Hugging Face's names: parameters, and some buffers."""
    return dict(_parameters(model.original_model, buffers=True))


def outer_weights(model: Model) -> dict[str, Tensor]:
    """Those that are no layer's parameters: the embeddings, the final norm, the head, buffers."""
    inner = {id(weight) for block in model.blocks for _, weight in _parameters(block)}
    return {
        name: weight for name, weight in named_weights(model).items() if id(weight) not in inner
    }


def mlp_output(model: Model, layer: int) -> tuple[nn.Module, Float[Tensor, "d_mlp d_model"]]:
    """The module that takes an MLP's neurons to the stream, and its matrix that way round."""
    try:
        module = model.blocks[layer].mlp.out.original_component
        return module, module.weight.T if isinstance(module, nn.Linear) else module.weight
    except AttributeError as error:
        raise SlantError(
            f"Layer {layer} of this model has no single MLP output matrix to edit. Use a dense "
            "transformer, such as GPT-2 or Llama."
        ) from error


def _parameters(
    module: nn.Module, prefix: str = "", buffers: bool = False
) -> Iterator[tuple[str, Tensor]]:
    while (inner := module._modules.get("_original_component")) is not None:
        module = inner
    stored = module._buffers.keys() - module._non_persistent_buffers_set if buffers else set()
    own = module._parameters | {name: module._buffers[name] for name in sorted(stored)}
    yield from ((prefix + name, w) for name, w in own.items() if w is not None)
    for name, child in module._modules.items():
        if child is not None:
            yield from _parameters(child, f"{prefix}{name}.", buffers)


@contextmanager
def rewritten(model: Model, layer: int, rewrite: Rewrite) -> Iterator[None]:
    """Change a layer's weights, and put back copies afterwards: subtracting would leave rounding.

    The copies wait in a temporary file, or changing every layer would take a second model's memory.
    """
    blocks = [] if layer == OUTER else [model.blocks[layer]]
    live = outer_weights(model) if layer == OUTER else layer_weights(model, layer)
    live |= _split_parts(blocks, fresh=False)
    originals = memory(model).originals
    with tempfile.TemporaryFile() as saved, changing(model, live.values()):
        _save(live, saved)
        try:
            _write(live, rewrite(_load(originals.setdefault(layer, saved))))
            _write(live, _split_parts(blocks, fresh=True).items())
            yield
        finally:
            if originals.get(layer) is saved:
                del originals[layer]
            try:
                _write(live, _load(saved).items())
            except KeyboardInterrupt:  # an impatient second Ctrl-C must not leave half a layer
                _write(live, _load(saved).items())
                raise


def output_vectors(model: Model) -> Float[Tensor, "d_vocab d_model"]:
    return model.unembed.original_component.weight.detach()


@contextmanager
def with_output_vectors(model: Model, vectors: Float[Tensor, "d_vocab d_model"]) -> Iterator[None]:
    """Give the output head a matrix of its own, so that tied embeddings stay as they are."""
    head = model.unembed.original_component
    before = head.weight
    new = nn.Parameter(vectors.to(before), before.requires_grad)
    with changing(model, [new]):
        try:
            head.weight = new
            yield
        finally:
            head.weight = before


def _split_parts(blocks: list[nn.Module], fresh: bool) -> dict[str, Tensor]:
    """The parts of a block's fused matrices: those that it runs, or `fresh` ones cut again."""
    found: dict[str, Tensor] = {}
    for bridge in (child for block in blocks for child in block.children()):
        for cutter in FUSED.keys() & vars(bridge).keys():
            parts = [getattr(bridge, name) for name in FUSED[cutter]]
            if fresh:
                with torch.random.fork_rng([]):  # it makes new modules, which draw random weights
                    parts = getattr(bridge, cutter)(bridge.original_component)
            for name, part in zip(FUSED[cutter], parts, strict=True):
                found |= dict(_parameters(part, f"part {name}."))
    return found


def _save(weights: Weights, file: IO[bytes]) -> None:
    copies = {
        name: weight.detach().to("cpu", copy=True, memory_format=torch.contiguous_format)
        for name, weight in weights.items()
    }
    try:
        file.write(safetensors.torch.save(copies))
        file.flush()
    except OSError as error:
        raise SlantError(
            f"The weights cannot be kept in {tempfile.gettempdir()} while they are edited "
            f"({error.strerror}). Set TMPDIR to a folder with room for them."
        ) from error


def _load(file: IO[bytes]) -> Weights:
    file.seek(0)
    return safetensors.torch.load(file.read())


@torch.no_grad()
def _write(live: Weights, values: Iterable[tuple[str, Tensor]]) -> None:
    for name, value in values:
        live[name].copy_(value)
