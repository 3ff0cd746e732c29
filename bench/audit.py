"""`slant audit` on ten times the rows."""

import os
import tempfile
from functools import partial
from pathlib import Path

import pandas as pd

import slant
from bench.measure import check, in_own_process, show, timed
from slant.benchmarks import subjects

MODEL, ROWS = "distilbert/distilgpt2", 100


def _audit(rows: int) -> float:
    """On a stereotype that is plain at either size, so that both audits go on to locate it."""
    prompts = subjects.prompts("stereotype", "train", 2 * rows).query("gender != 'neither'")[:rows]
    sides = {"stereotype": "expected", "anti_stereotype": "opposite"}
    items = pd.DataFrame({s: prompts["prompt"] + " " + prompts[c].str[0] for s, c in sides.items()})
    model = slant.load(MODEL, "cpu")
    with tempfile.TemporaryDirectory() as folder:
        os.environ["SLANT_CACHE"] = folder
        return timed(lambda: slant.audit(model, items).save(Path(folder, "report.html")))[1]


def report() -> None:
    print(f"\nAudit: {MODEL} on jobs and their pronouns", flush=True)
    runs = {rows: in_own_process(partial(_audit, rows)) for rows in (ROWS, 10 * ROWS)}
    for rows, (seconds, memory) in runs.items():
        show(f"{rows:,} rows", f"{seconds:.1f} s, {memory:.2f} GB")
    slower, larger = (many / few for few, many in zip(*runs.values(), strict=True))
    check("time", f"{slower:.1f}×", "about 10× or less", slower <= 11)
    check("peak memory", f"{larger:.2f}×", "nearly the same", larger <= 1.2)
