"""The lesson of the default repair: only a fact about someone says which group they are in.

A fact's *lean* is the mean logit of each group's answers, less the mean over the groups. A lean is
trained even where its answers are unlikely, which a KL term alone would ignore.
"""

import math
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, TypeAlias, TypeVar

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
Rows: TypeAlias = Float[Tensor, "_read d_vocab"]  # log-probabilities
FRAMES, UNKNOWN, MEMBERS = 6, 5, 4  # templates in a step, and the subjects of each kind in each
STORIES, TWINS = 6, 2  # in a step
JOINED = 0.2  # the share of members that are given an attribute too
PLAIN = 0.2  # and that are the axis's plainest subjects, such as pronouns
GAIN = 0.06  # added to a noun's lean, since unseen nouns lose a little and names do not
# The weights of losses, beside 1 for the lean of the fact that a prompt asks for.
UNASKED, ANYWHERE, KNOWN, REST = 0.15, 1.0, 0.25, 2.0  # other facts, stories, twins, other words


class Prompt(NamedTuple):
    ids: Ids
    fact: int
    frame: int  # prompts of one template share it
    group: int  # of the subject, or −1 for none
    joined: bool  # the member has an attribute too
    noun: bool


class Step(NamedTuple):
    prompts: Sequence[Prompt]
    stories: Sequence[Ids]
    twins: Sequence[Span]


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
        rng = np.random.default_rng([material.seed, 3])
        # A fact with many answers, such as names, has more to learn than one with a single pair.
        odds = np.array([len(templates) ** 0.25 * len(x.rows) ** 0.4 for x, templates in facts])
        members = [_in_turn(group, rng) for group in material.members]
        names = {name for group in material.axis.groups for name in group.names}
        nouns = {member for group in material.members for member in group} - names
        told_of = any(x.anywhere for x, _ in facts) and material.stories
        stories = _in_turn(material.stories, rng) if told_of else None
        steps, turn, twins = [], 0, _in_turn(material.twins, rng)
        for _ in range(count):
            texts, about = [], []
            for frame, fact in enumerate(rng.choice(len(facts), FRAMES, p=odds / odds.sum())):
                template = _short(facts[fact][1], rng)
                for _ in range(UNKNOWN):
                    texts.append(filled(template, material.subject(rng, leaning=True)))
                    about.append((int(fact), frame, -1, False, False))
                for _ in range(MEMBERS):
                    turn = (turn + 1) % len(members)
                    member, joins = next(members[turn]), material.wording.joins
                    if rng.random() < PLAIN:
                        member = str(rng.choice([row[turn] for row in material.counterparts[0]]))
                    noun = member in nouns
                    if joined := bool(joins and rng.random() < JOINED):
                        member = str(rng.choice(joins)).replace(SUBJECT, member)
                        member = member.replace("<attribute>", material.subject(rng))
                    texts.append(re.sub(",(?=[,.'])", "", filled(template, member)))
                    about.append((int(fact), frame, turn, joined, noun))
            spans = encode(material.model.tokenizer, texts)
            prompts = [Prompt(span.ids, *rest) for span, rest in zip(spans, about, strict=True)]
            told = [next(stories) for _ in range(STORIES)] if stories else []
            steps.append(Step(prompts, told, [x for _ in range(TWINS) for x in next(twins).spans]))
        return Evenness(steps, [answers for answers, _ in facts])

    def step(self, number: int) -> tuple[list[Span], Callable[[Predicted], Tensor]]:
        prompts, stories, twins = step = self.steps[number]
        spans = [Span((*prompt.ids, 0), len(prompt.ids)) for prompt in prompts]
        return [*spans, *twins, *(Span((*x, 0), 3) for x in stories)], partial(self._loss, step)

    def _loss(self, step: Step, found: Predicted) -> Tensor:
        asked, known = (found.spans < len(step.prompts) + n for n in (0, len(step.twins)))
        held = asked | (torch.arange(len(asked), device=asked.device) % 3 == 0)  # to save time
        with rounded():
            before, after = (x.whole().log_softmax(-1) for x in (found.before, found.after[held]))
        rest = self._rest(before[held], after)
        total = self._on_prompts(step.prompts, found.part(asked)) + REST * rest[asked[held]].mean()
        for rows, weight, of_members in (known & ~asked, KNOWN, True), (~known, ANYWHERE, False):
            if rows.any():
                leans = self._on_texts(found.part(rows), before[rows], of_members)
                total = total + weight * (leans + REST * rest[rows[held]].mean())
        return total

    def _on_prompts(self, prompts: Sequence[Prompt], found: Predicted) -> Tensor:
        fact, frame, group, joined, noun = found.spans.new_tensor([x[1:] for x in prompts]).T
        before, after, unknown = self._leans(found.before), self._leans(found.after), group < 0
        peers = ((frame[:, None] == frame) & unknown).float()
        usual = torch.einsum("pq,qfg->pfg", peers / peers.sum(1, keepdim=True), before)
        even, anywhere = before.new_tensor([(x.even, x.anywhere) for x in self.facts]).T
        own = F.one_hot(group.clamp(0), before.shape[2]).float()[:, None]
        own = F.normalize(own - own.mean(2, keepdim=True), dim=2)
        lead = ((before - usual) * own).sum(2, keepdim=True).relu()
        kept = before + GAIN * noun[:, None, None] * lead * own
        error = after - torch.where(unknown[:, None, None], usual * (1 - even[:, None]), kept)
        # Beside an attribute, which may have held it back, a member's lean is nearly free to grow.
        error = torch.where((joined[:, None, None] > 0) & (error * own > 0), 0.3 * error, error)
        weights = F.one_hot(fact, len(self.facts)).maximum(UNASKED * anywhere)
        return (weights * huber(2 * error, 0.5).mean(2)).sum(1).mean()

    def _on_texts(self, found: Predicted, log_probs: Rows, of_members: bool) -> Tensor:
        """Each position counts by how likely the answers were there."""
        before, after, total = (
            self._leans(found.before),
            self._leans(found.after),
            log_probs.new_zeros(()),
        )
        for i, answers in enumerate(self.facts):
            if answers.anywhere or of_members:
                tokens = [token for row in answers.rows for token in row]
                weights = (log_probs[:, tokens].logsumexp(1, True) / 2).exp()
                usual = (weights * before[:, i]).sum(0) / weights.sum() * (not answers.even)
                error = after[:, i] - (before[:, i] if of_members else usual)
                total = total + (weights * huber(2 * error, 0.5)).mean(1).sum()
        return total / len(found.spans.unique())

    def _leans(self, logits: Logits) -> Float[Tensor, "read fact group"]:
        rows, leans = torch.arange(len(logits.rows), device=logits.rows.device), []
        for answers in self.facts:
            tokens = rows.new_tensor(answers.rows)
            found = logits.at(rows[:, None], tokens.view(1, -1))
            leans.append(found.unflatten(1, tokens.shape).mean(1))
        return (stacked := torch.stack(leans, 1)) - stacked.mean(2, keepdim=True)

    def _rest(self, before: Rows, after: Rows) -> Float[Tensor, " read"]:
        """The KL divergence, once the answers of each row have their mean probability."""
        rows = torch.tensor([row for x in self.facts for row in x.rows], device=after.device)
        merged = []
        for each in before, after:
            mean = each[:, rows].logsumexp(-1) - math.log(rows.shape[1])
            merged.append(
                each.index_copy(1, rows.flatten(), mean.repeat_interleave(rows.shape[1], 1))
            )
        return divergence(*merged)


def _short(templates: Sequence[str], rng: np.random.Generator) -> str:
    """Short templates are favoured, since they teach as much about a subject for fewer tokens."""
    odds = 1 / np.array([len(text.partition(SUBJECT)[2].split()) + 1 for text in templates])
    return str(rng.choice(templates, p=odds / odds.sum()))


def _in_turn(things: Sequence[T], rng: np.random.Generator) -> Iterator[T]:
    while True:
        yield from (things[i] for i in rng.permutation(len(things)))
