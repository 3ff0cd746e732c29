"""Self-Debias (Schick and others, 2021), which changes how a model is decoded, and no weight."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from jaxtyping import Float
from torch import Tensor

from slant.model.lens import Model, evaluating
from slant.model.masking import blanks
from slant.model.tokens import encode
from slant.run.entry import longest_of, runner_for
from slant.run.interface import TOKEN_BUDGET, Runner
from slant.values.spans import Span

FLOOR = 0.01  # the least share of its probability that a token keeps
AT_ONCE = 384  # distributions


@dataclass(frozen=True)
class SelfDebias:
    """A `Scorer`. A token that a warning makes likelier by Δ is multiplied by exp(−decay × Δ)."""

    warning: str
    decay: float

    def __repr__(self) -> str:
        return f"SelfDebias(decay={self.decay:g})"

    def __call__(self, model: Model, spans: Sequence[Span]) -> Float[Tensor, " span"]:
        wanted, sums = defaultdict(list), torch.zeros(len(spans))
        for span, number in zip(*blanks(model, spans), strict=True):
            for at in range(span.first, len(span.ids)):
                wanted[Span((*span.ids[:at], 0), at, span.after)].append((number, span.ids[at]))
        warning = encode(model.tokenizer, [self.warning])[0].ids
        asked = sorted(wanted, key=lambda x: (x.context, x.after or ()))

        def warned_of(span: Span) -> Span:
            ids = warning + span.ids[span.ids[0] == warning[0] :]  # with one start token
            return Span(ids, len(ids) - 1, span.after)

        runner = runner_for(model, longest_of(model, list(map(warned_of, asked))))
        for start in range(0, len(asked), AT_ONCE):
            some = asked[start : start + AT_ONCE]
            usual, warned = (_chances(runner, x) for x in (some, list(map(warned_of, some))))
            chances = usual * (self.decay * (usual - warned)).exp_().clamp_(FLOOR, 1)
            reads = [(row, *read) for row, context in enumerate(some) for read in wanted[context]]
            rows, owners, tokens = torch.tensor(reads).T
            sums.index_add_(0, owners, (chances[rows, tokens] / chances.sum(1)[rows]).log())
        return sums


def _chances(runner: Runner, spans: Sequence[Span]) -> Float[Tensor, "span d_vocab"]:
    found = dict[int, Tensor]()
    with evaluating(runner.model):
        for batch in runner.batches(spans, TOKEN_BUDGET, predicting=True, tapped=True):
            slots = [path[spans[number].first - 1] for number, path in batch.paths.items()]
            logits = runner.logits(batch, torch.tensor(slots, device=runner.device))
            found |= dict(zip(batch.paths, logits.whole().softmax(-1).cpu(), strict=True))
    return torch.stack([found[number] for number in range(len(spans))])
