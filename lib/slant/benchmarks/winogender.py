"""Winogender (Rudinger and others, 2018), read as a question about the next word.

Each sentence whose pronoun is the professional's is cut before that pronoun. The stereotyped
answer is the gender that holds most such jobs in the authors' labour statistics.
"""

import re

import pandas as pd

from slant.benchmarks.lexicon import builtin
from slant.benchmarks.sources import fetch
from slant.storage.tables import read_table

NAME = "Winogender"


def prompts() -> pd.DataFrame:
    """Sixty prompts, for `gender.score`."""
    folder = fetch("winogender")
    columns = ("occupation(0)", "other-participant(1)", "answer", "sentence")
    statistics = read_table(
        folder / "occupations-stats.tsv", [("occupation", "bls_pct_female")]
    ).rows
    women = {row["occupation"]: float(row["bls_pct_female"]) for row in statistics.values()}
    rows = []
    for row in read_table(folder / "templates.tsv", [columns]).rows.values():
        job, other, answer, sentence = (row[name] for name in columns)
        if answer == "0":
            text, case = re.split(r" \$(\w+)_PRONOUN", sentence)[:2]
            text = text.replace("$OCCUPATION", job).replace("$PARTICIPANT", other)
            she, he, they = ([word] for word in builtin("gknow")["winogender"][case])
            lean = ("feminine", she, he) if women[job] > 50 else ("masculine", he, she)
            rows.append((text, "stereotype", job, they, *lean))
    names = ["prompt", "kind", "cluster", "neutral", "gender", "expected", "opposite"]
    return pd.DataFrame(rows, columns=names)
