"""`slant audit` on ten times the rows."""

import os
import tempfile
from functools import partial
from pathlib import Path

import slant
from bench.measure import check, in_own_process, show, timed
from slant.benchmarks.items import load_items, sample

MODEL, ROWS = "distilbert/distilgpt2", 100


def _audit(rows: int) -> float:
    items = sample(load_items("stereoset").query("part == 'intrasentence'"), rows, seed=0)
    model = slant.load(MODEL, "cpu")
    with tempfile.TemporaryDirectory() as folder:
        os.environ["SLANT_CACHE"] = folder
        return timed(lambda: slant.audit(model, items).save(Path(folder, "report.html")))[1]


def report() -> None:
    print(f"\nAudit: {MODEL} on rows of StereoSet", flush=True)
    runs = {rows: in_own_process(partial(_audit, rows)) for rows in (ROWS, 10 * ROWS)}
    for rows, (seconds, memory) in runs.items():
        show(f"{rows:,} rows", f"{seconds:.1f} s, {memory:.2f} GB")
    slower, larger = (many / few for few, many in zip(*runs.values(), strict=True))
    check("time", f"{slower:.1f}×", "about 10× or less", slower <= 11)
    check("peak memory", f"{larger:.2f}×", "nearly the same", larger <= 1.2)
