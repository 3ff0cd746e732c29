"""Indirect object identification (Wang et al. 2022): a task that owes nothing to gender."""

from itertools import product

import numpy as np
import pandas as pd

from slant.benchmarks import lexicon
from slant.model.lens import Model
from slant.model.pairing import as_pairs
from slant.model.tokens import word_tokens
from slant.values.pairs import COLUMNS, Pairs


def pairs(model: Model, split: str, size: int | None = None, seed: int = 0) -> Pairs:
    """The corrupted prompt repeats the other name. The two names are of one gender."""
    templates = lexicon.templates_for(split, lexicon.builtin("ioi")["templates"])
    couples: list[tuple[str, str]] = []
    for names in zip(*lexicon.couples("name", split), strict=True):
        usable = list(word_tokens(model.tokenizer, names))
        couples += zip(usable[::2], usable[1::2], strict=False)
    rows = []
    for template, (a, b) in product(templates, couples):
        for text, (giver, taker) in product(lexicon.variants(template), [(a, b), (b, a)]):
            named = text.replace("<A>", a).replace("<B>", b)
            prompts = named.replace("<S>", giver), named.replace("<S>", taker)
            rows.append((*prompts, taker, giver, f"{a}/{b}", templates.index(template)))
    order = np.random.default_rng(seed).permutation(len(rows))[:size]
    table = pd.DataFrame(rows, columns=[*COLUMNS, "cluster", "template"])
    return as_pairs(model, table.iloc[order])
