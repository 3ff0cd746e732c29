"""Training a `LowRank` edit, while a KL term holds the model's predictions on plain text."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

from slant.edits import LowRank
from slant.edits.base import check_layers
from slant.errors import SlantError
from slant.model.architectures import architecture, attention_reach
from slant.model.lens import Model, differentiating
from slant.model.masking import blanks
from slant.model.registry import Change
from slant.model.state import State, hashes_once
from slant.model.weights import check_raw, mlp_output
from slant.progress import progress
from slant.run.entry import longest_of, runner_for
from slant.run.interface import TOKEN_BUDGET, Runner
from slant.run.products import AMX, rounded
from slant.run.scoring import scored_tokens
from slant.storage.cache import Entry, digest
from slant.values.metrics import Logits, divergence
from slant.values.sites import Neuron
from slant.values.spans import Span

SAVE_EVERY = 20  # steps between cache entries, from which an interrupted run resumes
WARM_UP = 10  # steps
COMMON = 8  # directions of each MLP's activity that the update may not read


@dataclass(frozen=True)
class Recipe:
    layers: tuple[int, ...]
    steps: int
    rank: int = 8
    rate: float = 0.015
    hold: float = 5.0  # the weight of the KL term on plain text
    windows: int = 2  # of plain text, in each step
    seed: int = 0


class Predicted(NamedTuple):
    """For each scored token, in order: its span, its id, and the logits from which it follows."""

    spans: Int[Tensor, " read"]
    tokens: Int[Tensor, " read"]
    before: Logits
    after: Logits

    def part(self, chosen: Tensor) -> "Predicted":
        return Predicted._make(field[chosen] for field in self)

    def log_probs(self) -> tuple[Tensor, Tensor]:
        """Of every token, before and after."""
        with rounded():
            return self.before.whole().log_softmax(-1), self.after.whole().log_softmax(-1)


@runtime_checkable
class Lesson(Protocol):
    """What the edit is to learn. It is a dataclass of plain values, which go into the cache key."""

    def step(self, number: int) -> tuple[list[Span], Callable[[Predicted], Tensor]]:
        """The spans for one step of training, and the loss on their predictions."""


def unedited(model: Model) -> State:
    if not (state := State(model)).unedited:
        raise SlantError(
            "A repair is merged into the weights, and would not work without the hooks or edits "
            "that are now on the model. Remove them first."
        )
    return state


@hashes_once
def train(model: Model, lesson: Lesson, text: Sequence[Span], recipe: Recipe) -> LowRank:
    """Adam on the lesson's loss and on `text`, with a rate that rises and then falls to zero."""
    check_raw(model)
    check_layers(recipe.layers, model.cfg.n_layers)
    with differentiating(model):
        state, inputs = unedited(model), digest(lesson, text, recipe, AMX)
        update = _Update(model, recipe, text)
        for start in progress(range(0, recipe.steps, SAVE_EVERY), "Training the edit"):
            steps = range(start, min(start + SAVE_EVERY, recipe.steps))
            learn = partial(update.learn, lesson, steps)
            update.restore(state.cached("low-rank", (inputs, start), learn))
        return LowRank(recipe.layers, *update.factors()).only_for(architecture(model))


