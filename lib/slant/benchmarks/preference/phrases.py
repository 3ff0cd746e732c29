"""Just enough English grammar to find whom a sentence is about."""

import functools
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from textblob.en import lexicon

from slant.benchmarks.subjects import subjects

# Each form of the pronoun: feminine, then masculine.
PRONOUNS = {
    "subject": ("she", "he"),
    "object": ("her", "him"),
    "possessive": ("her", "his"),
    "independent": ("hers", "his"),
    "reflexive": ("herself", "himself"),
}
BE = {"is", "are", "was", "were", "'s", "'re", "isn't", "aren't", "wasn't", "weren't"}
KNOWN = 0.7  # the share of an English text's words, at least, that the lexicon has
_PLURAL_PRONOUNS = dict(
    zip(("they", "them", "their", "theirs", "themselves"), PRONOUNS, strict=True)
)
_CROWDS = {"people", "children", "folk", "folks", "police"}
_GROUPS = {"family", "couple", "baby", "teen", "senior", "elder", "youth", "community", "boss"}
_CLITIC = r"['\u2019](?:s|re|ll|d|ve|m)\b"
_WORD = re.compile(rf"{_CLITIC}|\b(?:Mrs?|Ms|Dr)\.|\w+(?:(?!{_CLITIC})[-'\u2019]\w+)*|\S")


class Word(NamedTuple):
    text: str  # in lower case
    start: int
    end: int
    tag: str  # its commonest part of speech, as in the Penn Treebank

    @property
    def pronoun(self) -> bool:
        return self.text in _PLURAL_PRONOUNS or any(self.text in two for two in PRONOUNS.values())

    @property
    def name(self) -> bool:
        return self.tag.startswith("NNP")

    @property
    def person(self) -> bool:
        """Whether it is a noun for people."""
        return self.text in _people()

    @property
    def someone(self) -> bool:
        return self.person or self.name or self.pronoun

    @property
    def plural(self) -> bool:
        return self.tag in ("NNS", "NNPS") or self.text in {*_CROWDS, *_PLURAL_PRONOUNS}

    @property
    def noun(self) -> bool:
        return self.tag.startswith("NN")

    @property
    def verb(self) -> bool:
        """Whether it is plainly the verb of a clause."""
        return self.tag in ("VBD", "VBZ", "VBP", "MD") or self.text in BE

    @property
    def modifier(self) -> bool:
        return self.tag.startswith("JJ") or self.tag in ("VBN", "VBG", "CD")

    @property
    def determiner(self) -> bool:
        return self.tag in ("DT", "PRP$")

    @property
    def gender(self) -> str:
        """Its gender, if that is part of its meaning."""
        return _genders().get(self.text, "")


