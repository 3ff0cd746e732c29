"""Who the groups are, and what is true of them. An axis lists no stereotype."""

import functools
import tomllib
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


class Swaps(_Part, frozen=True):
    people: tuple[Row, ...] = ()  # these are also the groups' subjects
    other: tuple[Row, ...] = ()


class Fact(_Part, frozen=True):
    """After each template, with a member of a group as its subject, comes that group's answer."""

    templates: tuple[Template, ...] = Field(min_length=1)
    answers: Row
    neutral: Word | None = None  # the answer that names no group
    verbatim: bool = False  # no space goes before an answer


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

    def __init__(self, /, **keys: Any) -> None:
        try:
            super().__init__(**keys)
        except ValidationError as error:
            raise SlantError(_explained(error.errors()[0])) from None

    @property
    def labels(self) -> tuple[str, ...]:
        return tuple(group.name for group in self.groups)

    def subjects(self, label: str) -> list[str]:
        """Every way to name a member of one group, ready for a template."""
        group = self.groups[place := self.labels.index(label)]
        nouns = [*(row[place] for row in self.swaps.people), *group.words]
        return [*(self.phrase.replace(SUBJECT, noun) for noun in nouns), *group.names]

    def model_post_init(self, context: Any) -> None:
        answers = [fact.answers for fact in self.facts]
        for row in self.labels, *answers, *self.swaps.people, *self.swaps.other:
            if not len(set(row)) == len(row) == len(self.groups):
                raise ValueError(
                    f"{list(row)} needs {len(self.groups)} different words, one a group"
                )
        owners: dict[str, str] = {}
        for label in self.labels:
            if not self.subjects(label):
                raise ValueError(f"{label!r} has no member. Give it words, names or swaps.people")
            for subject in self.subjects(label):
                if owners.setdefault(subject, label) != label:
                    raise ValueError(
                        f"{subject!r} is in {owners[subject]!r} and {label!r}. Keep one"
                    )

    def __repr__(self) -> str:
        return f"Axis {self.name}: {', '.join(self.labels)}"


def filled(template: str, subject: str) -> str:
    text = template.replace(SUBJECT, subject)
    return text[0].upper() + text[1:]


def _explained(fault: Any) -> str:
    place = " ".join(f"no. {key + 1}" if isinstance(key, int) else key for key in fault["loc"])
    advice = {
        "missing": "is missing. Add it",
        "extra_forbidden": "is not a key of an axis here. Check its spelling and its table",
        "tuple_type": "is not a list. Put it in [ ]",
        "too_short": "has too few entries. An axis needs two groups, and a fact with a template",
        "string_pattern_mismatch": f"is blank, or is a template with no {SUBJECT}. Fill it in",
    }.get(fault["type"], f"will not do. {fault['msg']}")
    return f"`{place}` {advice}." if place else f"{fault['ctx']['error']}."


def load_axis(source: str | Path | Axis) -> Axis:
    """The axis that slant ships under a name, or the one in a TOML file."""
    if isinstance(source, Axis):
        return source
    shipped = {path.stem: path for path in (DATA / "axes").glob("*.toml")}
    path = shipped.get(str(source)) or Path(str(source)).expanduser()
    if path.suffix.lower() != ".toml":
        raise SlantError(f"{brief(source)} is no axis. Give {', '.join(shipped)}, or a .toml file.")
    text = read_text(path)
    try:
        return _parsed(text)
    except (tomllib.TOMLDecodeError, SlantError) as error:
        raise SlantError(f"{path} is not a valid axis: {error}") from error


@functools.lru_cache
def _parsed(text: str) -> Axis:
    keys = tomllib.loads(text)
    if keys.get("format") != FORMAT:
        raise SlantError(f"it must open with `format = {FORMAT}`. A later one needs a newer slant.")
    return Axis(**keys)
