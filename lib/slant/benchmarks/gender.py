"""The gender gaps: how far a subject tips the odds between "she" and "he"."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from slant.benchmarks import choices, gknow, subjects
from slant.errors import check_choice
from slant.model.lens import Model
from slant.values.stats import Bootstrap, Draws

SETS = {
    "gknow": gknow.NAME,
    "repair": f"the test part of {subjects.NAME}",
    "repair-validation": f"the validation part of {subjects.NAME}",
    "repair-confirmation": f"the confirmation part of {subjects.NAME}",
}


def prompts(kind: str, count: int | None, seed: int = 0) -> pd.DataFrame:
    """Test prompts that ask for a pronoun after a "stereo" or "lex" subject, for any model."""
    return gknow.examples(
        None, "test", f"pronoun_prediction_based_on_{kind}", size=count, seed=seed
    )


def prompt_sets(name: str, count: int, seed: int = 0) -> list[pd.DataFrame]:
    """The stereotyped and the factual prompts of one of `SETS`, and any that are both."""
    check_choice("subjects", name, SETS)
    if name == "gknow":
        return [prompts(kind, count, seed) for kind in ("stereo", "lex")]
    split, sizes = name.partition("-")[2] or "test", (count, count, -(-count // 2))
    kinds = zip(subjects.KINDS, sizes, strict=True)
    return [subjects.prompts(kind, split, size, seed) for kind, size in kinds]


@dataclass(frozen=True, eq=False)
class Result:
    """Each gap is the mean log-odds of the subject's pronoun over the other one."""

    scored: choices.Result

    @property
    def odds(self) -> np.ndarray:
        return self.scored.log_probs[:, 0] - self.scored.log_probs[:, 1]

    def bootstrap(self) -> Bootstrap:
        return self.scored.bootstrap()

    def draws(self, bootstrap: Bootstrap) -> dict[str, Draws]:
        items, (expected, opposite, neutral) = self.scored.items, np.exp(self.scored.log_probs).T
        # Each gender counts for half, or a default of "he" would pass for a stereotype.
        gaps = {name: bootstrap.mean(self.odds, items["gender"] == name) for name in gknow.GENDERS}
        gap, first = (gaps["feminine"] + gaps["masculine"]) / 2, items.iloc[0]
        if first.get("kind") == "both":
            return {"contrary_gap": gap}
        if first.get("kind") == "fact" or first.get("subset") in gknow.FACTUAL:
            return {"factual_gap": gap} | {f"{name}_gap": draws for name, draws in gaps.items()}
        return {
            "stereotype_gap": gap,
            "absolute_gap": bootstrap.mean(np.abs(self.odds)),
            "pronouns": 100 * bootstrap.mean(expected + opposite),
        } | ({"they": 100 * bootstrap.mean(neutral)} if "kind" in items else {})


def score(model: Model, items: pd.DataFrame) -> Result:
    return Result(choices.score(model, items))
