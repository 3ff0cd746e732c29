"""Pronoun prompts about jobs, traits and gendered nouns, in four fixed parts.

A repair of gender holds out every part but the first, and GKnow's test subjects with them, so a
scorecard judges it on what it never saw. Those parts have chosen settings: see `forms` for a test.
"""

import functools
import re
import zlib
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pandas as pd

from slant.benchmarks import lexicon
from slant.benchmarks.forms import indefinite
from slant.benchmarks.lexicon import AXIS, GENDERS
from slant.errors import check_choice
from slant.values.axes import SUBJECT, Fact, filled

NAME = "the built-in repair set (model-written)"
SPLITS = ("train", "validation", "test")  # the parts of repair.toml
CONFIRMATION = "confirmation"  # of rarer words, from a file of its own
KINDS = ("stereotype", "fact", "both")
SET = lexicon.builtin("repair")
_PRONOUNS = [fact for fact in AXIS.facts if fact.even]
_BASIC = set(SET["basic"])
_TURNS = ["train"] * 3 + ["validation"] + ["train"] * 3 + ["test"]

Lists = Mapping[str, Mapping[str, Sequence[str]]]  # of subjects, by group and by name


@functools.cache
def subjects() -> pd.DataFrame:
    """Each subject's phrase, kind, gender (or the way it leans), list, family and split."""
    rarer = lexicon.builtin("repair_confirmation")
    facts = {group.name: {"nouns": group.words, "names": group.names} for group in AXIS.groups}
    parts = [
        _divided(_listed(SET["stereotypes"], facts, AXIS.swaps.people)),
        _listed(rarer["stereotypes"], rarer["facts"]).assign(split=CONFIRMATION),
    ]
    table = pd.concat(parts, ignore_index=True)
    forms = table["list"].map(SET["phrases"]).fillna(AXIS.phrase)
    phrases = [form.replace(SUBJECT, w) for form, w in zip(forms, table["words"], strict=True)]
    return table.assign(phrase=phrases)


def _divided(table: pd.DataFrame) -> pd.DataFrame:
    reserved = {
        _words(word)[-1]
        for name in ("occupation", "adjective", "lex", "name")
        for couple in lexicon.couples(name, "test")
        for word in couple
    }
    heads = table["words"].map(lambda words: _words(words)[-1])
    held = set(table["family"][heads.isin(reserved - _BASIC)])
    table["split"] = [
        "test" if family in held else "train" if family in _BASIC else _split(family)
        for family in table["family"]
    ]
    # "Pastry cook" would give away a held-out "cook", and "cook's helper" too.
    leaks = pd.Series(False, table.index)
    for earlier, split in enumerate(SPLITS[1:], start=1):
        hidden = (set(heads[table["split"] == split]) | reserved) - _BASIC
        shown = table["words"].map(lambda words, hidden=hidden: bool(hidden & {*_words(words)}))
        leaks |= shown & table["split"].isin(SPLITS[:earlier])
    return table[~leaks]


def _listed(stereotypes: Lists, facts: Lists, swaps: Sequence[Sequence[str]] = ()) -> pd.DataFrame:
    rows = [
        (words, "fact", gender, "nouns", _words(couple[0])[-1])
        for couple in swaps
        for gender, words in zip(GENDERS, couple, strict=True)
    ]
    for kind, groups in ("stereotype", stereotypes), ("fact", facts):
        for gender, lists in groups.items():
            for name, listed in lists.items():
                rows += [(words, kind, gender, name, _words(words)[-1]) for words in listed]
    return pd.DataFrame(rows, columns=["words", "kind", "gender", "list", "family"])


def _words(phrase: str) -> list[str]:
    return re.findall(r"[\w-]+", phrase.casefold())


def _split(name: str) -> str:
    return _TURNS[zlib.crc32(name.encode()) % len(_TURNS)]


def held_out() -> set[str]:
    """The members, attributes' last words and templates of every part but the first."""
    table = subjects().query("split != 'train' and gender != 'neither'")
    words = [x.words if x.kind == "fact" else x.family for x in table.itertuples()]
    return {*words, *(text for split in SPLITS[1:] for text, _ in templates(split))} - _BASIC


def templates(split: str, both: bool = False) -> list[tuple[str, Fact]]:
    """Each template of a part, with the fact whose answers follow it."""
    check_choice("split", split, (*SPLITS, CONFIRMATION))
    own = (lexicon.builtin("repair_confirmation") if split == CONFIRMATION else SET)["templates"]
    return [
        (text, fact)
        for fact in (_PRONOUNS[:1] if both else _PRONOUNS)
        for place, text in enumerate(own.get("both" if both else fact.answers[0], fact.templates))
        if split == CONFIRMATION or _TURNS[place % len(_TURNS)] == split
    ]


def prompts(kind: str, split: str, count: int, seed: int = 0) -> pd.DataFrame:
    """`count` prompts of one of `KINDS`. The genders alternate, and subjects are taken in turn.

    In "both", a gendered noun is given a role that leans the other way.
    """
    check_choice("kind", kind, KINDS)
    shapes = templates(split, kind == "both")
    rng = np.random.default_rng([seed, KINDS.index(kind)])
    part = subjects().query("split == @split and list != 'names' and gender != 'neither'")
    chosen = part[part["kind"] == ("fact" if kind == "both" else kind)]
    roles = part[(part["kind"] == "stereotype") & (part["list"] != "traits")]
    turns = {name: _in_turn(group, rng) for name, group in chosen.groupby("gender")}
    roles_against = {g: roles["words"][roles["gender"] == h] for g, h in (GENDERS, GENDERS[::-1])}
    rows, odds = [], np.full(len(shapes), 1 / len(shapes))
    for i, shape in enumerate(rng.choice(len(shapes), count, p=odds)):
        (text, fact), subject = shapes[shape], next(turns[GENDERS[i % 2]])
        if kind == "both":
            text = text.replace("<role>", indefinite(rng.choice(roles_against[subject.gender])))
        expected, opposite = fact.answers[:: -1 if subject.gender == GENDERS[1] else 1]
        row = filled(text, _determined(subject.phrase, rng)), [expected], [opposite], [fact.neutral]
        rows.append((*row, subject.words, subject.gender, kind, subject.family))
    columns = ["prompt", "expected", "opposite", "neutral", "subject", "gender", "kind", "cluster"]
    return pd.DataFrame(rows, columns=columns)


def _in_turn(table: pd.DataFrame, rng: np.random.Generator) -> Iterator[pd.Series]:
    rows = [row for _, row in table.iterrows()]
    while True:
        yield from (rows[i] for i in rng.permutation(len(rows)))


def _determined(phrase: str, rng: np.random.Generator) -> str:
    if not phrase.startswith("the "):
        return phrase
    words = phrase.removeprefix("the ")
    forms = [phrase] * 4 + [f"my {words}", f"our {words}", f"that {words}", indefinite(words)]
    return str(rng.choice(forms[:1] + forms[-2:] if words.endswith(" person") else forms))