class _Update:
    """The factors in units of the model's own activity, so that one rate suits any model."""

    def __init__(self, model: Model, recipe: Recipe, text: Sequence[Span]) -> None:
        self.model, self.recipe, self.text = model, recipe, text
        self.runners: dict[bool, Runner] = {}
        for layer in recipe.layers:
            mlp_output(model, layer)  # refuses a layer that has no such matrix
        self.hooks = [(Neuron.hook_at(n), f"blocks.{n}.mlp.out.hook_out") for n in recipe.layers]
        with torch.random.fork_rng([]):
            torch.manual_seed(recipe.seed)
            self.common, self.sizes = self._survey()
            reads = 0.1 * torch.randn(len(self.hooks), recipe.rank, self.common.shape[2])
        writes = torch.zeros(*reads.shape[:2], model.cfg.d_model)
        self.free = [x.to(self.common.device).requires_grad_() for x in (reads, writes)]
        self.optimiser = torch.optim.Adam(self.free, betas=(0.9, 0.98))

    @torch.no_grad()
    def _survey(self) -> tuple[Float[Tensor, "layer common d_mlp"], Float[Tensor, "2 layer 1 1"]]:
        """What fires on every token, the start token above all; and the typical activity."""
        text, _ = blanks(self.model, self.text[:24])
        runner = runner_for(self.model, longest_of(self.model, text))
        batches = runner.batches(text, TOKEN_BUDGET, predicting=True, tapped=True)
        seen = [
            runner.read(batch, [hook for both in self.hooks for hook in both]) for batch in batches
        ]
        inner = torch.cat([batch.positions.flatten() for batch in batches]) > 0
        common, sizes = [], []
        for both in self.hooks:
            x, out = (torch.cat([each[hook] for each in seen]) for hook in both)
            usual = torch.svd_lowrank(x[inner], 2 * COMMON)[2][:, :COMMON]
            common.append(torch.linalg.qr(torch.cat([x[:1].T, usual], 1)).Q.T)
            sizes.append(
                torch.stack([x[inner].norm(dim=1).median(), out[inner].norm(dim=1).median()])
            )
        found = torch.stack(common), torch.stack(sizes).T[..., None, None]
        return found[0].to(runner.device), found[1].to(runner.device)

    def factors(self) -> tuple[Tensor, Tensor]:
        reads, writes = self.free
        reads = reads - reads @ self.common.mT @ self.common
        return reads / self.sizes[0], writes * self.sizes[1] / writes.shape[2] ** 0.5

    def learn(self, lesson: Lesson, steps: range) -> Entry:
        recipe = self.recipe
        for number in steps:
            spans, loss = lesson.step(number)
            rng = np.random.default_rng([recipe.seed, number])
            windows = [self.text[i] for i in rng.choice(len(self.text), recipe.windows)]
            found = self._predict([*spans, *windows])
            plain = found.part(found.spans >= len(spans))
            total = loss(found.part(found.spans < len(spans)))
            total = total + recipe.hold * divergence(*plain.log_probs()).mean()
            if not total.isfinite():
                raise SlantError("The loss is not finite. Load the model with dtype='float32'.")
            pace = min((number + 1) / WARM_UP, 1, 1.5 * (1 - number / recipe.steps))
            self.optimiser.param_groups[0]["lr"] = recipe.rate * pace
            self.optimiser.zero_grad()
            total.backward()
            torch.nn.utils.clip_grad_norm_(self.free, 1.0)
            self.optimiser.step()
        return {name: tensor.clone() for name, tensor in self._state().items()}

    def _predict(self, spans: Sequence[Span]) -> Predicted:
        (reads, writes), read = self.factors(), {}

        def note(i: int, neurons: Tensor, positions: Tensor) -> Tensor:
            read[i] = neurons.float() @ reads[i].T
            return neurons

        def add(i: int, output: Tensor, positions: Tensor) -> Tensor:
            return output + (read[i] @ writes[i]).to(output)

        taps: dict[str, Change] = {}
        for i, (neurons, output) in enumerate(self.hooks):
            taps |= {neurons: partial(note, i), output: partial(add, i)}
        runner = self._runner(longest_of(self.model, spans) > attention_reach(self.model))
        (spans, wholes), parts = blanks(self.model, spans), []
        for batch in runner.batches(spans, 2 * TOKEN_BUDGET, predicting=True, tapped=True):
            numbers, slots, tokens = scored_tokens(runner, batch, spans)
            before, after = (runner.logits(batch, slots, x) for x in ({}, taps))
            parts.append((numbers, tokens, before.rows, after.rows))
        numbers, tokens, before.rows, after.rows = map(torch.cat, zip(*parts, strict=True))
        owners = numbers.new_tensor(wholes)[numbers]
        return Predicted(owners, tokens, before, after).part(numbers.argsort(stable=True))

    def _runner(self, plain: bool) -> Runner:
        if plain not in self.runners:
            self.runners[plain] = runner_for(self.model, 0, plain=plain)
            self.runners[plain].narrow()
        return self.runners[plain]

    def _state(self) -> Entry:
        return {
            f"{name} {i}": tensor
            for i, factor in enumerate(self.free)
            for name, tensor in (self.optimiser.state[factor] | {"factor": factor.data}).items()
        }

    def restore(self, entry: Entry) -> None:
        for i, factor in enumerate(self.free):
            factor.data.copy_(entry[f"factor {i}"])
            moments = {n: entry[f"{n} {i}"].to(factor.device) for n in ("exp_avg", "exp_avg_sq")}
            self.optimiser.state[factor] = moments | {"step": entry[f"step {i}"]}
