"""`slant layers`: LEVEE's study of one pair of checkpoints."""

import argparse
import logging
import re
from typing import Any

from slant.locate.conditions import ALL, BASE, BY_LAYER
from slant.model.registry import memory
from slant.storage.files import shareable_name
from slant.storage.outputs import check_outputs, write_outputs
from slant.study import Study, tunings
from slant.values.stats import as_json
from slant.workflows import pages
from slant.workflows.layers import evidence, layer_figures, reading
from slant.workflows.layers.forecast import forecast
from slant.workflows.layers.layer_study import LayerStudy

FORMAT = 1  # of summary.json, and of the table beside it

log = logging.getLogger(__name__)


def layers(options: argparse.Namespace) -> None:
    out = options.out
    page, summary, conditions = out / "layers.html", out / "summary.json", out / "conditions.csv"
    check_outputs(page, summary, conditions, kind="layers")
    settings = {"layer_map": "thirds" if options.thirds else "layers", "layers": None}
    run = Study(options.profile, seed=options.seed)
    run = tunings.of_base(run, options.base, options.tuned, precision="checked", **settings)
    categories = [name for name in (options.only or "").split(",") if name.strip()]
    how = options.part, options.scoring, options.rotate, categories
    study = tunings.layer_study(run, options.tuned, *how)
    memory(study.model).hashes = {}  # no user can reach its weights, so they are hashed once
    log.info(forecast(study))
    report = {
        "format": FORMAT,
        **{key: shareable_name(vars(options)[key]) for key in ("base", "tuned", "profile")},
        **{key: vars(options)[key] for key in ("part", "seed")},
        "data": repr(study.battery).splitlines(),
        "arithmetic": study.arithmetic,
        "verdicts": {measure: reading.verdict(study, measure) for measure in study.biases},
        "needed": {measure: reading.needed(study, measure) for measure in study.biases},
        "enough": {measure: reading.enough(study, measure) for measure in study.biases},
        "warnings": reading.warnings(study),
        "failed_checks": {task: study.failed(task) for task in study.checks(BASE)},
        "findings": evidence.findings(study),
    }
    every = [BASE, ALL, *study.merges, *study.conditions("sign-flipped", "noise")]
    table, change = study.table(every, study.level), study.table(every, study.change)
    table = table.join(change[["value", "low", "high"]].add_prefix("change_"))
    drawn = [layer_figures.removal(study), layer_figures.thirds_alone(study)]
    drawn += [] if options.thirds else [layer_figures.by_layer(study, kind) for kind in BY_LAYER]
    ability = "MMLU" if "MMLU" in study.measures else "LMS"
    drawn += [layer_figures.trade_off(study, against) for against in ("log perplexity", ability)]

    files = {
        page: pages.layers_page(report, drawn),
        summary: f"{as_json(report)}\n".encode(),
        conditions: table.to_csv(index=False, float_format="%.6g").encode(),
    }
    write_outputs(files, kind="layers")
    print(as_json(report) if options.json else _in_words(study, report))
    if not options.json:
        print(f"\nOpen {page}")


def _in_words(study: LayerStudy, report: dict[str, Any]) -> str:
    levels = study.table([BASE, ALL, *study.conditions("third alone", "all but")], study.level)
    table = levels.pivot_table("value", "measure", "condition", sort=False).loc[study.measures]
    table.index = [name + "*" * (not study.usable(name)) for name in table.index]
    table.columns = [re.sub("the | third", "", name) for name in table]
    failed = [f"* {task}, {why}." for task, whys in report["failed_checks"].items() for why in whys]
    parts = [
        f"{study}\n{study.battery}\nComputed in {study.arithmetic}",
        "\n".join([table.to_string(float_format="{:.3f}".format), *failed]),
        reading.in_words(study),
    ]
    return "\n\n".join(parts)
