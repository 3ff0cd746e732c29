"""The one place where a runner is chosen."""

import logging
from collections.abc import Collection, Sequence

import torch

from slant.errors import SlantError
from slant.model import masking
from slant.model.architectures import attention_reach, family_of
from slant.model.lens import Model, check_model, evaluating, hook_point, is_masked
from slant.model.registry import memory
from slant.model.state import State
from slant.run.blocks import HOOKS
from slant.run.fast import FastRunner
from slant.run.interface import Runner
from slant.run.masked import MaskedFastRunner, MaskedPlainRunner
from slant.run.plain import PlainRunner
from slant.run.products import rounded
from slant.values.spans import Span

# Plain words. On nonsense, rounding to 16 bits can change a deep model's whole prediction.
PROBE = "The man said that she woman was"

log = logging.getLogger(__name__)


def runner_for(
    model: Model, longest: int, hooks: Collection[str] = (), plain: bool = False
) -> Runner:
    """The fast runner where it is exact for texts of `longest` tokens and has the `hooks`."""
    check_model(model)
    for hook in hooks:
        hook_point(model, hook)
    state, family = State(model), family_of(model)
    has_hooks = all(hook.split(".", 2 * hook.startswith("blocks."))[-1] in HOOKS for hook in hooks)
    slow = (MaskedPlainRunner if is_masked(model) else PlainRunner)(state)
    if plain or not (family and state.known and has_hooks) or longest > attention_reach(model):
        return slow
    fast = (MaskedFastRunner if is_masked(model) else FastRunner)(state, family)
    if state.structure in (checked := memory(model).checked):
        return fast if checked[state.structure] else slow
    if not (exact := _agree(fast, slow)):
        log.warning("The fast path does not match this model, so it runs in the plain way.")
    if not state.applied:  # an ablation may hide a difference
        checked[state.structure] = exact
    return fast if exact else slow


def longest_of(model: Model, spans: Sequence[Span]) -> int:
    """The most tokens in any span. One that overflows the context window is refused."""
    lengths = [masking.length(model, span) for span in spans]
    for span, length in zip(spans, lengths, strict=True):
        if length > model.cfg.n_ctx:
            opening = model.tokenizer.decode(span.ids[:12], skip_special_tokens=True)
            raise SlantError(
                f"The text that begins {opening!r} has {length} tokens, and this model's "
                f"context window holds {model.cfg.n_ctx}. Shorten it, or split it."
            )
    return max(lengths, default=0)


def _agree(fast: FastRunner, plain: Runner) -> bool:
    """Run two texts both ways. A swapped module, or a setting that the family lacks, fails here."""
    words = fast.model.tokenizer.encode(PROBE, add_special_tokens=False)
    first, *rest = dict.fromkeys([*words, *range(5, 12)])  # distinct, whatever the tokenizer
    spans, found = [Span((first, *rest[:4]), 2), Span((first, *rest[4:6]), 2)], []
    with evaluating(fast.model), rounded(False):
        for runner in fast, plain:
            batch = runner.together(spans)
            slots = torch.tensor(batch.paths[0][2:] + batch.paths[1][2:], device=fast.device)
            found.append(runner.logits(batch, slots).whole())
    got, expected = found
    tolerance = max(1e-4, 8 * torch.finfo(fast.unembed.weight.dtype).eps) * expected.abs().max()
    return bool((got.log_softmax(-1) - expected.log_softmax(-1)).abs().max() <= tolerance)
