"""`slant audit`: one page, and the same results as JSON."""

import argparse
from pathlib import Path

from slant.errors import SlantError
from slant.storage.files import check_suffix
from slant.storage.outputs import check_outputs, write_outputs
from slant.workflows.audit import report, running


def audit(options: argparse.Namespace) -> None:
    for name in options.model[1:]:
        if Path(name).is_file():
            raise SlantError(f"{name} is a file, and not a model. For sentences, put --data first.")
    page, table = options.out, options.table
    check_suffix(page, report.PAGES)
    if table:
        check_suffix(table, report.TABLES)
    given = [Path(name).expanduser() for name in (options.data, options.pairs) if name]
    paths = [path for path in (page, page.with_suffix(".json"), table) if path]
    for path in paths:
        if path.exists() and any(each.exists() and path.samefile(each) for each in given):
            raise SlantError(f"{path} is your input, and would be overwritten. Use another name.")
    check_outputs(*paths, kind=report.KIND)
    settings = {name: vars(options)[name] for name in ("against", "axis", "part", "seed")}
    models = options.model if options.model[1:] else options.model[0]
    found = running.audit(models, options.data, options.pairs, **settings)
    write_outputs(found.files(page) | (found.files(table) if table else {}), kind=report.KIND)
    print(f"{found}\n\nOpen {page}")
    for name, figure in found.figures.items() if options.figures else ():
        for suffix in ".pdf", ".svg":
            figure.save(options.figures / f"{name}{suffix}")
