"""Pairs laid out for a runner, so that a metric can be read from its logits."""

from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from numbers import Integral
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor

from slant.errors import SlantError
from slant.run.interface import NO_TAPS, Runner, Taps
from slant.run.packing import Batch, groups
from slant.values.metrics import Examples, Logits, Metric
from slant.values.pairs import Pair
from slant.values.spans import Ids, Span

MAX_STEPS = 1000


class Asked:
    """One batch of pairs. An answer of several tokens is read from a sequence of its own."""

    def __init__(
        self, runner: Runner, metric: Metric, pairs: Mapping[int, Pair], starts: Mapping[int, int]
    ) -> None:
        self.runner, self.metric, self.members = runner, metric, list(pairs)
        width = max(len(side) for pair in pairs.values() for side in (pair.correct, pair.incorrect))
        answers = torch.zeros(len(pairs), 2, width, dtype=torch.long)
        padding = torch.full(answers.shape, -torch.inf)
        sequences: list[tuple[int, Ids]] = [(number, ()) for number in pairs]
        reads = [(row, pair.place) for row, pair in enumerate(pairs.values())]
        later = []  # for each token after an answer's first: its id, and that answer's place
        for row, (number, pair) in enumerate(pairs.items()):
            places = [2 * row * width + i for i in range(len(pair.correct))]
            places += [(2 * row + 1) * width + i for i in range(len(pair.incorrect))]
            firsts = pair.correct + pair.incorrect
            answers.view(-1)[places], padding.view(-1)[places] = torch.tensor(firsts), 0
            for place, first, rest in zip(places, firsts, pair.rests, strict=False):
                later += [(token, place) for token in rest]
                for i in range(len(rest)):
                    if pair.blank or not i:  # a decoder reads them all from one sequence
                        sequences.append((number, (first, *rest[: i if pair.blank else -1])))
                    reads.append((len(sequences) - 1, pair.place + 1 + i))
        self.clean, self.corrupted = (
            runner.together([Span(pairs[n].begun(side, x), starts[n]) for n, x in sequences])
            for side in ("clean", "corrupted")
        )
        paths, device = self.clean.paths, runner.device
        self.slots = torch.tensor([paths[sequence][at] for sequence, at in reads], device=device)
        self._answers, self._padding = answers.to(device), padding.to(device)
        self._tokens, self._places = self.slots.new_tensor(later).view(-1, 2).T

        # Whose each slot is, and whether it holds the last token of a prompt, or its blank.
        self.owners, self.ends = torch.zeros(
            2, len(pairs), self.clean.tokens.numel(), device=device
        )
        for sequence, (number, begun) in enumerate(sequences):
            path, row, pair = paths[sequence], self.members.index(number), pairs[number]
            self.owners[row, path[starts[number] :]] = 1
            self.ends[row, path[pair.place + len(begun) * bool(pair.blank)]] = 1

    def measure(self, logits: Logits) -> Float[Tensor, "copy pair"]:
        """The metric, from the logits after `slots` in one or more copies of the batch."""
        rows = torch.arange(len(logits.rows), device=self.slots.device).view(-1, len(self.slots))
        first, rest = rows.tensor_split([len(self.members)], dim=1)
        later = self._padding.flatten().repeat(len(rows), 1)
        if rest.numel():
            in_order = rows.flatten()[: rest.numel()].view_as(rest)
            own = logits[rest.flatten()].log_probs(in_order, self._tokens)
            later = later.index_add(1, self._places, own)
        answers = self._answers.repeat(len(rows), 1, 1)
        examples = Examples(
            rows.new_tensor(self.members).repeat(len(rows)),
            answers,
            later.view_as(answers),
            lambda: self._clean_logits.repeat(len(rows), 1),
        )
        return self.metric.measure(logits[first.flatten()], examples).view_as(first)

    def run(self, batch: Batch, taps: Taps = NO_TAPS, copies: int = 1) -> Tensor:
        """The metric of the `clean` or the `corrupted` batch, as `measure` gives it."""
        return self.measure(self.runner.logits(batch, self.slots, taps, copies))

    @cached_property
    def _clean_logits(self) -> Float[Tensor, "pair d_vocab"]:
        return self.runner.logits(self.clean, self.slots[: len(self.members)]).whole().detach()


def ask(
    runner: Runner,
    metric: Metric,
    pairs: Mapping[int, Pair],
    start: Callable[[Pair], int],
    budget: int,
) -> Iterator[Asked]:
    """Batches of about `budget` tokens. A method changes nothing before `start(pair)`."""
    numbers, sequences = list(pairs), max(1 + sum(map(bool, x.rests)) for x in pairs.values())
    starts = {n: start(pair) if runner.shares_prefixes else 0 for n, pair in pairs.items()}
    spans = [Span(pairs[number].clean, starts[number]) for number in numbers]
    for group in groups(spans, max(1, budget // sequences)):
        yield Asked(runner, metric, {numbers[i]: pairs[numbers[i]] for i in group}, starts)


def check_steps(steps: Any) -> None:
    if not isinstance(steps, Integral) or not 1 <= int(steps) <= MAX_STEPS:
        raise SlantError(f"There cannot be {steps!r} steps. Give from 1 to {MAX_STEPS:,}.")
