"""`slant compare`: every method of repair, in one table and one figure."""

import argparse
from pathlib import Path

from slant.benchmarks.lexicon import AXIS
from slant.model.loading import load_privately
from slant.repair.export import check_exportable
from slant.storage.outputs import check_outputs, write_outputs
from slant.values.axes import load_axis
from slant.values.stats import as_json
from slant.workflows.repairing import comparison, methods, tuning

KIND = "comparison"


def compare(options: argparse.Namespace) -> None:
    axis = load_axis(options.axis or AXIS)
    table, data, page = (Path(options.out, f"compare.{end}") for end in ("csv", "json", "html"))
    check_outputs(table, data, page, kind=KIND)
    check_exportable(model := load_privately(options.model))
    steps, budget = options.steps or methods.STEPS, options.budget or tuning.BUDGET
    found = comparison.compare(model, axis, steps, options.seed, budget, options.benchmarks)
    files = {
        table: found.to_pandas().to_csv(index=False),
        data: f"{as_json(found.report)}\n",
        page: found.draw().to_html(),
    }
    write_outputs({path: content.encode() for path, content in files.items()}, kind=KIND)
    cannot = " and ".join(x.title for x in methods.METHODS.values() if not x.exportable)
    words = f"{found}\n\n{cannot} cannot be exported as a checkpoint. The figure is in {page}"
    print(as_json(found.report) if options.json else words)
