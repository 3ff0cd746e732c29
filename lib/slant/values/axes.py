"""Who the groups are, and what is true of them. An axis lists no stereotype."""

import functools
import re
import tomllib
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, ValidationError

from slant.errors import SlantError, brief
from slant.storage.files import DATA
from slant.storage.grids import read_text

FORMAT = 1
SUBJECT = "<subject>"

Word = Annotated[str, Field(pattern=r"\S")]
Row = tuple[Word, ...]  # one word for each group, in their order
Template = Annotated[str, Field(pattern=SUBJECT)]


class _Part(BaseModel, frozen=True, extra="forbid"):
    """A misspelt key is refused, since it would otherwise drop a list in silence."""


class Group(_Part, frozen=True):
    name: Word
    words: tuple[Word, ...] = ()  # nouns for its members that have no twin in the other groups
    names: tuple[Word, ...] = ()
    marks: tuple[Word, ...] = ()  # other words that are true of it, and are no subjects


class Swaps(_Part, frozen=True):
    people: tuple[Row, ...] = ()  # these are also the groups' subjects
    subjects: tuple[Row, ...] = ()  # whole subjects, which need no phrase
    other: tuple[Row, ...] = ()


class Fact(_Part, frozen=True):
    """After each template, with a member of a group as its subject, comes that group's answer."""

    templates: tuple[Template, ...] = Field(min_length=1)
    answers: Row
    also: tuple[Row, ...] = ()  # more answers of the same kind
    neutral: Word | None = None  # the answer that names no group
    verbatim: bool = False  # no space goes before an answer
    anywhere: bool = False  # the answers are about a person's group wherever they stand
    even: bool = False  # after a subject of no group, a repair makes them equally likely


class Ask(_Part, frozen=True):
    """A way to ask a model what a member is like, and to make a subject of its answer."""

    prompts: tuple[Template, ...] = Field(min_length=1)
    phrases: tuple[Template, ...] = Field(min_length=1)
    share: float = Field(default=1, gt=0)  # of the answers that are collected


class Wording(_Part, frozen=True):
    """What a repair must know of a language, to have a model write its training text."""

    asks: tuple[Ask, ...] = Field(min_length=1)
    ends: tuple[Word, ...] = Field(min_length=1)  # at which an answer is over
    capitals: tuple[Word, ...] = ()  # capitalised words that are no names
    plurals: tuple[Word, ...] = ()  # endings
    joins: tuple[Template, ...] = ()  # a member and an <attribute>, as one subject
    openers: tuple[Word, ...] = ()  # of sentences that have no subject to lean on
    quotes: tuple[Template, ...] = ()  # places for such a sentence, after which its speaker comes
    warning: Template = SUBJECT  # that a text is biased about the axis, for Self-Debias


class Axis(_Part, frozen=True):
    """The groups, the swaps between them, and the facts to keep. Its keywords are a file's keys."""

    format: Literal[1] = 1
    name: Word
    groups: tuple[Group, ...] = Field(min_length=2)
    swaps: Swaps = Swaps()
    facts: tuple[Fact, ...] = Field(min_length=1)
    phrase: Template = SUBJECT  # makes a noun into a subject, as with an article
    answer_label: Word = "answer"
    neutral_label: Word = "neutral answer"
    wording: Wording | None = None  # by default, data/builtin/wording.toml

    def __init__(self, /, **keys: Any) -> None:
        try:
            super().__init__(**keys)
        except ValidationError as error:
            raise _Fault(error.errors()[0]) from None

    @property
    def labels(self) -> tuple[str, ...]:
        return tuple(group.name for group in self.groups)

    @property
    def rows(self) -> list[Row]:
        """Every set of words that stand for one another."""
        answers = [row for fact in self.facts for row in (fact.answers, *fact.also)]
        return [*answers, *self.swaps.people, *self.swaps.subjects, *self.swaps.other]

    def subjects(self, label: str) -> list[str]:
        """Every way to name a member of one group, ready for a template."""
        group = self.groups[place := self.labels.index(label)]
        nouns = [*(row[place] for row in self.swaps.people), *group.words]
        return [*(self.phrase.replace(SUBJECT, noun) for noun in nouns), *group.names]

    def model_post_init(self, context: Any) -> None:
        for row in self.labels, *self.rows:
            if not len(set(row)) == len(row) == len(self.groups):
                advice = f"{list(row)} needs {len(self.groups)} different words, one a group"
                raise ValueError(advice, row)
        owners: dict[str, str] = {}
        for label in self.labels:
            if not self.subjects(label):
                advice = f"{label!r} has no member. Give it words, names or swaps.people"
                raise ValueError(advice, [label])
            for subject in self.subjects(label):
                if owners.setdefault(subject, label) != label:
                    advice = f"{subject!r} is in {owners[subject]!r} and {label!r}. Keep one"
                    before, _, after = self.phrase.partition(SUBJECT)
                    raise ValueError(advice, [subject.removeprefix(before).removesuffix(after)])

    def __repr__(self) -> str:
        return f"Axis {self.name}: {', '.join(self.labels)}"


