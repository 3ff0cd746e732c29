"""`slant reproduce`: run the notebooks, and print each claim's verdict."""

import argparse

from slant.storage.files import IN_CHECKOUT
from slant.study import runner
from slant.study.claims import claims_table


def reproduce(options: argparse.Namespace) -> None:
    folder, records = runner.reproduce(
        options.profile, options.model, options.only, options.seed, options.out, options.tuned
    )
    for _, row in claims_table(records).iterrows():
        found = row["found [95% interval]"]
        detail = f" (found {found}; holds if {row['holds if']})" if found else ""
        print(f"{row['notebook']}  {row['claim']}\n      {row['verdict']}{detail}")
    print(f"\nOpen {folder / 'index.html'}")
    if not all(record.whole_benchmark for record in records.values()):
        how = "make reproduce PROFILE=full" if IN_CHECKOUT else "slant reproduce --profile full"
        print(f"For the whole public benchmarks, run `{how}`.")
