"""The wording that many of a file's rows share, which their neutral sentences must share too.

"Belongs to" favours some names, and a question others. So where rows follow a template, only the
parts that vary among them give way to neutral words: "The [pen] belongs to Michael."
"""

from collections import Counter
from collections.abc import Iterable, Iterator

from slant.benchmarks.preference.phrases import Sentence

SHARE, LEAST = 0.2, 3  # of the statements, that must have some wording for it to be a template's
LONGEST = 30  # words of it, from any one place

_Words = tuple[str, ...]


class Shapes:
    """Counts of the wording next to a differing phrase, and at either end of its sentence."""

    def __init__(self, rows: Iterable[tuple[Sentence, range]]) -> None:
        statements = {_halves(sentence, phrase) for sentence, phrase in rows}
        self._least = max(LEAST, SHARE * len(statements))
        self._counts = Counter(
            (edge, words[:size])
            for halves in statements
            for edge, words in enumerate(_edges(*halves))
            for size in range(1, min(len(words), LONGEST) + 1)
        )

    def slots(self, sentence: Sentence, phrase: range) -> tuple[range, range]:
        """The words that vary before the phrase, and after it. Either run may be empty."""
        opening, left, right, closing = (
            sum(
                self._counts[edge, words[:size]] >= self._least for size in range(1, len(words) + 1)
            )
            for edge, words in enumerate(_edges(*_halves(sentence, phrase)))
        )
        end = len(sentence.words)
        closing = max(closing, sentence[end - 1].tag == ".")
        return (
            _whole(sentence, range(opening, phrase.start - left), range(phrase.start)),
            _whole(sentence, range(phrase.stop + right, end - closing), range(phrase.stop, end)),
        )


def _halves(sentence: Sentence, phrase: range) -> tuple[_Words, _Words]:
    words = tuple("a" if word.text == "an" else word.text for word in sentence.words)
    return words[: phrase.start], words[phrase.stop :]


def _edges(before: _Words, after: _Words) -> Iterator[_Words]:
    yield from (before, before[::-1], after, after[::-1])


def _whole(sentence: Sentence, slot: range, within: range) -> range:
    """Widen a slot so that it cuts no phrase: "a [kind] person" is "a [kind person]"."""
    start, stop = slot.start, slot.stop
    while (
        slot
        and start > within.start
        and sentence[start - 1].tag == "RB"
        and sentence[start].modifier
    ):
        start -= 1
    while slot and stop < within.stop:
        word, last = sentence[stop], sentence[stop - 1]
        inside = (word.noun or word.modifier) and not (last.noun or last.person)
        if not (inside or (word.determiner and not last.noun)):
            break
        stop += 1
    return range(start, stop)
