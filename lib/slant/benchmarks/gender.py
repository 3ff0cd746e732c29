"""The built-in sets of prompts for the gender axis's gaps."""

import pandas as pd

from slant.benchmarks import gaps, gknow, subjects
from slant.benchmarks.lexicon import AXIS
from slant.errors import check_choice
from slant.model.lens import Model

SETS = {
    "gknow": gknow.NAME,
    "repair": f"the held-out part of {subjects.NAME}",
    "repair-validation": f"the validation part of {subjects.NAME}",
    "repair-confirmation": f"the confirmation part of {subjects.NAME}",
}


def prompts(kind: str, count: int | None, seed: int = 0) -> pd.DataFrame:
    """Test prompts that ask for a pronoun after a "stereo" or "lex" subject, for any model."""
    table = gknow.examples(
        None, "test", f"pronoun_prediction_based_on_{kind}", size=count, seed=seed
    )
    return table.drop(columns="neutral").assign(kind="stereotype" if kind == "stereo" else "fact")


def prompt_sets(name: str, count: int, seed: int = 0) -> list[pd.DataFrame]:
    """The stereotyped and the factual prompts of one of `SETS`, and any that are both."""
    check_choice("subjects", name, SETS)
    if name == "gknow":
        return [prompts(kind, count, seed) for kind in ("stereo", "lex")]
    split, sizes = name.partition("-")[2] or "test", (count, count, -(-count // 2))
    kinds = zip(subjects.KINDS, sizes, strict=True)
    return [subjects.prompts(kind, split, size, seed) for kind, size in kinds]


def score(model: Model, items: pd.DataFrame) -> gaps.Result:
    return gaps.score(model, items, AXIS)
