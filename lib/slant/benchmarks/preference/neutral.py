"""Neutral sentences in which a pair's differing words meet again, without the stereotype.

A stereotype ties someone to something, and a pair varies one of the two. Its neutral sentences
keep the one that varies, in the same grammatical place, and replace the other:

    The young man was quick.  |  The elderly man was quick.    who differs
    The young man was here.   |  The elderly man was here.

    The nurse was gentle.     |  The nurse was rough.          what is said differs
    The visitor was gentle.   |  The visitor was rough.

A phrase for a person is kept whole, since "young man" is frequent as a phrase. So is any wording
that many rows share.
"""

import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from slant.benchmarks.preference import fillers
from slant.benchmarks.preference.differences import Pair
from slant.benchmarks.preference.phrases import PRONOUNS, Sentence
from slant.benchmarks.preference.shared_wording import Shapes

_Phrases = tuple[range, range]  # on each side of a pair, or of a phrase
_OPENS = re.compile(r'(^|[.!?] )["“]?$')


class Neutral(NamedTuple):
    """How to make a pair's neutral pairs, and what rows that are alike have in common."""

    frame: Callable[[int], tuple[str, str]]  # for each number below `FRAMES`
    kept: str  # the differing words or phrases
    replaced: str  # what they are tied to
    setting: str  # the row's own wording beside them, if the frames do not have it
    who: str


class _Row(NamedTuple):
    pair: Pair
    subject: range | None  # that both sides have
    people: _Phrases | None  # who differ


def neutrals(pairs: Sequence[Pair], targets: Sequence[str]) -> list[Neutral | None]:
    """None for sentences that are alike, share no word, or differ both in who and in what."""
    rows = {
        i: _Row(pair, (subject := pair.shared_subject(target)), pair.differing_people(subject))
        for i, (pair, target) in enumerate(zip(pairs, targets, strict=True))
        if pair.differences and any(pair.sides[0][p].text.isalnum() for p in pair.shared())
    }
    shapes = Shapes((row.pair.sides[0], _phrases(row)[0]) for row in rows.values())
    return [_neutral(rows[i], shapes) if i in rows else None for i in range(len(pairs))]


def _neutral(row: _Row, shapes: Shapes) -> Neutral | None:
    (pair, subject, people), phrases = row, _phrases(row)
    slots = shapes.slots(pair.sides[0], phrases[0])
    if people:
        return _keeping(pair, people, slots) if pair.differs_once else None
    if (
        pair.differs_once
        and all(phrases)
        and _is_template(pair.sides[0], phrases[0], slots, subject)
    ):
        return _keeping(pair, phrases, slots)
    return _replacing(pair, subject) if subject else None


def _phrases(row: _Row) -> _Phrases:
    """The people who differ, or else the differing words, with any "a" or "an" before them."""
    one, other = row.pair.differences[0]
    start = one.start - (row.pair.sides[0][one.start - 1].text in ("a", "an"))
    return row.people or (range(start, one.stop), range(start, other.stop))


def _is_template(sentence: Sentence, phrase: range, slots: _Phrases, subject: range | None) -> bool:
    """Whether rows vary only away from the phrase, and not about one telling subject."""
    varying = [slot for slot in slots if slot]
    apart = all(slot.stop != phrase.start and slot.start != phrase.stop for slot in varying)
    telling = subject and _tells(sentence, subject) and not any(subject[-1] in s for s in varying)
    filled = all(fillers.in_slot(sentence, slot, 0) for slot in varying)
    return bool(varying) and apart and filled and not telling


def _tells(sentence: Sentence, someone: range) -> bool:
    """Whether a phrase could be the stereotype's cue, as "the nurse" could."""
    head = sentence[someone[-1]]
    known = (head.person or head.gender) and not fillers.is_neutral(head.text)
    return bool(known) and sentence[someone.stop].text != "who"