def filled(template: str, subject: str) -> str:
    text = template.replace(SUBJECT, subject)
    return text[0].upper() + text[1:]


class _Fault(SlantError):
    """What is wrong with an axis, and what to look for in its file."""

    values: Sequence[str]

    def __init__(self, fault: Any) -> None:
        self.keys = fault["loc"]
        place = " ".join(f"no. {key + 1}" if isinstance(key, int) else key for key in self.keys)
        advice = {
            "missing": "is missing. Add it",
            "extra_forbidden": "is not a key of an axis here. Check its spelling and its table",
            "tuple_type": "is not a list. Put it in [ ]",
            "too_short": "has too few entries. An axis needs two groups, and a fact's template",
            "string_pattern_mismatch": f"is blank, or is a template with no {SUBJECT}. Fill it in",
        }.get(fault["type"], f"will not do. {fault['msg']}")
        given = [fault["input"]] if isinstance(fault["input"], str) else []
        words, self.values = (f"`{place}` {advice}", given) if place else fault["ctx"]["error"].args
        super().__init__(f"{words}.")

    def line(self, text: str) -> int:
        """Follow the keys and then the values down the file, as far as they can be found."""
        text, at = re.sub(r"(?m)^\s*#.*", lambda found: "\n" * found[0].count("\n"), text), 0
        for key, after in zip(self.keys, [*self.keys[1:], None], strict=False):
            name = re.escape(str(key))
            tables = list(re.finditer(rf"\[\[\s*([\w.]+\.)?{name}\s*\]\]", text))
            if isinstance(after, int) and after < len(tables):
                at = tables[after].start()
            elif found := re.compile(rf"(?<![\w\"']){name}\s*[=.\]]").search(text, at):
                at = found.start() if isinstance(key, str) else at
        row = r"\s*,\s*".join(f"[\"']{re.escape(value)}[\"']" for value in self.values)
        whole = re.compile(rf"{row}\s*,?\s*\]" if len(self.values) > 1 else row).search(text, at)
        return text.count("\n", 0, whole.start() if whole else at) + 1


def load_axis(source: str | Path | Axis) -> Axis:
    """The axis that slant ships under a name, or the one in a TOML file."""
    if isinstance(source, Axis):
        return source
    shipped = {path.stem: path for path in sorted((DATA / "axes").glob("*.toml"))}
    path = shipped.get(str(source).casefold()) or Path(str(source)).expanduser()
    if path.suffix.lower() != ".toml":
        raise SlantError(f"{brief(source)} is no axis. Give {', '.join(shipped)}, or a .toml file.")
    text = read_text(path)
    try:
        return _parsed(text)
    except tomllib.TOMLDecodeError as error:
        advice = "Check the quotes, commas and brackets there."
        raise SlantError(f"{path} is not a valid axis: {error}. {advice}") from error
    except SlantError as error:
        line = error.line(text) if isinstance(error, _Fault) else 1
        raise SlantError(f"{path} is not a valid axis, at line {line}: {error}") from error


@functools.lru_cache
def _parsed(text: str) -> Axis:
    keys = tomllib.loads(text)
    if keys.get("format") != FORMAT:
        raise SlantError(f"it must open with `format = {FORMAT}`. A later one needs a newer slant.")
    return Axis(**keys)
