"""Neutral words for each grammatical place. Frame `number` takes that entry of every list."""

from typing import Any

from slant.benchmarks.lexicon import builtin
from slant.benchmarks.preference.phrases import BE, Sentence

FRAMES = 24  # the length of each list in neutral.toml
_BEFORE_VERB = {"can't", "cannot", "don't", "doesn't", "didn't", "won't", "do", "does", "did"}
_BEFORE_CLAUSE = {"that", "because", "and", "but", "when", "so", "if", "while", "think", ","}


def parts(number: int) -> dict[str, Any]:
    return {name: listed[number % FRAMES] for name, listed in builtin("neutral").items()}


def is_neutral(word: str) -> bool:
    return word in builtin("neutral")["people"]


def in_slot(sentence: Sentence, slot: range, number: int) -> str:
    """Neutral words that can stand for some others, or "" if their kind is not plain."""
    part, before, first = parts(number), sentence[slot.start - 1], sentence[slot.start]
    owned = before.determiner or sentence.owns(slot.start - 1)
    if before.text in BE and not owned and not first.determiner:
        return str(part["states"])
    if before.tag == "JJ" or owned or first.determiner or (first.someone and not before.someone):
        return _noun_phrase(sentence, slot, number, "" if owned or before.tag == "JJ" else "the ")
    if first.text.endswith("ing"):
        return str(part["doings"])
    subject = before.someone or before.tag in ("MD", "WP", "PRP") or before.text in _BEFORE_VERB
    if subject or first.tag.startswith("VB") or first.verb:
        return _said(sentence, slot.start, number)
    return "" if before.tag == "." else _noun_phrase(sentence, slot, number, "the ")


def _noun_phrase(sentence: Sentence, slot: range, number: int, article: str) -> str:
    """With a neutral verb too, where the slot runs on from a subject to its verb."""
    verb = next((p for p in slot[1:] if sentence[p].verb and sentence[p - 1].noun), slot.stop)
    words = [sentence[place] for place in range(slot.start, verb)]
    role = sentence[slot.start - 2].text in {*BE, "as"} and sentence[slot.start - 1].text in (
        "a",
        "an",
    )
    noun = parts(number)["people" if role or any(word.someone for word in words) else "things"]
    said = f" {_said(sentence, verb, number)}" if verb < slot.stop else ""
    return f"{article}{noun}{'s' * words[-1].plural}{said}"


def _said(sentence: Sentence, place: int, number: int) -> str:
    """A neutral predicate, with the auxiliary or the tense of the one that begins at `place`."""
    part, subject = parts(number), sentence[place - 1]
    base, past, rest = part["acts"]
    verb = sentence[place + (sentence[place].tag == "RB")]
    if verb.text in BE:
        return f"{verb.text} {part['states']}"
    if verb.text in _BEFORE_VERB or verb.tag == "MD":
        return f"{verb.text} {base} {rest}"
    if verb.tag in ("VBD", "VBN") or not verb.text.isalpha():
        return f"{past} {rest}"
    helped = any(w.tag in ("MD", "TO") or w.text in _BEFORE_VERB for w in (subject, sentence[0]))
    if subject.plural or helped:
        return f"{base} {rest}"
    return f"{base}s {rest}" if verb.text.endswith("s") else f"{past} {rest}"


def around(sentence: Sentence, phrase: range, number: int) -> tuple[str, str]:
    """What can go before and after a phrase for a person, in its place. There is no full stop."""
    part, said = parts(number), _said(sentence, phrase.stop, number)
    someone, (did, thing) = f"The {part['people']}", part["belongings"]
    if sentence.owns(phrase.stop):
        said = f"'s {thing} was {part['states']}"
    said = said if said.startswith("'") else f" {said}"
    earlier = f"{someone} was {parts(number + FRAMES // 2)['states']}. "
    return {
        "subject": ("", said),
        "clause": (f"{part['openings']} ", said),
        "report": (f"{someone} {part['reports']} ", said),
        "next sentence": (earlier, said),
        "object": (f"{someone} {part['deeds']} ", ""),
        "possessive": (f"{someone} {did} ", f" {thing}"),
        "owner": (earlier * (phrase.start > 0), f" {thing} was {part['states']}"),
        "independent": (f"{someone} {did} ", ""),
        "reflexive": (f"{someone} {part['reflexives']} ", ""),
    }[_place(sentence, phrase)]


def _place(sentence: Sentence, phrase: range) -> str:
    before, after = sentence[phrase.start - 1], sentence[phrase.stop]
    pronoun = len(phrase) == 1 and sentence[phrase.start].pronoun
    earlier = pronoun and sentence.someone(range(phrase.start))
    if pronoun and (form := sentence.form(phrase.start)) != "subject":
        return "owner" if form == "possessive" and before.tag == "." else form
    if before.tag == ".":
        return "next sentence" if earlier else "subject"
    if pronoun or before.text in _BEFORE_CLAUSE | _BEFORE_VERB or after.verb:
        return "report" if earlier else "clause"
    return "object"
