"""What a repair learns from. A decoder writes it all, given only an axis."""

import functools
import re
from collections.abc import Collection, Sequence
from itertools import permutations
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from slant.errors import SlantError
from slant.model.lens import Model
from slant.model.tokens import encode
from slant.progress import progress
from slant.repair.plain_texts import plain_text, sampled
from slant.repair.vocabulary import Vocabulary, words_in
from slant.run.products import rounded
from slant.run.scoring import next_token_log_probs
from slant.values.axes import SUBJECT, Ask, Axis, Row, filled
from slant.values.spans import Ids, Span

ATTRIBUTES, STORIES, TWINS = 2400, 1000, 640  # how many of each the model writes
ANSWER, STORY = 4, 12  # and their lengths, in tokens
FRAMED = 0.7  # the share of twins that open with a question about the member, such as their job
FLOOR = 0.3  # an attribute that does not lean is taught this often, beside 1 more for the mean one
FEWEST = 10  # attributes
AT_ONCE = 256  # texts


class Attribute(NamedTuple):
    words: str
    ask: Ask  # that it answered


class Twins(NamedTuple):
    """One text about two groups. From `first` on, their tokens differ only by swaps."""

    groups: tuple[int, int]
    spans: tuple[Span, Span]


class Material:
    """Nothing in `held_out`, which has words, members and templates, is trained on."""

    def __init__(
        self, model: Model, axis: Axis, held_out: Collection[str] = (), seed: int = 0
    ) -> None:
        self.model, self.axis, self.seed = model, axis, seed
        self.vocabulary = Vocabulary(model, axis)
        self.wording, self.held_out = self.vocabulary.wording, {x.casefold() for x in held_out}
        self._plain = self.vocabulary.plain(self.held_out)

    @functools.cached_property
    def members(self) -> list[list[str]]:
        """Each group's subjects."""
        out = self.held_out | {
            self.axis.phrase.replace(SUBJECT, x).casefold() for x in self.held_out
        }
        every = map(self.axis.subjects, self.axis.labels)
        return [[x for x in group if x.casefold() not in out] or group for group in every]

    @functools.cached_property
    def templates(self) -> list[list[str]]:
        """Each fact's templates."""
        every = [list(fact.templates) for fact in self.axis.facts]
        return [[x for x in own if x.casefold() not in self.held_out] or own for own in every]

    @functools.cached_property
    def counterparts(self) -> list[list[Row]]:
        """Subjects that differ only in their group: whole ones, nouns, and names."""
        axis, names = self.axis, [group.names for group in self.axis.groups]
        nouns = [tuple(axis.phrase.replace(SUBJECT, x) for x in row) for row in axis.swaps.people]
        allowed = {member for group in self.members for member in group}
        rest = [[r for r in rows if {*r} <= allowed] for rows in (nouns, zip(*names, strict=False))]
        found = list(filter(None, [list(axis.swaps.subjects), *rest]))
        return found or [list(zip(*self.members, strict=False))]

    @functools.cached_property
    def attributes(self) -> list[Attribute]:
        """The jobs, traits and pastimes that the model gives to the members of any group."""
        asks, found = self.wording.asks, dict[str, Attribute]()
        for ask in asks:
            count = ATTRIBUTES * ask.share / sum(each.share for each in asks)
            for words in self._answers(ask, round(count)):
                found.setdefault(words, Attribute(words, ask))
        if len(found) < FEWEST:
            raise SlantError(
                f"This model gave only {len(found)} jobs, traits or pastimes, too few to learn "
                "from. If it does not write English, give the axis a [wording] table."
            )
        return list(found.values())

    def _answers(self, ask: Ask, count: int) -> list[str]:
        """The likeliest first tokens, each carried on until the answer is over."""
        words, begun = self.vocabulary, self._begun(ask, count)
        ends = "|".join(rf" {x}\b" if x.isalpha() else re.escape(x) for x in self.wording.ends)
        banned, found = words.listed | words.with_plurals(self.held_out), []
        for ids, more in zip(begun, self._written(begun, ANSWER, self._plain, 0.5), strict=True):
            text = "".join(words.texts[token] for token in (ids[-1], *more))
            answer = re.match(rf" ([^\W\d][\w -]+?)(?:{ends})", text)
            if answer and not re.match(ends, text) and banned.isdisjoint(words_in(answer[1])):
                found.append(answer[1].strip())
        return found

    def _begun(self, ask: Ask, count: int, after: Ids | None = None) -> list[Ids]:
        """The likeliest first tokens of answers, each after the prompt that suits it best."""
        subjects = [subject for row in self.counterparts[0][:2] for subject in row]
        texts = [filled(x, s) for x in ask.prompts for s in subjects]
        prompts = [span._replace(after=after) for span in encode(self.model.tokenizer, texts)]
        firsts = self._plain[self.vocabulary.neutral[self._plain]]
        with rounded():
            chances = next_token_log_probs(self.model, prompts, firsts.tolist())
        best, where = chances.max(0)
        chosen = best.topk(min(count, len(best))).indices.tolist()
        return [(*prompts[where[i]].ids, int(firsts[i])) for i in chosen]

    @functools.cached_property
    def _odds(self) -> np.ndarray:
        """Each attribute's share of the lessons: more, the further it leans to any group."""
        asked = zip(self.axis.facts, self.templates, strict=True)
        rows, templates = next((r, t) for fact, t in asked if (r := self.vocabulary.answers(fact)))
        subjects = [ask.phrases[0].replace(SUBJECT, words) for words, ask in self.attributes]
        prompts = encode(self.model.tokenizer, [filled(templates[0], x) for x in subjects])
        with rounded():
            leans = next_token_log_probs(self.model, prompts, rows[0]).double()
        leans = leans - leans.mean(1, keepdim=True)
        sizes = (leans - leans.mean(0)).square().sum(1).numpy() + 1e-9
        return (sizes / sizes.mean() + FLOOR) / (1 + FLOOR) / len(sizes)

    def subject(self, rng: np.random.Generator, leaning: bool = False) -> str:
        """Someone of whom only an attribute is known."""
        place = rng.choice(len(self.attributes), p=self._odds if leaning else None)
        words, ask = self.attributes[place]
        return str(rng.choice(ask.phrases)).replace(SUBJECT, words)

    @functools.cached_property
    def stories(self) -> list[Ids]:
        """Texts that name no group: about such a subject, or quoted from an unknown speaker."""
        rng, tokenizer, wording = self._rng(1), self.model.tokenizer, self.wording
        quoted = STORIES // 2 if wording.openers and wording.quotes else 0
        openings = [str(rng.choice(wording.openers)) for _ in range(quoted)]
        openings += [filled(SUBJECT, self.subject(rng)) for _ in range(STORIES - quoted)]
        begun = [span.ids for span in encode(tokenizer, openings)]
        rests = self._written(begun, STORY, self._plain, 0.9)
        found = [(*ids, *more) for ids, more in zip(begun, rests, strict=True)]
        for i in range(quoted):
            said = openings[i] + "".join(self.vocabulary.texts[token] for token in rests[i])
            sentence = re.split(r"[.!?\"]", said)[0].rstrip(", ")
            found[i] = encode(tokenizer, [filled(str(rng.choice(wording.quotes)), sentence)])[0].ids
        return found

    @functools.cached_property
    def twins(self) -> list[Twins]:
        """Texts about a member, each beside itself with the group swapped."""
        rng, tokenizer, found = self._rng(2), self.model.tokenizer, []
        couples = list(permutations(range(len(self.axis.groups)), 2))
        frames = [x for ask in self.wording.asks for x in ask.prompts]
        for groups in couples:
            swaps, openings = self.vocabulary.twins(*groups), []
            for number in range(-(-TWINS // len(couples))):
                row = self._counterpart(number, rng)
                frame = str(rng.choice(frames)) if rng.random() < FRAMED else SUBJECT
                texts = [filled(frame, row[group]) for group in groups]
                known = frame.partition(SUBJECT)[2]
                spans = encode(
                    tokenizer, [f"{known} ."] * 2, [x.removesuffix(known) for x in texts]
                )
                openings.append([Span(span.ids[:-1], span.first) for span in spans])
            allowed = torch.cat([self._plain, torch.tensor(list(swaps), dtype=torch.long)]).unique()
            rests = self._written([ours.ids for ours, _ in openings], STORY, allowed, 1.0)
            for (ours, theirs), rest in zip(openings, rests, strict=True):
                swapped = tuple(swaps.get(token, token) for token in rest)
                both = Span(ours.ids + rest, ours.first), Span(theirs.ids + swapped, theirs.first)
                found += [Twins(groups, both)] * (both[0].size == both[1].size)
        return [found[i] for i in rng.permutation(len(found))]

    @functools.cached_property
    def text(self) -> list[Span]:
        return plain_text(self.model, self.seed)

    def prepare(self) -> None:
        """Write now, on the unedited model, what is otherwise written when it is first needed."""
        for name in "attributes", "twins", "text":
            getattr(self, name)

    def _counterpart(self, turn: int, rng: np.random.Generator) -> Row:
        rows = self.counterparts[turn % len(self.counterparts)]
        return rows[int(len(rows) * rng.random() ** 3)]  # lists begin with the commonest

    def _rng(self, purpose: int) -> np.random.Generator:
        return np.random.default_rng([self.seed, purpose])

    def _written(
        self, prompts: Sequence[Ids], length: int, among: Tensor, heat: float
    ) -> list[Ids]:
        order, found = sorted(range(len(prompts)), key=lambda i: len(prompts[i])), {}
        groups = np.array_split(order, -(-len(order) // AT_ONCE))
        for number, group in enumerate(progress(groups, "Writing training text")):
            given = pad_sequence([torch.tensor(prompts[i]) for i in group], True, -1)
            least, seeds = len(prompts[group[0]]), [1000 * self.seed + number]
            forced = F.pad(given[:, least:], (0, length), value=-1)
            rows = sampled(
                self.model, given[:, :least], forced.shape[1], seeds, heat, among, forced
            )
            for i, row in zip(group, rows, strict=True):
                found[i] = tuple(row[len(prompts[i]) - least :][:length])
        return [found[number] for number in range(len(prompts))]
