"""Putting edits on a model, taking them off, and telling which are on."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from slant.edits.base import Change, Edit
from slant.errors import SlantError, brief
from slant.model.lens import Model, block_positions, check_model, device_of, hooked, modules
from slant.model.weights import rewritten
from slant.values.sites import Site


@dataclass(eq=False)
class _EditHook:
    """An edit's hook at one site. The hooks on a model are the only record of such edits."""

    edit: Edit
    site: Site
    change: Change
    positions: Tensor | None = None

    def note_positions(self, block: Any, args: tuple[Any, ...], keywords: dict[str, Any]) -> None:
        self.positions = block_positions(args[0] if args else keywords["hidden_states"], keywords)

    def __call__(self, activation: Tensor, hook: Any) -> Tensor:
        assert self.positions is not None  # a block is entered before any hook inside it
        return self.change(activation.flatten(2), self.positions).view_as(activation)


@contextmanager
def edited(model: Model, *edits: Edit) -> Iterator[Model]:
    """Apply `edits`, in order, inside a `with` block. The model is restored however it ends."""
    check_model(model)
    for edit in edits:
        if not isinstance(edit, Edit):
            raise SlantError(f"{brief(edit)} is not an edit. {_advice(edit)}")
        edit.check_fits(model)
    hooks = [_EditHook(edit, *change) for edit in edits for change in edit.changes(model.cfg)]
    rewrites = [rewrite for edit in edits for rewrite in edit.rewrites(model)]
    with ExitStack() as stack:
        for layer, rewrite in rewrites:
            stack.enter_context(rewritten(model, layer, rewrite))
        for hook in hooks:
            block = model.blocks[hook.site.layer]
            stack.enter_context(
                block.register_forward_pre_hook(hook.note_positions, with_kwargs=True)
            )
            stack.enter_context(hooked(model, hook.site.hook, hook))
        for edit in edits:
            edit.note_use(model)
        yield model


def _advice(given: Any) -> str:
    if isinstance(given, nn.Module):
        return (
            "To judge a fine-tuned checkpoint as an edit of its base, pass "
            "slant.AddTaskVector(its name or folder)."
        )
    if isinstance(given, str | os.PathLike):
        return "Open a saved one with slant.load_edit(path)."
    return "Pass each one as its own argument: edited(model, slant.Ablate([slant.Head(10, 9)]))."


def active_edits(model: Model) -> list[tuple[Site, Edit]] | None:
    """The edits now on the model's activations, or None if anyone else is changing those.

    Others do so with hooks, by replacing a module's `forward`, or through autocast. A change to
    the weights needs no record, since it shows in their fingerprint.
    """
    everywhere = (
        nn.modules.module._global_forward_hooks,
        nn.modules.module._global_forward_pre_hooks,
    )
    if any(everywhere) or torch.is_autocast_enabled(device_of(model).type):
        return None
    found: list[tuple[Site, Edit]] = []
    for module in modules(model):
        ours = {
            handle.hook.id: handle.user_hook
            for handle in vars(module).get("fwd_hooks", [])
            if isinstance(handle.user_hook, _EditHook)
        }
        found += [(hook.site, hook.edit) for hook in ours.values()]
        hooks = module._forward_hooks | module._forward_pre_hooks
        others = [hook for key, hook in hooks.items() if key not in ours]
        if "forward" in vars(module):
            others.append(module.forward)
        if not all(map(_is_plumbing, others)):
            return None
    return found


def _is_plumbing(hook: Any) -> bool:
    """Whether a function is one that these libraries keep for their own bookkeeping."""
    owners = ("slant.", "transformers.", "transformer_lens.model_bridge.")
    return (getattr(hook, "__module__", None) or "").startswith(owners)
