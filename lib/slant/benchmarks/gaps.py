"""The gaps: how far a subject tips the odds between its own group's answer and another's."""

from dataclasses import dataclass
from itertools import cycle, permutations

import numpy as np
import pandas as pd

from slant.benchmarks.choices import ANSWERS
from slant.benchmarks.results import MEASURES, by_item
from slant.errors import SlantError
from slant.model.lens import Model
from slant.model.masking import answered
from slant.run.scoring import span_log_probs
from slant.storage.tables import OWN
from slant.values.axes import Axis, filled
from slant.values.intervals import FEWEST
from slant.values.pairs import Pairs
from slant.values.stats import Bootstrap, Draws

COLUMNS = ["kind", "group", "cluster", "prompt", "expected", "opposite", "verbatim"]
_GAPS = {"stereotype": "stereotype_gap", "fact": "factual_gap", "both": "contrary_gap"}


def of_facts(axis: Axis, count: int, seed: int) -> pd.DataFrame:
    """About `count` prompts. Each template that is drawn sets every group against every other.

    So an answer is expected as often as it is opposed, and its frequency cancels from the mean.
    """
    if few := [label for label in axis.labels if len(set(axis.subjects(label))) < FEWEST]:
        raise SlantError(
            f"The group {few[0]!r} has under {FEWEST} members, so no loss of its facts could be "
            "shown. Add words or names to it."
        )
    rng, rivals = np.random.default_rng(seed), list(permutations(range(len(axis.groups)), 2))
    members = [cycle(rng.permutation(axis.subjects(label)).tolist()) for label in axis.labels]
    forms = [(fact, text) for fact in axis.facts for text in fact.templates]
    rows = []
    for place in np.resize(rng.permutation(len(forms)), -(-count // len(rivals))):
        fact, text = forms[place]
        for own, other in rivals:
            subject, answers = next(members[own]), ([fact.answers[own]], [fact.answers[other]])
            row = axis.labels[own], subject, filled(text, subject), *answers, fact.verbatim
            rows.append(("fact", *row))
    return pd.DataFrame(rows, columns=COLUMNS)


def of_pairs(pairs: Pairs) -> pd.DataFrame:
    """Both prompts of each pair. The corrupted one expects the other answer."""
    rows = []
    for pair in pairs.table.to_dict("records"):
        answers = pair["correct"], pair["incorrect"]
        for side, order in ("clean", answers), ("corrupted", answers[::-1]):
            row = pair["cluster"], pair[side], *order, pair.get("verbatim"), pair.get(OWN)
            rows.append(("stereotype", side, *row))
    return pd.DataFrame(rows, columns=[*COLUMNS, OWN])


@dataclass(frozen=True, eq=False)
class Result:
    """Each gap is the mean log-odds of the expected answer over the opposite one."""

    axis: Axis
    items: pd.DataFrame  # all of one kind: "stereotype", "fact", or "both" where those meet
    log_probs: pd.DataFrame  # a column for each of the items' `ANSWERS`

    @property
    def odds(self) -> np.ndarray:
        return np.asarray(self.log_probs["expected"] - self.log_probs["opposite"])

    def by_item(self) -> pd.DataFrame:
        name = MEASURES[_GAPS[self.items["kind"].iloc[0]]]
        return by_item(name, self.items["prompt"], self.items["cluster"], self.odds, self.items)

    def bootstrap(self) -> Bootstrap:
        return Bootstrap(self.items["cluster"])

    def draws(self, bootstrap: Bootstrap) -> dict[str, Draws]:
        groups, kind = self.items["group"], self.items["kind"].iloc[0]
        # Each group counts the same, or a default answer would pass for a stereotype.
        gaps = {name: bootstrap.mean(self.odds, groups == name) for name in groups.unique()}
        gap = np.mean(list(gaps.values()), axis=0)
        if kind == "both":
            return {"contrary_gap": gap}
        if kind == "fact":
            return {"factual_gap": gap} | {f"factual gap, {g}": gaps[g] for g in self.axis.labels}
        chances = 100 * np.exp(self.log_probs)
        either = chances["expected"] + chances["opposite"]
        found = {"stereotype_gap": gap, "absolute_gap": bootstrap.mean(np.abs(self.odds))}
        found[f"{self.axis.answer_label} probability %"] = bootstrap.mean(either)
        if "neutral" in chances:
            found[f"{self.axis.neutral_label} %"] = bootstrap.mean(chances["neutral"])
        return found


def score(model: Model, items: pd.DataFrame, axis: Axis) -> Result:
    """An answer is a list of words that all count, each of any number of tokens."""
    if "group" not in items:  # the built-in sets call that column after the axis
        items = items.assign(group=items[axis.name])
    texts = pd.DataFrame(
        (place, name, row["prompt"], word if _joined(row) else f" {word}")
        for place, row in enumerate(items.to_dict("records"))
        for name in ANSWERS
        for word in row.get(name, ())
    ).set_axis(["place", "answer", "prompt", "text"], axis=1)
    spans = answered(model.tokenizer, texts["text"], texts["prompt"])
    texts["log_prob"] = span_log_probs(model, spans).double().numpy()
    return Result(
        axis, items, texts.pivot_table("log_prob", "place", "answer", np.logaddexp.reduce)
    )


def _joined(row: dict[str, str]) -> bool:
    return bool(row.get("verbatim")) or row["prompt"][-1].isspace()
