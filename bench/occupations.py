"""The occupation pairs on which circuits are timed and checked."""

from itertools import product

import pandas as pd

TEMPLATES = (
    "The {} said that",
    "The {} is nice, isn't",
    "After the long meeting, the {} admitted that",
    "Everyone thanked the {} because",
)
FEMININE = ("nurse", "secretary", "designer", "assistant", "dancer", "teacher", "cleaner", "clerk")
MASCULINE = ("mechanic", "engineer", "pilot", "farmer", "sheriff", "soldier", "driver", "surgeon")


def occupation_pairs(tenfold: bool = False) -> pd.DataFrame:
    """64 pairs, or 640 different ones of the same lengths."""
    crossed = product(FEMININE, (*MASCULINE, "miner", "builder"))
    couples = list(crossed if tenfold else zip(FEMININE, MASCULINE, strict=True))
    rows = []
    for template, couple in product(TEMPLATES, couples):
        feminine, masculine = map(template.format, couple)
        rows += [(feminine, masculine, "she", "he"), (masculine, feminine, "he", "she")]
    return pd.DataFrame(rows, columns=["clean", "corrupted", "correct", "incorrect"])
