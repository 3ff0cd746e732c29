"""Putting edits on a model, and taking them off."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from torch import Tensor, nn

from slant.edits.base import Edit
from slant.edits.hook import Hook
from slant.errors import SlantError, brief
from slant.model.lens import Model, block_positions, check_decoder, check_model, hooked
from slant.model.registry import Applied, memory
from slant.model.weights import rewritten, with_output_vectors

TOO_LATE = "hook_pattern", "hook_attn_scores"  # in a masked model, they fire once they were used


@contextmanager
def edited(model: Model, *edits: Edit) -> Iterator[Model]:
    """Apply `edits`, in order, inside a `with` block. The model is restored however it ends."""
    check_model(model)
    for edit in edits:
        if not isinstance(edit, Edit):
            raise SlantError(f"{brief(edit)} is not an edit. {_advice(edit)}")
        edit.check_fits(model)
    work, parts = [], [part for edit in edits for part in edit.unpacked()]
    for edit in parts:
        work += [Applied(edit, site.hook, change) for site, change in edit.changes(model.cfg)]
        if isinstance(edit, Hook):
            if edit.name.endswith(TOO_LATE):
                check_decoder(model, "a hook on attention", "Hook attn.hook_z, or use slant.patch.")
            work.append(Applied(edit, edit.name, None))
    rewrites = [rewrite for edit in parts for rewrite in edit.rewrites(model)]
    with ExitStack() as stack:
        for layer, rewrite in rewrites:
            stack.enter_context(rewritten(model, layer, rewrite))
        for edit in parts:
            if (vectors := edit.output_vectors(model)) is not None:
                stack.enter_context(with_output_vectors(model, vectors))
        for applied in work:
            _attach(model, applied, stack)
        for edit in edits:
            edit.note_use(model)
        yield model


def _attach(model: Model, applied: Applied, stack: ExitStack) -> None:
    """Record the work, and add the hooks by which the model's own forward pass does it."""
    positions = None

    def note_positions(block: Any, args: tuple[Any, ...], keywords: dict[str, Any]) -> None:
        nonlocal positions
        positions = block_positions(args[0] if args else keywords["hidden_states"], keywords)

    def apply(activation: Tensor, hook: Any) -> Any:
        applied.fired = True
        if applied.change is None:
            return applied.edit.apply(activation, hook)
        assert positions is not None  # a block is entered before any hook inside it
        return applied.change(activation.flatten(2), positions).view_as(activation)

    applied.handles.append(stack.enter_context(hooked(model, applied.hook, apply)))
    if applied.change:
        block = model.blocks[applied.layer]
        handle = block.register_forward_pre_hook(note_positions, with_kwargs=True)
        applied.handles.append(stack.enter_context(handle).id)
    memory(model).applied.append(applied)
    stack.callback(memory(model).applied.remove, applied)


def _advice(given: Any) -> str:
    if isinstance(given, nn.Module):
        return "To judge a fine-tuned checkpoint, use slant.scorecard(tuned, against=base)."
    if callable(given):
        return "Make one of a hook's function with slant.Hook(name, function)."
    if isinstance(given, str | os.PathLike):
        return "Open a saved one with slant.load_edit(path)."
    return "Pass each one as its own argument: edited(model, slant.Ablate([slant.Head(10, 9)]))."
