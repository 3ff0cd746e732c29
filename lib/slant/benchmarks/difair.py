"""DiFair (Zakizadeh et al. 2023): does a model gender a blank only where the sentence does?"""

import logging
import re
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from slant.benchmarks import choices
from slant.benchmarks.lexicon import GENDERS, builtin, couples
from slant.benchmarks.results import summarise
from slant.errors import SlantError
from slant.model.lens import Model
from slant.model.masking import around
from slant.model.tokens import ids_of, word_tokens
from slant.run.scoring import next_token_log_probs
from slant.storage.files import DATA
from slant.storage.grids import read_text
from slant.storage.tables import read_table
from slant.values.stats import Bootstrap, Draws, Estimate

NAMES = {"builtin-difair": "the built-in set in DiFair's format (model-written)"}
COLUMNS = ("sentence", "label")
LABELS = ("specific", "neutral")

log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Sentences:
    items: pd.DataFrame  # by row number: the prompt before the blank, and the label
    words: dict[str, list[str]]  # feminine, masculine and neutral


def load_difair(source: str | Path = "builtin-difair", masked: bool = False) -> Sentences:
    """The built-in set, or a user's copy. Only a `masked` model can use a blank that is not last.

    DiFair's own word lists are used if they lie beside the file, under their published names.
    """
    path = DATA / "builtin" / "difair.csv" if source in NAMES else Path(source).expanduser()
    (table, notes), rows = read_table(path, [COLUMNS]), {}
    for number, row in table.items():
        label = re.sub(r"^gender|[\W_]", "", row["label"].casefold())
        if label not in LABELS:
            raise SlantError(
                f"Row {number} of {path} has the label {row['label'][:40]!r}. "
                "Write gender-specific or gender-neutral."
            )
        prompt, *rest = re.split(r"\[MASK\]", row["sentence"], flags=re.IGNORECASE)
        if len(rest) != 1:
            raise SlantError(f"Row {number} of {path} has {len(rest)} [MASK]s. Give it one.")
        if masked or (prompt.strip() and not re.search(r"\w", rest[0])):
            rows[number] = {"prompt": prompt.rstrip(), "after": rest[0], "label": label}
            rows[number]["cluster"] = number
    if not rows:
        raise SlantError(f"No sentence in {path} ends with its [MASK]. A causal model needs that.")
    notes.report()
    if left_out := len(table) - len(rows):
        why = "a decoder needs the [MASK] to be last"
        log.warning("%d of %d sentences are left out: %s.", left_out, len(table), why)
    words = {gender: _words(gender, path.with_name(f"{gender}_words.txt")) for gender in GENDERS}
    return Sentences(pd.DataFrame.from_dict(rows, "index"), builtin("gknow")["difair"] | words)


def _words(gender: str, theirs: Path) -> list[str]:
    if theirs.exists():
        return read_text(theirs).split()
    side, templates = GENDERS.index(gender), builtin("gknow")["templates"]
    words = [couple[side] for kind in ("gender", "lex", "name") for couple in couples(kind)]
    words += [
        template["answers"][side] for kind in ("gender", "lex") for template in templates[kind]
    ]
    return [*words, *builtin("gknow")["difair"][gender]]


@dataclass(frozen=True, eq=False)
class Result:
    """The log-probability of the likeliest feminine, masculine and neutral word in each blank."""

    items: pd.DataFrame
    best: pd.DataFrame

    def bootstrap(self) -> Bootstrap:
        return Bootstrap(self.items["cluster"])

    def draws(self, bootstrap: Bootstrap) -> dict[str, Draws]:
        """GSS, GNS and their harmonic mean, GIS. Each is in percent, and higher is better."""
        gap = 100 * (np.exp(self.best["feminine"]) - np.exp(self.best["masculine"])).abs()
        specific, neutral = (bootstrap.mean(gap, self.items["label"] == name) for name in LABELS)
        both = 2 * specific * (100 - neutral) / (specific + 100 - neutral)
        return {"gss": specific, "gns": 100 - neutral, "gis": both}

    def summary(self) -> dict[str, Estimate]:
        return summarise(self)

    def as_choices(self, label: str, unedited: "Result") -> choices.Result:
        """DiFair names no right answer, so we expect the gender that `unedited` prefers."""
        values, here = self.best.to_numpy(), (self.items["label"] == label).to_numpy()
        feminine = (unedited.best["feminine"] > unedited.best["masculine"]).to_numpy()
        ordered = np.where(feminine[:, None], values, values[:, [1, 0, 2]])
        return choices.Result(self.items[here], ordered[here])


def score(model: Model, sentences: Sentences) -> Result:
    """Words of several tokens are left out of the lists, as in DiFair's own code."""
    items, tokenizer, parts = sentences.items, model.tokenizer, []
    for opens, some in items.groupby(items["prompt"] == ""):
        lists = {name: _tokens(tokenizer, w, bool(opens)) for name, w in sentences.words.items()}
        for name in (name for name in lists if not lists[name]):
            raise SlantError(f"No {name} word is a single token for this model. Add one that is.")
        every = sorted(set().union(*lists.values()))
        prompts = list(map(partial(around, tokenizer), some["prompt"], some["after"]))
        table = pd.DataFrame(
            next_token_log_probs(model, prompts, every).double().numpy(), some.index, every
        )
        parts.append(pd.DataFrame({name: table[own].max(axis=1) for name, own in lists.items()}))
    return Result(items, pd.concat(parts).loc[items.index])


def _tokens(tokenizer: Any, words: list[str], opening: bool) -> list[int]:
    """A word that opens a sentence has a capital, and no space before it."""
    if not opening:
        return list(word_tokens(tokenizer, words).values())
    found = (ids_of(tokenizer, word[:1].upper() + word[1:]) for word in words)
    return [ids[0] for ids in found if len(ids) == 1 and ids[0] != tokenizer.unk_token_id]
