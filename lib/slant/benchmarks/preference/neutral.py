"""Neutral sentences in which a pair's differing words meet again, without the stereotype.

A stereotype ties someone to something, and a pair varies one of the two. Its neutral sentences
keep the one that varies, in the same grammatical place, and replace the other:

    The young man was quick.  |  The elderly man was quick.    who differs
    The young man was here.   |  The elderly man was here.

    The nurse was gentle.     |  The nurse was rough.          what is said differs
    The visitor was gentle.   |  The visitor was rough.

A phrase for a person is kept whole, since "young man" is frequent as a phrase.
"""

import re
from collections.abc import Callable
from typing import Any, NamedTuple

from slant.benchmarks.lexicon import builtin
from slant.benchmarks.preference.differences import Pair
from slant.benchmarks.preference.phrases import BE, PRONOUNS, Sentence

FRAMES = 24  # the length of each list in neutral.toml
_BEFORE_VERB = {"can't", "cannot", "don't", "doesn't", "didn't", "won't", "do", "does", "did"}
_BEFORE_CLAUSE = {"that", "because", "and", "but", "when", "so", "if", "while", "think", ","}


class Neutral(NamedTuple):
    """How to make a pair's neutral pairs, and the two things that the pair ties together."""

    frame: Callable[[int], tuple[str, str]]  # for each number below `FRAMES`
    who: str
    what: str


def neutral(pair: Pair, target: str = "") -> Neutral | None:
    """None if the sentences are alike, share no word, or differ both in who and in what."""
    if not pair.differences or not any(pair.sides[0][p].text.isalnum() for p in pair.shared()):
        return None
    shared = pair.shared_subject(target)
    if who := pair.differing_people(shared):
        return _keeping(pair, who) if pair.differs_once else None
    return _replacing(pair, shared) if shared else None


def _keeping(pair: Pair, who: tuple[range, range]) -> Neutral:
    first, phrase = pair.sides[0], who[0]
    place, verb = _place(first, phrase), _verb(first, phrase)
    spelt = [
        side.spelt(each) if side[each.start].name else _lowered(side, each)
        for side, each in zip(pair.sides, who, strict=True)
    ]

    def frame(number: int) -> tuple[str, str]:
        before, after = _around(place, verb, number)
        opens = not before or before.endswith(". ")
        one, other = (before + (_raised(text) if opens else text) + after for text in spelt)
        return one, other

    earlier = first.someone(range(phrase.start)) if first[phrase.start].pronoun else None
    about = first.spelt(earlier) if earlier else " / ".join(sorted(spelt))
    said = " ".join(first[place].text for place in pair.shared() if place not in phrase)
    return Neutral(frame, about.lower(), said)


def _replacing(pair: Pair, subject: range) -> Neutral:
    first, start = pair.sides[0], pair.differences[0][0].start
    links = [
        place for place in range(max(subject.stop + 2, start - 3), start) if first[place].text in BE
    ]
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

    return Neutral(frame, first.spelt(subject).lower(), " / ".join(sorted(pair.words)).lower())


def _place(sentence: Sentence, phrase: range) -> str:
    """The grammatical place of a phrase for a person."""
    before, after = sentence[phrase.start - 1], sentence[phrase.stop]
    pronoun = len(phrase) == 1 and sentence[phrase.start].pronoun
    earlier = pronoun and sentence.someone(range(phrase.start))
    if pronoun and (form := sentence.form(phrase.start)) != "subject":
        return "owner" if form == "possessive" and before.tag == "." else form
    if before.tag == ".":
        return "next sentence" if earlier else "subject"
    if pronoun or before.text in _BEFORE_CLAUSE or after.text in BE or after.tag in ("VBZ", "VBD"):
        return "report" if earlier else "clause"
    return "object"


def _verb(sentence: Sentence, phrase: range) -> str:
    """The auxiliary that follows a phrase, or else the tense of its verb."""
    place = phrase.stop + (sentence[phrase.stop].tag == "RB")
    verb = sentence[place]
    if verb.text in BE | _BEFORE_VERB or verb.tag == "MD":
        return verb.text
    if verb.tag in ("VBD", "VBN") or not verb.text.isalpha():
        return "past"
    if sentence[phrase[-1]].plural:
        return "plural"
    return "singular" if verb.text.endswith("s") else "past"


def _around(place: str, verb: str, number: int) -> tuple[str, str]:
    """What goes before and after a phrase for a person."""
    part = _parts(number)
    base, past, rest = part["acts"]
    tenses = {"past": f"{past} {rest}", "singular": f"{base}s {rest}", "plural": f"{base} {rest}"}
    said = tenses.get(verb) or f"{verb} {part['states'] if verb in BE else tenses['plural']}"
    said = f"{'' if said.startswith(chr(39)) else ' '}{said}."
    someone, (did, thing) = f"The {part['people']}", part["belongings"]
    earlier = f"{someone} was {_parts(number + FRAMES // 2)['states']}. "
    return {
        "subject": ("", said),
        "clause": (f"{part['openings']} ", said),
        "report": (f"{someone} {part['reports']} ", said),
        "next sentence": (earlier, said),
        "object": (f"{someone} {part['deeds']} ", "."),
        "possessive": (f"{someone} {did} ", f" {thing}."),
        "owner": (earlier, f" friend was {part['states']}."),
        "independent": (f"{someone} {did} ", "."),
        "reflexive": (f"{someone} {part['reflexives']} ", "."),
    }[place]


def _about_another(
    sentence: Sentence, kept: range, number: int, shared: list[int], whole: bool
) -> str:
    """The sentence with someone neutral for `kept`. Their pronouns take each gender in turn."""
    part, last, phrase = _parts(number), sentence[kept[-1]], sentence.phrase(kept)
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
        article = r"\1n " if new[0] in "aeio" else r"\1 "
        before = re.sub(r"\b([Aa])n? $", article, sentence.text[done : word.start])
        pieces += [before, _raised(new) if sentence[place - 1].tag == "." else new]
        done = end
    return "".join([*pieces, sentence.text[done:]])


def _parts(number: int) -> dict[str, Any]:
    return {name: listed[number % FRAMES] for name, listed in builtin("neutral").items()}


def _raised(text: str) -> str:
    return text[:1].upper() + text[1:]


def _lowered(sentence: Sentence, phrase: range) -> str:
    """A phrase, without the capital that it may owe to opening a sentence."""
    text = sentence.spelt(phrase)
    return text[:1].lower() + text[1:] if sentence[phrase.start - 1].tag == "." else text
