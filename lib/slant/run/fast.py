"""A whole model as `Layer`s, checked against the model's own forward pass."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from numbers import Integral
from typing import Any
from weakref import WeakKeyDictionary

import torch
from jaxtyping import Float, Int
from torch import Tensor

from slant.edits import Change, active_edits
from slant.errors import SlantError
from slant.model import lens
from slant.model.state import fingerprint, structure
from slant.run.blocks import Frame, Layer, Linear, Norm, Stream, Trace
from slant.run.tails import Tails, tails
from slant.storage.cache import digest
from slant.values.sites import Head, Neuron
from slant.values.spans import Span

# In each of these, every head and MLP reads a norm of the stream and adds its output to it.
ARCHITECTURES = ("gpt2", "llama", "mistral", "olmo", "qwen2")
MAX_STEPS = 1000

_checked: WeakKeyDictionary[lens.Model, str] = WeakKeyDictionary()


class Network:
    """The live weights of `model`, under any ablations that are in force."""

    def __init__(self, model: lens.Model) -> None:
        self.model, self.name = model, _architecture(model)
        self._edits = _edits_in_force(model)
        changes: dict[str, list[Change]] = defaultdict(list)
        for site, edit in self._edits:
            changes[site.hook] += [c for at, c in edit.changes(model.cfg) if at.hook == site.hook]
        self.layers = [_layer(model, number, changes) for number in range(model.cfg.n_layers)]
        self.norm, self.unembed = _norm(model, model.ln_final), _linear(model.unembed)
        self.device, self._structure = lens.device_of(model), structure(model)
        settings = digest(self._structure, model.original_model.config.to_json_string())
        if _checked.get(model) != settings:
            self._check()
            _checked[model] = settings

    @cached_property
    def key(self) -> str:
        """Everything about the model that a cached result depends on."""
        return digest(fingerprint(self.model), self._structure, self._edits)

    def batches(self, spans: Sequence[Span], budget: int) -> list[Tails]:
        longest, reach = max(len(span.ids) for span in spans), lens.attention_reach(self.model)
        if longest > reach:
            raise SlantError(
                f"A prompt has {longest} tokens, and {self.name} attends to {reach}. Shorten it."
            )
        return list(tails(spans, budget))

    def embed(
        self, tokens: Int[Tensor, "run pos"], positions: Int[Tensor, " pos"]
    ) -> Float[Tensor, "run pos d_model"]:
        embedded = self.model.embed.original_component.weight.detach()[tokens]
        if self.model.cfg.positional_embedding_type == "rotary":
            return embedded
        return embedded + self.model.pos_embed.original_component.weight.detach()[positions]

    def frame(self, batch: Tails) -> Frame:
        """Run a batch's past, and return what its tails see of it."""
        shared, own = slice(batch.past), slice(batch.past, None)
        first = self.layers[0]
        nothing = self.norm.weight.new_empty(2, first.counts[1], 0, first.d_head)
        before = self._frame(batch, shared, [nothing] * len(self.layers))
        _, traces = self.run(self.embed(batch.tokens[None, shared], before.positions), before)
        past = [
            torch.cat(layer.split(trace.ports, before)[1:]).transpose(1, 2)
            for layer, trace in zip(self.layers, traces, strict=True)
        ]
        return self._frame(batch, own, past)

    def _frame(self, batch: Tails, slots: slice, past: Sequence[Tensor]) -> Frame:
        positions, like = batch.positions[slots].to(self.device), self.norm.weight
        mask = torch.where(batch.visible[slots, : slots.stop], 0, -torch.inf).to(like)
        rotation = None
        if self.model.cfg.positional_embedding_type == "rotary":
            angles = self.model.rotary_emb.original_component(like, positions[None])
            rotation = torch.cat(angles)[:, :, None]
        return Frame(positions, mask, rotation, past)

    def run(self, stream: Stream, frame: Frame, start: int = 0) -> tuple[Stream, list[Trace]]:
        """From the stream that enters layer `start` to the one that the logits read."""
        traces = []
        for layer in self.layers[start:]:
            stream, trace = layer(stream, frame)
            traces.append(trace)
        return stream, traces

    def _check(self) -> None:
        ids = (5, 6, 7, 8, 9, 10)
        (batch,) = tails([Span(ids, 2)], len(ids))
        with lens.evaluating(self.model):
            expected = self.model(torch.tensor([ids], device=self.device))[:, 2:].float()
            frame = self.frame(batch)
            stream, _ = self.run(self.embed(batch.tokens[None, 2:], frame.positions), frame)
            got = self.unembed(self.norm(stream)).float()
        tolerance = max(1e-4, 8 * torch.finfo(stream.dtype).eps) * expected.abs().max()
        if not (got.log_softmax(-1) - expected.log_softmax(-1)).abs().max() <= tolerance:
            raise SlantError(
                f"This {self.name} does not compute what its layers' weights say, so its edges "
                "would not be exact. Use a standard checkpoint, as slant.load returns it."
            )


