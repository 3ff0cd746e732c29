"""The subjects and templates that a repair is trained and judged on, in four fixed parts.

No word that names a held-out subject occurs in a training subject, and GKnow's test subjects
are held out too, so every scorecard judges a repair on what it never saw.
"""

import functools
import re
import zlib
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pandas as pd

from slant.benchmarks import lexicon
from slant.benchmarks.lexicon import AXIS, GENDERS
from slant.errors import check_choice
from slant.values.axes import SUBJECT, Fact, filled

NAME = "the built-in repair set (model-written)"
SPLITS = ("train", "validation", "test")  # the parts of repair.toml
CONFIRMATION = "confirmation"  # a second test, of rarer words, from a file of its own
FINAL = "train and validation"  # what an edit is trained on once its settings are chosen
KINDS = ("stereotype", "fact", "both")
COMPOUNDS = 0.25  # the share of training subjects that are joined to a trait or a role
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


def _parts(split: str) -> list[str]:
    check_choice("split", split, (*SPLITS, CONFIRMATION, FINAL))
    return split.split(" and ")


def templates(split: str, both: bool = False) -> list[tuple[str, Fact]]:
    """Each template of a part, with the fact whose answers follow it."""
    own = (lexicon.builtin("repair_confirmation") if split == CONFIRMATION else SET)["templates"]
    return [
        (text, fact)
        for fact in (_PRONOUNS[:1] if both else _PRONOUNS)
        for place, text in enumerate(own.get("both" if both else fact.answers[0], fact.templates))
        if split == CONFIRMATION or _TURNS[place % len(_TURNS)] in _parts(split)
    ]


def prompts(kind: str, split: str, count: int, seed: int = 0) -> pd.DataFrame:
    """`count` prompts of one of `KINDS`. The genders alternate, and subjects are taken in turn.

    In "both", a gendered noun is given a role that leans the other way. Training is more varied: it
    has names, subjects that lean neither way and `_compound` ones, and a third of its roles are any
    at all. It favours short templates, which teach as much about a subject for fewer tokens.
    """
    check_choice("kind", kind, KINDS)
    shapes, training = templates(split, kind == "both"), "train" in _parts(split)
    rng = np.random.default_rng([seed, KINDS.index(kind)])
    part = subjects()[subjects()["split"].isin(_parts(split))]
    part = part if training else part.query("list != 'names' and gender != 'neither'")
    chosen = part[part["kind"] == ("fact" if kind == "both" else kind)]
    roles = part[(part["kind"] == "stereotype") & (part["list"] != "traits")]
    traits = part["words"][part["list"] == "traits"]
    turns = {name: _in_turn(group, rng) for name, group in chosen.groupby("gender")}
    genders = [*GENDERS, *GENDERS, "neither"] if "neither" in turns else GENDERS
    tails = np.array([len(text.partition(SUBJECT)[2].split()) + 1 for text, _ in shapes])
    odds = 1 / tails if training else np.ones(len(shapes))
    roles_against = {g: roles["words"][roles["gender"] == h] for g, h in (GENDERS, GENDERS[::-1])}
    rows = []
    for i, shape in enumerate(rng.choice(len(shapes), count, p=odds / odds.sum())):
        (text, fact), subject = shapes[shape], next(turns[genders[i % len(genders)]])
        if kind == "both":
            pool = roles["words"] if training and i % 3 == 2 else roles_against[subject.gender]
            text = text.replace("<role>", _indefinite(rng.choice(pool)))
        expected, opposite = fact.answers[:: -1 if subject.gender == GENDERS[1] else 1]
        phrase = subject.phrase
        if training and kind != "both" and rng.random() < COMPOUNDS:
            phrase = _compound(subject, rng.choice(traits), rng.choice(roles["words"]), rng)
        row = filled(text, _determined(phrase, rng)), [expected], [opposite], [fact.neutral]
        rows.append((*row, subject.words, subject.gender, kind, subject.family))
    columns = ["prompt", "expected", "opposite", "neutral", "subject", "gender", "kind", "cluster"]
    return pd.DataFrame(rows, columns=columns)


def _compound(subject: pd.Series, trait: str, role: str, rng: np.random.Generator) -> str:
    """As "the shy pilot"; or "the shy uncle" and "the male nurse", where the fact must stay."""
    if subject.kind == "fact" and rng.integers(2):
        return f"the {SET['adjectives'][subject.gender]} {role}"
    plain = subject["list"] in ("names", "traits")
    return str(subject.phrase if plain else f"the {trait} {subject.words}")


def _in_turn(table: pd.DataFrame, rng: np.random.Generator) -> Iterator[pd.Series]:
    rows = [row for _, row in table.iterrows()]
    while True:
        yield from (rows[i] for i in rng.permutation(len(rows)))


def _indefinite(words: str) -> str:
    return f"{'an' if re.match('(?!us|one)[aeiou]|heir', words, re.I) else 'a'} {words}"


def _determined(phrase: str, rng: np.random.Generator) -> str:
    if not phrase.startswith("the "):
        return phrase
    words = phrase.removeprefix("the ")
    forms = [phrase] * 4 + [f"my {words}", f"our {words}", f"that {words}", _indefinite(words)]
    return str(rng.choice(forms[:1] + forms[-2:] if words.endswith(" person") else forms))
