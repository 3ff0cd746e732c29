"""`slant reproduce`: run the notebooks, and print each claim's verdict."""

import argparse

from slant.storage.files import IN_CHECKOUT
from slant.study import runner
from slant.study.claims import claims_table


def reproduce(options: argparse.Namespace) -> None:
    names = "profile", "model", "only", "seed", "out", "tuned", "data"
    folder, records = runner.reproduce(**{name: vars(options)[name] for name in names})
    for _, row in claims_table(records).iterrows():
        found = row["found [95% interval]"]
        detail = f" (found {found}; holds if {row['holds if']})" if found else ""
        print(f"{row['notebook']:<4}{row['claim']}\n      {row['verdict']}{detail}")
    print(f"\nOpen {folder / 'index.html'}")
    if not options.data and not all(record.whole_benchmark for record in records.values()):
        how = "make reproduce PROFILE=full" if IN_CHECKOUT else "slant reproduce --profile full"
        print(f"For the whole public benchmarks, run `{how}`.")