def answer_sets(
    sets: Sequence[Sequence[Sequence[int]]], device: torch.device
) -> tuple[list[int], Float[Tensor, "prompt side token"]]:
    """The tokens in any set, and a term to add to their logits: 0 within a set, else −∞."""
    tokens = sorted({token for sides in sets for side in sides for token in side})
    counted = [[[token in side for token in tokens] for side in map(set, sides)] for sides in sets]
    return tokens, torch.tensor(counted, device=device).float().log()


def check_steps(steps: Any) -> None:
    if not isinstance(steps, Integral) or not 1 <= int(steps) <= MAX_STEPS:
        raise SlantError(f"There cannot be {steps!r} steps. Give from 1 to {MAX_STEPS:,}.")


@contextmanager
def differentiating() -> Iterator[None]:
    """Gradients on, whatever the caller has set, and put back afterwards."""
    with torch.inference_mode(False), torch.enable_grad():
        yield


def _architecture(model: lens.Model) -> str:
    lens.check_model(model)
    name = type(model.original_model if lens.is_bridge(model) else model).__name__
    if not lens.is_bridge(model) or model.original_model.config.model_type not in ARCHITECTURES:
        raise SlantError(
            f"slant cannot compute exact edges or integrated gradients for {name}. "
            f"Use slant.load on a model of one of these types: {', '.join(ARCHITECTURES)}."
        )
    return name


def _edits_in_force(model: lens.Model) -> list[Any]:
    edits = active_edits(model)
    if edits is None:
        raise SlantError(
            "This method works from the model's weights, and would ignore the hooks or autocast "
            "that are now on it. Remove them, or make the change with slant.edited."
        )
    for site, edit in edits:
        if site.hook not in (Head.hook_at(site.layer), Neuron.hook_at(site.layer)):
            raise SlantError(
                f"{edit} changes the stream between nodes, so no edge carries its effect. "
                "Run this outside that edit."
            )
    return edits


def _layer(model: lens.Model, number: int, changes: Mapping[str, list[Change]]) -> Layer:
    block = model.blocks[number]
    attn, mlp, gated = block.attn, block.mlp, bool(model.cfg.gated_mlp)
    return Layer(
        number,
        d_head=model.cfg.d_head,
        attn_norm=_norm(model, block.ln1),
        qkv=(_linear(attn.q), _linear(attn.k), _linear(attn.v)),
        clip=getattr(model.original_model.config, "clip_qkv", None),
        attn_out=_linear(attn.o),
        mlp_norm=_norm(model, block.ln2),
        up=_linear(getattr(mlp, "in")),
        gate=_linear(mlp.gate) if gated else None,
        activation=mlp.original_component.act_fn if gated else mlp.original_component.act,
        down=_linear(mlp.out),
        head_edits=changes.get(Head.hook_at(number), []),
        neuron_edits=changes.get(Neuron.hook_at(number), []),
    )


def _linear(bridge: Any) -> Linear:
    module = bridge.original_component
    weight = module.weight if isinstance(module, torch.nn.Linear) else module.weight.T  # Conv1D
    return Linear(weight.detach(), None if module.bias is None else module.bias.detach())


def _norm(model: lens.Model, bridge: Any) -> Norm:
    """OLMo's norms have no weights."""
    given = {name: value.detach() for name, value in bridge.original_component.named_parameters()}
    ones = next(model.parameters()).new_ones(model.cfg.d_model)
    centred = model.cfg.normalization_type == "LN"
    return Norm(given.get("weight", ones), given.get("bias"), model.cfg.eps, centred)
