"""`slant grade`: a table of marks for a folder of submissions."""

import argparse

import pandas as pd

from slant.course import grading
from slant.storage import spreadsheets
from slant.storage.files import check_suffix
from slant.storage.outputs import check_outputs, write_outputs


def grade(options: argparse.Namespace) -> None:
    out = options.out or options.folder / "marks.csv"
    check_suffix(out, spreadsheets.SUFFIXES)
    check_outputs(out, kind="marks")
    marks = grading.grade(options.folder, options.timeout, out, options.in_container)
    for row in marks.fillna({"out_of": 0}).itertuples():
        mark = "refused" if pd.isna(row.marks) else f"{row.marks} of {row.out_of}"
        print(f"{mark}  {row.submission}  {row.problems}".rstrip())
    write_outputs({out: spreadsheets.table_bytes(marks, out)}, kind="marks")
    print(f"\nThe marks and the feedback are in {out}")
