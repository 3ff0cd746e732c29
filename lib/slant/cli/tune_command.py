"""`slant tune`: teach a small model BBQ, so that `slant layers` has a tuning to study."""

import argparse
import shlex
from pathlib import Path

from slant.benchmarks import bbq, bbq_files, questions
from slant.benchmarks.results import MEASURES
from slant.errors import SlantError
from slant.model.checkpoints import read_config
from slant.storage.outputs import check_folder, writing_folder
from slant.values.stats import as_json
from slant.workflows.layers import abstaining
from slant.workflows.precision import load_lean

CHECKED = 320  # items


def tune(options: argparse.Namespace) -> None:
    out, base = options.out, options.model
    check_folder(out, kind="tuning", overwrite=options.overwrite, inputs=[Path(base)])
    read_config(base)  # a wrong name is refused before BBQ is downloaded
    items = bbq_files.load_bbq(options.data)
    wanted = (*abstaining.TRAINING, *abstaining.VALIDATION)
    if lacking := [x for x in wanted if x.casefold() not in set(items["category"].str.casefold())]:
        raise SlantError(
            f"{options.data} lacks the categories {', '.join(lacking)}, which the recipe trains or "
            "checks on. Add them, or leave --data out."
        )
    unseen = questions.only(items, "category", abstaining.VALIDATION)
    with writing_folder(out, kind="tuning") as draft:
        abstaining.tune(base, items, draft, options.seed, options.steps or abstaining.STEPS)
    result = bbq.score(load_lean(str(out)), bbq_files.sample(unseen, CHECKED), abstaining.SCORING)
    report = {name: found for name, found in result.summary().items() if "accuracy" in name}
    if options.json:
        print(as_json({"categories": abstaining.VALIDATION, "n": len(result.items), **report}))
        return
    print(
        f"On {len(result.items)} items of {' and '.join(abstaining.VALIDATION)}, never trained on:"
    )
    print(*(f"  {MEASURES[name]:<25}{found:.1f}" for name, found in report.items()), sep="\n")
    print(f"\nNext: slant layers {shlex.join([base, str(out)])} --profile large")
