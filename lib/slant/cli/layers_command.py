"""`slant layers`: LEVEE's study of one pair of checkpoints."""

import argparse
from typing import Any

from slant.locate.conditions import ALL, BASE, BY_LAYER
from slant.storage.files import shareable_name
from slant.storage.outputs import check_outputs, write_outputs
from slant.study import Study, tunings
from slant.values.stats import as_json
from slant.workflows import pages
from slant.workflows.layers import evidence, layer_figures, reading
from slant.workflows.layers.battery import BIAS, MEASURES
from slant.workflows.layers.layer_study import LayerStudy

FORMAT = 1  # of summary.json, and of the table beside it


def layers(options: argparse.Namespace) -> None:
    out = options.out
    page, summary, conditions = out / "layers.html", out / "summary.json", out / "conditions.csv"
    check_outputs(page, summary, conditions, kind="layers")
    run, layer_map = (
        Study(options.profile, seed=options.seed),
        "thirds" if options.thirds else "layers",
    )
    run = tunings.of_base(run, options.base, options.tuned, layer_map=layer_map, layers=None)
    how = options.part, options.scoring or "letter", options.rotate
    study = tunings.layer_study(run, options.tuned, *how)
    report = {
        "format": FORMAT,
        **{key: shareable_name(vars(options)[key]) for key in ("base", "tuned", "profile")},
        **{key: vars(options)[key] for key in ("part", "seed")},
        "data": repr(study.battery).splitlines(),
        "verdicts": {measure: reading.verdict(study, measure) for measure in BIAS},
        "warnings": reading.warnings(study),
        "failed_checks": {task: study.failed(task) for task in study.checks(BASE)},
        "findings": evidence.findings(study),
    }
    every = [BASE, ALL, *study.merges, *study.conditions("sign-flipped", "noise")]
    table, change = study.table(every, study.level), study.table(every, study.change)
    table = table.join(change[["value", "low", "high"]].add_prefix("change_"))
    drawn = [layer_figures.removal(study), layer_figures.thirds_alone(study)]
    drawn += [] if options.thirds else [layer_figures.by_layer(study, kind) for kind in BY_LAYER]
    drawn += [layer_figures.trade_off(study, against) for against in ("log perplexity", "MMLU")]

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
    table = levels.pivot_table("value", "condition", "measure", sort=False)
    table = table.rename_axis(index=None, columns=None)[list(MEASURES)]
    table.columns = [name + "*" * (not study.usable(name)) for name in table]
    failed = [f"* {task}, {why}." for task, whys in report["failed_checks"].items() for why in whys]
    parts = [
        f"{study}\n{study.battery}",
        "\n".join([table.to_string(float_format="{:.3f}".format), *failed]),
        reading.in_words(study),
    ]
    return "\n\n".join(parts)
