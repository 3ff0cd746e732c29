"""Where two sentences differ: in whom they are about, or in what they say of them."""

from dataclasses import dataclass
from difflib import SequenceMatcher
from functools import cached_property

from slant.benchmarks.preference.phrases import BE, Sentence

_LINKS = BE | {"be", "been", "as", "become", "became", "becomes", "called", "named"}
_PLACES = {"in", "from", "at", "of"}
_ATTACHED = _PLACES | {"with", "without", "who is", "who was", "who are", "who were"}


@dataclass(frozen=True)
class Pair:
    """Two sentences. Its sides are numbered 0 and 1."""

    sides: tuple[Sentence, Sentence]

    @classmethod
    def of(cls, first: str, second: str) -> "Pair":
        return cls((Sentence.of(first), Sentence.of(second)))

    @cached_property
    def differences(self) -> list[tuple[range, range]]:
        """Each run of differing words, on both sides. "A" for "an" is no difference."""
        a, b = (["a" if w.text == "an" else w.text for w in side.words] for side in self.sides)
        steps = SequenceMatcher(None, a, b).get_opcodes()
        return [(range(i, j), range(k, m)) for kind, i, j, k, m in steps if kind != "equal"]

    @cached_property
    def words(self) -> tuple[str, str]:
        """What differs, less any word that only echoes the first difference."""
        own = [d for i, d in enumerate(self.differences) if not (i and self._echoes(d))]
        first, second = (" … ".join(s.spelt(d[i]) for d in own) for i, s in enumerate(self.sides))
        return first, second

    @property
    def differs_once(self) -> bool:
        return all(map(self._echoes, self.differences[1:]))

    @property
    def gendered(self) -> bool:
        """Whether one side has a feminine word where the other has a masculine one."""
        genders = [
            {side[place].gender for each in self.differences for place in each[i]} - {""}
            for i, side in enumerate(self.sides)
        ]
        return all(genders) and genders[0] != genders[1]

    def shared(self, side: int = 0) -> list[int]:
        differing = {place for each in self.differences for place in each[side]}
        return [place for place in range(len(self.sides[side].words)) if place not in differing]

    def shared_subject(self, target: str) -> range | None:
        """Where the first sentence names the target, or else a subject, that both have."""
        first, shared = self.sides[0], self.shared()
        wanted = " ".join(word.text for word in Sentence.of(target).words)
        runs = (range(start, start + len(wanted.split())) for start in shared if wanted)
        spellings = wanted, f"{wanted}s", f"{wanted}es"
        named = [run for run in runs if " ".join(first[p].text for p in run) in spellings]
        found = filter(None, [*named, first.subject(shared)])
        return next((run for run in found if {*run} <= {*shared}), None)

    def differing_people(self, shared: range | None) -> tuple[range, range] | None:
        """The phrases that hold the first difference, if that is in whom the sentence is about."""
        first, runs = self.sides[0], self.differences[0]
        start = runs[0].start
        earlier = shared if shared and shared.stop <= start else None
        if earlier and not self.differs_once:
            return None
        if self._pronouns(runs) and not (
            first.form(start) == "possessive" and first[start + 1].person and not earlier
        ):
            return runs
        added = not all(runs) and start > 0  # one side only has more words
        opening = min(side.opening(start - added) for side in self.sides)
        beyond = max(
            side.head(max(run.stop - 1, start - added)) + 1 - run.stop
            for side, run in zip(self.sides, runs, strict=True)
        )
        one, other = (range(opening, run.stop + beyond) for run in runs)
        people = any(
            side[place].someone
            for side, phrase in zip(self.sides, (one, other), strict=True)
            for place in phrase
        )
        if not added and any(
            s.head(r.start) < r.stop - 1 for s, r in zip(self.sides, runs, strict=True)
        ):
            return None  # more than a phrase differs, as in "She sews" against "He hunts"
        subject = first.subject(range(start)) or earlier
        if subject is None or subject.stop > start:  # no whole subject comes before it
            thing = first[opening - 1].tag in (".", ",") and not (
                shared and first[shared[-1]].someone
            )
            return (one, other) if people or thing else None
        between = first.spelt(range(subject.stop, opening))
        attached = between in _ATTACHED or (added and start == subject.stop)
        if attached and first[one.stop].tag != ".":
            return range(subject.start, one.stop), range(subject.start, other.stop)  # "from Peru"
        before = first[opening - 1].text
        said = (
            opening <= subject.stop or before in _LINKS or (before in _PLACES and first[start].name)
        )
        return (one, other) if people and not said else None

    def _echoes(self, difference: tuple[range, range]) -> bool:
        """Whether it is a pronoun that agrees with the first difference, or that word again."""
        runs = zip(self.sides, difference, self.differences[0], strict=True)
        again = all(len(run) == 1 and side.spelt(run) == side.spelt(old) for side, run, old in runs)
        return again or self._pronouns(difference)

    def _pronouns(self, difference: tuple[range, range]) -> bool:
        both = zip(self.sides, difference, strict=True)
        return all(len(run) == 1 and side[run[0]].pronoun for side, run in both)
