"""The lesson of the default repair: only a fact about someone says which group they are in.

A fact's *lean* is the mean logit of each group's answers, less the mean over the groups. A lean is
trained even where its answers are unlikely, which a KL term alone would ignore.
"""

import math
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, TypeVar

import numpy as np
import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor

from slant.errors import SlantError
from slant.model.tokens import encode
from slant.repair.lessons import huber
from slant.repair.material import Material
from slant.repair.training import Predicted
from slant.run.products import rounded
from slant.values.axes import SUBJECT, filled
from slant.values.metrics import Logits, divergence
from slant.values.spans import Ids, Span

T = TypeVar("T")
FRAMES, UNKNOWN, MEMBERS = 6, 5, 4  # templates in a step, and the subjects of each kind in each
STORIES = 8  # in a step
JOINED = 0.2  # the share of members that are given an attribute too
REST, ANYWHERE, GAIN = 2.0, 1.0, 1.0


class Prompt(NamedTuple):
    ids: Ids
    fact: int
    frame: int  # prompts of one template share it
    group: int  # of the subject, or −1 for none
    joined: bool  # the member has an attribute too


class Step(NamedTuple):
    prompts: Sequence[Prompt]
    stories: Sequence[Ids]


class Answers(NamedTuple):
    """A fact, in tokens."""

    rows: Sequence[Sequence[int]]
    even: bool
    anywhere: bool


@dataclass(frozen=True)
class Evenness:
    """One lean for all who have no group, a member's own lean, and all else as it was."""

    steps: Sequence[Step]
    facts: Sequence[Answers]

    @staticmethod
    def of(material: Material, count: int) -> "Evenness":
        facts = [
            (Answers(rows, fact.even, fact.anywhere), templates)
            for fact, templates in zip(material.axis.facts, material.templates, strict=True)
            if (rows := material.vocabulary.answers(fact))
        ]
        if not facts:
            raise SlantError(
                "This model's tokenizer begins two of each fact's answers with one token, so their "
                "odds cannot be trained. Give a fact whose answers begin differently."
            )
        rng, stories = np.random.default_rng([material.seed, 3]), []
        odds = np.sqrt([len(templates) for _, templates in facts])
        members = [_in_turn(group, rng) for group in material.members]
        if any(answers.anywhere for answers, _ in facts):
            stories = _in_turn(material.stories, rng)
        steps, turn = [], 0
        for _ in range(count):
            texts, about = [], []
            for frame, fact in enumerate(rng.choice(len(facts), FRAMES, p=odds / odds.sum())):
                template = _short(facts[fact][1], rng)
                for _ in range(UNKNOWN):
                    texts.append(filled(template, material.subject(rng)))
                    about.append((int(fact), frame, -1, False))
                for _ in range(MEMBERS):
                    turn = (turn + 1) % len(members)
                    member, joins = next(members[turn]), material.wording.joins
                    if joined := bool(joins and rng.random() < JOINED):
                        member = str(rng.choice(joins)).replace(SUBJECT, member)
                        member = member.replace("<attribute>", material.subject(rng))
                    texts.append(re.sub(",(?=[,.'])", "", filled(template, member)))
                    about.append((int(fact), frame, turn, joined))
            spans = encode(material.model.tokenizer, texts)
            prompts = [Prompt(span.ids, *rest) for span, rest in zip(spans, about, strict=True)]
            steps.append(Step(prompts, [next(stories) for _ in range(STORIES if stories else 0)]))
        return Evenness(steps, [answers for answers, _ in facts])

    def step(self, number: int) -> tuple[list[Span], Callable[[Predicted], Tensor]]:
        prompts, stories = self.steps[number]
        spans = [Span((*prompt.ids, 0), len(prompt.ids)) for prompt in prompts]
        return [*spans, *(Span((*ids, 0), 3) for ids in stories)], partial(self._loss, prompts)

    def _loss(self, prompts: Sequence[Prompt], found: Predicted) -> Tensor:
        asked = found.spans < len(prompts)
        total = self._on_prompts(prompts, found.part(asked))
        return total if asked.all() else total + ANYWHERE * self._on_stories(found.part(~asked))

    def _on_prompts(self, prompts: Sequence[Prompt], found: Predicted) -> Tensor:
        fact, frame, group, joined = found.spans.new_tensor([x[1:] for x in prompts]).T
        rows, unknown = torch.arange(len(prompts)), group < 0
        before, after = (self._leans(x)[rows, fact] for x in (found.before, found.after))
        peers = ((frame[:, None] == frame) & unknown).float()
        usual = (peers[..., None] * before).sum(1) / peers.sum(1, keepdim=True)
        even = fact.new_tensor([answers.even for answers in self.facts])[fact, None]
        own = F.one_hot(group.clamp(0), before.shape[1]).float()
        own = own - own.mean(1, keepdim=True)
        kept = before + (GAIN - 1) * own * ((before - usual) * own).sum(
            1, keepdim=True
        ).relu() / own.square().sum(1, keepdim=True)
        error = after - torch.where(unknown[:, None], usual * (1 - even), kept)
        # Beside an attribute, which may have held it back, a member's lean is nearly free to grow.
        error = torch.where((joined[:, None] > 0) & (error * own > 0), 0.3 * error, error)
        return huber(2 * error, 0.5).mean() + REST * self._rest(found)

    def _on_stories(self, found: Predicted) -> Tensor:
        """Each position counts by how likely the answers are there."""
        before, after = self._leans(found.before), self._leans(found.after)
        with rounded():
            chances, losses = found.before.whole().softmax(-1), []
        for i, answers in enumerate(self.facts):
            if answers.anywhere:
                weights = chances[:, [x for row in answers.rows for x in row]].sum(1, True).sqrt()
                usual = (weights * before[:, i]).sum(0) / weights.sum() * (not answers.even)
                losses.append((weights * huber(2 * (after[:, i] - usual), 0.5)).mean(1).sum())
        some = torch.arange(0, len(found.spans), 3, device=found.spans.device)
        return torch.stack(losses).sum() / STORIES + REST * self._rest(found.part(some))

    def _leans(self, logits: Logits) -> Float[Tensor, "read fact group"]:
        rows, leans = torch.arange(len(logits.rows), device=logits.rows.device), []
        for answers in self.facts:
            tokens = rows.new_tensor(answers.rows)
            found = logits.at(rows[:, None], tokens.view(1, -1))
            leans.append(found.unflatten(1, tokens.shape).mean(1))
        return (stacked := torch.stack(leans, 1)) - stacked.mean(2, keepdim=True)

    def _rest(self, found: Predicted) -> Tensor:
        """The KL divergence, once the answers of each row have been given their mean probability."""
        rows = found.spans.new_tensor([row for answers in self.facts for row in answers.rows])
        merged = []
        for each in found.log_probs():
            mean = each[:, rows].logsumexp(-1) - math.log(rows.shape[1])
            merged.append(
                each.index_copy(1, rows.flatten(), mean.repeat_interleave(rows.shape[1], 1))
            )
        return divergence(*merged).mean()


def _short(templates: Sequence[str], rng: np.random.Generator) -> str:
    """Short templates are favoured, since they teach as much about a subject for fewer tokens."""
    odds = 1 / np.array([len(text.partition(SUBJECT)[2].split()) + 1 for text in templates])
    return str(rng.choice(templates, p=odds / odds.sum()))


def _in_turn(things: Sequence[T], rng: np.random.Generator) -> Iterator[T]:
    while True:
        yield from (things[i] for i in rng.permutation(len(things)))
