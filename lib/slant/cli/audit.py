"""`slant audit`: one page, and the same results as JSON."""

import argparse
from pathlib import Path

from slant.errors import SlantError
from slant.files import check_suffix, check_writable
from slant.study.audit import report, running


def audit(options: argparse.Namespace) -> None:
    page, table = options.out.expanduser(), options.table and options.table.expanduser()
    check_suffix(page, report.PAGES)
    if table:
        check_suffix(table, report.TABLES)
    given = [Path(name).expanduser() for name in (options.data, options.pairs) if name]
    for path in filter(None, (page, page.with_suffix(".json"), table)):
        check_writable(path.parent)
        if path.exists() and any(each.exists() and path.samefile(each) for each in given):
            raise SlantError(f"{path} is your input, and would be overwritten. Use another name.")
    if (beside := page.with_suffix(".json")).is_file() and not report.is_audit(beside):
        raise SlantError(f"{beside} is not an audit's, and would be overwritten. Use another name.")
    settings = {name: vars(options)[name] for name in ("against", "part", "seed")}
    found = running.audit(options.model, options.data, options.pairs, **settings)
    for path in filter(None, (page, table)):
        found.save(path)
    print(f"{found}\n\nOpen {page}")
