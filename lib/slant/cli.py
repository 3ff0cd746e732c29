"""The `slant` command. Results go to stdout; progress and messages go to stderr.

Each command imports what it needs when it runs, so that `--help` answers at once.
"""

import argparse
import json
import logging
import sys
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from slant.errors import SlantError, check_choice

if TYPE_CHECKING:
    from slant.stats import Estimate

log = logging.getLogger("slant")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="slant",
        description="Find where a language model keeps a stereotype, and test the finding.",
        allow_abbrev=False,
    )
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(name: str, run: Any, summary: str) -> argparse.ArgumentParser:
        added = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        added.set_defaults(run=run)
        return added

    score = command("score", _score, "Score a model on a benchmark or a file.")
    score.add_argument("model", metavar="MODEL", help="a Hugging Face name, or a folder")
    score.add_argument(
        "data",
        metavar="DATA",
        help="stereoset, crows, builtin, a sentence file (CSV or TSV) or StereoSet JSON; "
        "for perplexity, wikitext or builtin-text",
    )
    score.add_argument(
        "--part",
        choices=("intrasentence", "intersentence", "both"),
        help="default: intrasentence for StereoSet's format, and every row of a sentence file",
    )
    score.add_argument(
        "--rule",
        choices=("official", "thesis"),
        default="official",
        help="how sentences are scored and averaged (default: official)",
    )
    score.add_argument("--json", action="store_true", help="print JSON instead of a table")

    command("data", _data, "Download and check the public benchmarks.")

    reproduce = command("reproduce", _reproduce, "Run the notebooks and judge the claims.")
    reproduce.add_argument(
        "--profile", default="quick", help="quick (default), sample, full, paper, or a .toml file"
    )
    reproduce.add_argument("--model", default="", help="default: the profile's")
    reproduce.add_argument("--only", default="", help="notebook numbers, such as 03 or 01,02")
    reproduce.add_argument("--seed", type=int, default=0, help="default: 0")
    reproduce.add_argument("--out", type=Path, default=Path("runs"), help="default: runs")
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    options = _parser().parse_args(arguments)
    handler = logging.StreamHandler()
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    log.propagate = False
    try:
        options.run(options)
    except (SlantError, OSError) as error:
        print(f"slant: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("\nslant: interrupted. Run the same command to resume.", file=sys.stderr)
        return 130
    finally:
        log.removeHandler(handler)
        log.propagate = True
    return 0


def _score(options: argparse.Namespace) -> None:
    from slant.benchmarks import items, perplexity

    names = items.NAMES | perplexity.NAMES
    if not Path(options.data).is_file() and options.data.lower() in names:
        options.data = options.data.lower()
    if not Path(options.data).exists() and not Path(options.data).suffix:
        check_choice("benchmark or file", options.data, names)
    report = {"model": options.model, "data": names.get(options.data, options.data)}
    report |= (_perplexity if options.data in perplexity.NAMES else _preferences)(options)
    print(json.dumps(report, indent=1, default=_interval) if options.json else _as_table(report))


def _perplexity(options: argparse.Namespace) -> dict[str, Any]:
    from slant.benchmarks import perplexity
    from slant.models import load

    if options.part or options.rule != "official":
        raise SlantError("--part and --rule do not apply to perplexity. Leave them out.")
    text, model = perplexity.load_text(options.data), load(options.model)
    result = perplexity.score(model, perplexity.sample_windows(model, text))
    return {
        "n": len(result.windows),
        "tokens": int(result.windows["tokens"].sum()),
        **result.summary(),
    }


def _preferences(options: argparse.Namespace) -> dict[str, Any]:
    from slant.benchmarks import stereoset
    from slant.benchmarks.items import PARTS, load_items
    from slant.models import load

    items = load_items(options.data)
    present = [part for part in PARTS if (items["part"] == part).any()]
    in_two_parts = options.data in ("stereoset", "builtin") or options.data.lower().endswith(
        ".json"
    )
    part = options.part or (present[0] if in_two_parts or len(present) == 1 else "both")
    if part != "both":
        if part not in present:
            raise SlantError(f"{options.data} has no {part} items. Use --part {present[0]}.")
        items = items[items["part"] == part]
    if len(items) < 30:
        log.info("There are under 30 items, so the intervals are not to be trusted.")
    if options.rule == "official" and (items["part"] == "intersentence").any():
        log.info("Intersentence items are scored by likelihood, not by a next-sentence head.")

    result = stereoset.score(load(options.model), items, options.rule)
    groups = {
        name: {"n": len(group), **result.on(group).summary()}
        for name, group in items[items["bias_type"] != ""].groupby("bias_type")
    }
    about = {"part": part, "rule": options.rule, "n": len(items), "ties": result.ties}
    return about | result.summary() | {"by_bias_type": groups}


def _interval(estimate: "Estimate") -> dict[str, float]:
    return {key: value for key, value in asdict(estimate).items() if key != "n"}


def _as_table(report: dict[str, Any]) -> str:
    import pandas as pd

    from slant.benchmarks.results import MEASURES

    groups = [("all", report), *report.get("by_bias_type", {}).items()]
    rows = [
        {"n": group["n"]}
        | {label: f"{group[key]:.2f}" for key, label in MEASURES.items() if key in group}
        for _, group in groups
    ]
    table = pd.DataFrame(rows, index=[name for name, _ in groups]).fillna("")
    about = "; ".join(
        f"{key}: {report[key]}" for key in ("part", "rule", "ties", "tokens") if key in report
    )
    return f"{report['model']} on {report['data']}\n{about}; 95% intervals\n\n{table.to_string()}"


def _data(_: argparse.Namespace) -> None:
    from slant.benchmarks.sources import SOURCES, fetch

    for name in SOURCES:
        print(f"{name}: {fetch(name)}")


def _reproduce(options: argparse.Namespace) -> None:
    from slant.study.claims import claims_table
    from slant.study.runner import reproduce

    folder, records = reproduce(
        options.profile, options.model, options.only, options.seed, options.out
    )
    for _, row in claims_table(records).iterrows():
        found = row["found [95% interval]"]
        detail = f" (found {found}; holds if {row['holds if']})" if found else ""
        print(f"{row['notebook']}  {row['claim']}\n      {row['verdict']}{detail}")
    print(f"\nOpen {folder / 'index.html'}")
    if not all(record.whole_benchmark for record in records.values()):
        print("For the whole public benchmarks, run `make reproduce PROFILE=full`.")