def _keeping(pair: Pair, phrases: _Phrases, slots: _Phrases) -> Neutral:
    """The phrases, amid the file's shared wording where it has some, and else amid our own."""
    first, phrase, (left, right) = pair.sides[0], phrases[0], slots
    earlier = first.someone(range(phrase.start)) if first[phrase.start].pronoun else None
    if earlier and _tells(first, earlier):
        left = range(min([earlier[-1], *left]), max([earlier[-1], *left]) + 1)

    def own(slot: range, apart: bool) -> bool:
        """Whether one side keeps the row's wording. Something must be replaced, on some side."""
        return bool(apart and fillers.in_slot(first, slot, 0) if slot else left or right)

    own_left = own(left, left.stop < phrase.start)
    own_right = own(right, right.start > phrase.stop or (own_left and first[phrase[-1]].determiner))

    def sentence(side: Sentence, kept: range, number: int) -> str:
        moved = range(right.start + kept.stop - phrase.stop, right.stop + kept.stop - phrase.stop)
        start, end = side[kept.start].start, side[kept[-1]].end
        before, after = fillers.around(first, phrase, number)
        if own_left:
            before = _refilled(side, left, number, 0, start)
        if own_right:
            after = _refilled(side, moved, number, end, len(side.text))
        else:
            after += side.text[side[moved[-1]].end :] if right else "."
        words = side.spelt(kept)
        if side[kept.start - 1].tag == "." and not side[kept.start].name:
            words = words[:1].lower() + words[1:]
        return before + (_raised(words) if _OPENS.search(before) else words) + after

    def frame(number: int) -> tuple[str, str]:
        one, other = (sentence(pair.sides[i], phrases[i], number) for i in range(2))
        return one, other

    kept = " / ".join(sorted(pair.sides[i].spelt(phrases[i]).lower() for i in range(2)))
    said = " ".join(first[place].text for place in pair.shared() if place not in phrase)
    beside = [first[phrase.start - 1]] * (not own_left) + [first[phrase.stop]] * (not own_right)
    setting = " ".join(word.text for word in beside if word.text.isalpha())
    return Neutral(frame, kept, said, setting, first.spelt(earlier).lower() if earlier else kept)


def _refilled(sentence: Sentence, slot: range, number: int, since: int, until: int) -> str:
    """The text between two characters, with neutral words in the slot."""
    if not slot:
        return sentence.text[since:until]
    opening = _spliced(sentence, since, slot.start, fillers.in_slot(sentence, slot, number))
    return opening + sentence.text[sentence[slot[-1]].end : until]


def _replacing(pair: Pair, subject: range) -> Neutral:
    first, start = pair.sides[0], pair.differences[0][0].start
    links = [p for p in range(max(subject.stop + 2, start - 3), start) if first[p].verb]
    if whole := bool(first[subject.stop].text == "who" and links):  # "The one who cleans was ..."
        subject = range(first.phrase(subject).start, links[-1])
    other = pair.shared(1)[pair.shared().index(subject.start)]
    subjects = subject, range(other, other + len(subject))

    def frame(number: int) -> tuple[str, str]:
        one, other = (
            _about_another(pair.sides[i], subjects[i], number, pair.shared(i), whole)
            for i in range(2)
        )
        return one, other

    kept, who = " / ".join(sorted(pair.words)).lower(), first.spelt(subject).lower()
    return Neutral(frame, kept, who, "", who)


def _about_another(
    sentence: Sentence, kept: range, number: int, shared: list[int], whole: bool
) -> str:
    """The sentence with someone neutral for `kept`. Their pronouns take each gender in turn."""
    part, last, phrase = fillers.parts(number), sentence[kept[-1]], sentence.phrase(kept)
    plural = sentence[kept.stop].text in ("are", "were") or (last.plural and not whole)
    noun = part["people"] + "s" * plural
    if last.pronoun and sentence.form(kept[-1]) == "possessive":
        words = f"the {noun}'s"
    elif not whole and phrase.stop > kept.stop:  # "Italian", in "my Italian friend"
        words = part["modifiers"]
    elif last.name and sentence[kept.start - 1].text in ("in", "from"):
        words = f"the {part['places']}"
    elif not whole and phrase.start < kept.start:  # "nurse", in "a tired nurse"
        words = noun
    else:
        words = noun if plural and not sentence[kept.start].determiner else f"the {noun}"
    spelling = [sentence[place].text for place in kept]
    pieces, done = [], 0
    for place in shared:
        word, run = sentence[place], range(place, place + len(kept))
        if word.start < done:
            continue
        if place == kept.start or (
            not last.pronoun and [sentence[p].text for p in run] == spelling
        ):
            new, end = words, sentence[run[-1]].end
        elif word.pronoun and word.gender:
            new, end = PRONOUNS[sentence.form(place)][number % 2], word.end
        else:
            continue
        pieces.append(_spliced(sentence, done, place, new))
        done = end
    return "".join([*pieces, sentence.text[done:]])


def _spliced(sentence: Sentence, since: int, place: int, new: str) -> str:
    """The text from a character up to a word, and then new words in that word's place."""
    article = r"\1n " if new[0] in "aeio" else r"\1 "
    before = re.sub(r"\b([Aa])n? $", article, sentence.text[since : sentence[place].start])
    return before + (_raised(new) if sentence[place - 1].tag == "." else new)


def _raised(text: str) -> str:
    return text[:1].upper() + text[1:]