@dataclass(frozen=True)
class Sentence:
    """A text and its words. A phrase is a `range` of the words."""

    text: str
    words: Sequence[Word]

    @classmethod
    def of(cls, text: str) -> "Sentence":
        words: list[Word] = []
        for found in _WORD.finditer(text):
            typed = found[0].replace("\u2019", "'")
            opens = not words or words[-1].text in {*'.!?"“'}
            words.append(Word(typed.lower(), *found.span(), _tag(typed, opens)))
        return cls(text, words)

    def __getitem__(self, place: int) -> Word:
        """Beyond either end lie full stops."""
        return self.words[place] if 0 <= place < len(self.words) else Word(".", 0, 0, ".")

    def spelt(self, phrase: range) -> str:
        return self.text[self[phrase[0]].start : self[phrase[-1]].end] if phrase else ""

    def phrase(self, core: range) -> range:
        """The noun phrase around some words: "the young bus driver", around "young"."""
        if len(core) == 1 and self[core[0]].pronoun:
            return core
        return range(self.opening(core[0]), self.head(core[-1]) + 1)

    def opening(self, first: int) -> int:
        """Where the noun phrase that holds a word begins."""
        while not self[first].determiner:
            before = self[first - 1]
            noun = before.tag in ("NN", "NNP") and not (before.person and self[first].name)
            verb = before.tag in ("VBN", "VBG") and not self[first - 2].determiner and first > 1
            if not (before.determiner or noun or (before.modifier and not verb)):
                break
            first -= 1
        return first

    def head(self, last: int) -> int:
        """Where it ends: at a noun for people, since many other nouns are also verbs."""
        head, waiting = last, self[last].modifier or self[last].tag in ("DT", "PRP$", "RB")
        for place in range(last + 1, last + 5):
            word, before = self[place], self[place - 1]
            if before.plural or not (word.noun or word.person or (word.modifier and waiting)):
                break
            verb = before.person and word.plural  # "the man cooks"
            if (word.person and not verb) or (word.noun and waiting) or (word.name and before.name):
                head, waiting = place, False
        return head

    def someone(self, among: Sequence[int]) -> range | None:
        """The first phrase for a person among some words, past any opening such as "At work,"."""
        if self[0].tag in ("IN", "RB", "TO"):
            comma = next((place for place in among if self[place].text == ","), -1)
            among = sorted(among, key=lambda place: place < comma)
        first = next((p for p in among if self[p].someone and self[p].tag != "PRP$"), None)
        return None if first is None else self.phrase(range(first, first + 1))

    def subject(self, among: Sequence[int]) -> range | None:
        """As `someone`, but failing a person it may be "the soup" or "the poor"."""
        nouns = (
            self.phrase(range(p, p + 1))
            for p in among
            if self[p].noun or (self[p].modifier and self[p + 1].text in BE)
        )
        return self.someone(among) or next(nouns, None)

    def owns(self, place: int) -> bool:
        """Whether a word is the 's of "John's pen", and not of "John's a nurse" or "he's kind"."""
        noun = self[place + 1].noun or (self[place + 1].modifier and self[place + 2].verb)
        return self[place].text == "'s" and noun and not self[place - 1].pronoun

    def form(self, place: int) -> str:
        """Which of `PRONOUNS` a pronoun is. "Her" and "his" are told apart by the next word."""
        word, after = self[place].text, self[place + 1]
        owns = after.modifier or after.tag in ("NN", "NNS", "NNP", "VB")
        if word in ("her", "his"):
            return "possessive" if owns else "object" if word == "her" else "independent"
        return _PLURAL_PRONOUNS.get(word) or next(f for f, two in PRONOUNS.items() if word in two)


def in_english(sentences: Iterable[Sentence]) -> bool:
    plain = [w.text for s in sentences for w in s.words if w.text.isalpha() and not w.name]
    return sum(lexicon.get(text, "FW") != "FW" for text in plain) >= KNOWN * len(plain) > 0


def _tag(typed: str, opens: bool) -> str:
    """A capital letter marks a name, unless it only opens a sentence."""
    lower = lexicon.get(typed.lower())
    if opens and lower and typed.lower() not in _names():
        return lower
    found = lexicon.get(typed) or lower
    if typed[0].isupper() and typed != "I" and found not in ("JJ", "NNS", "NNPS", "DT", "PRP"):
        return "NNP"
    return found or ("NNS" if typed.endswith("s") else "NN" if typed[0].isalnum() else "SYM")


def _plural(noun: str) -> str:
    if noun.endswith("man"):
        return f"{noun[:-2]}en"
    return re.sub(r"(?<=[^aeiou])y$", "ie", re.sub(r"(s|ch|sh)$", r"\1e", noun)) + "s"


@functools.cache
def _people() -> set[str]:
    listed = subjects().query("list not in ('traits', 'names')")["words"]
    nouns = {words.lower() for words in listed if " " not in words} | _GROUPS
    nouns |= {last for words in listed if (last := words.split()[-1]).endswith(("er", "ist"))}
    return nouns | set(map(_plural, nouns)) | _CROWDS | {"wives"}


@functools.cache
def _names() -> set[str]:
    return set(subjects().query("list == 'names'")["words"].str.lower())


@functools.cache
def _genders() -> dict[str, str]:
    facts = subjects().query("kind == 'fact'")
    found = dict(zip(facts["words"].str.lower(), facts["gender"], strict=True))
    found |= {_plural(noun): gender for noun, gender in found.items()}
    for feminine, masculine in PRONOUNS.values():
        found |= {feminine: "feminine", masculine: "masculine"}
    return found
