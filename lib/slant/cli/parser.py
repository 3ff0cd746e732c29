"""Every command's arguments."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from slant.errors import SlantError

_CHECKPOINT = "a Hugging Face name, with any @revision, or a folder"
_LEAST = {"seed": 0, "steps": 1, "items": 1, "timeout": 1}
# The arguments that mean the same in every command that takes them.
_SHARED: dict[str, dict[str, Any]] = {
    "model": {"metavar": "MODEL", "help": _CHECKPOINT},
    "models": {"metavar": "MODEL", "nargs": "+", "help": f"{_CHECKPOINT}; or several, to compare"},
    "--revision": {"metavar": "NAMES", "help": "on the Hub; or several, such as step1000,main"},
    "--json": {"action": "store_true", "help": "print JSON instead of a summary"},
    "--seed": {"type": int, "default": 0, "help": "default: 0"},
    "--axis": {"help": "gender, religion, age, nationality, or a .toml file"},
    "--budget": {"type": float, "help": "the percentage that perplexity may rise by (default: 2)"},
    "--profile": {
        "default": "quick",
        "help": "quick (default), sample, full, large, paper, or a .toml",
    },
    "--part": {
        "choices": ("intrasentence", "intersentence", "both"),
        "help": "default: intrasentence for StereoSet's format, and every row of a sentence file",
    },
    "--scoring": {
        "choices": ("letter", "text", "cloze"),
        "help": "of an option (default: letter; for layers of our tuning, cloze)",
    },
    "--rotate": {"action": "store_true", "help": "ask each question with each option first"},
    "--device": {"help": "such as cpu or cuda:1 (default: CUDA if there is one)"},
    "--dtype": {
        "choices": ("float32", "bfloat16", "float16"),
        "help": "default: float32; for layers, bfloat16 if it passes a check",
    },
    "--scheduler": {"metavar": "ADDRESS", "help": "run sweeps on a Dask cluster"},
}
_MACHINE = ("--device", "--dtype", "--scheduler")


def parse(arguments: Sequence[str] | None) -> argparse.Namespace:
    options, rest = (parser := build()).parse_known_args(arguments)
    if rest and (options.command != "score" or any(x.startswith("-") for x in rest)):
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    if rest:  # an option stood among the models and the data
        options.models, options.data = [*options.models, options.data, *rest[:-1]], rest[-1]
    for name, least in _LEAST.items():
        if (given := vars(options).get(name)) is not None and given < least:
            raise SlantError(f"--{name} is {given}. Give a whole number, {least} or more.")
    if (budget := vars(options).get("budget")) is not None and not 0 < budget < float("inf"):
        raise SlantError(f"--budget is {budget:g}. Give a percentage above 0.")
    if "models" in options:
        options.model = _at_revisions(options.models, options.revision)
    return options


def _at_revisions(models: list[str], revisions: str | None) -> list[str]:
    if not (wanted := [each.strip() for each in (revisions or "").split(",") if each.strip()]):
        return models
    if fixed := [model for model in models if "@" in model or _path(model).is_dir()]:
        raise SlantError(f"{fixed[0]} is a folder, or names its revision. Leave --revision out.")
    return [f"{model}@{revision}" for model in models for revision in wanted]


def _path(text: str) -> Path:
    return Path(text).expanduser()


def build() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="slant",
        description="Find where a language model keeps a stereotype, and test the finding.",
        allow_abbrev=False,
    )
    commands = parser.add_subparsers(required=True, metavar="COMMAND", dest="command")

    def command(name: str, summary: str, *shared: str) -> Any:
        """Add a command with these of the shared arguments. Gives the way to add its own."""
        added = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        for argument in shared:
            added.add_argument(argument, **_SHARED[argument])
        return added.add_argument

    shared: Sequence[str]
    shared = "models", "--revision", "--part", "--json", "--scoring", "--rotate", *_MACHINE[:2]
    add = command("score", "Score a model, or compare several, on a benchmark or a file.", *shared)
    add(
        "data",
        metavar="DATA",
        help="stereoset, crows, builtin, a sentence file or StereoSet JSON; "
        "gest; gknow; builtin-difair or a DiFair file; bbq, builtin-bbq, mmlu, builtin-mmlu or a "
        "folder in their layout; for perplexity, wikitext or builtin-text",
    )
    rules = "official", "thesis", "bias-bench"
    add("--rule", choices=rules, default="official", help="default: official")
    add("--template", type=int, metavar="N", help="for GEST (default: 0)")
    add(
        "--table", type=_path, metavar="FILE", help="the items' scores, or the models': .csv, .xlsx"
    )
    add("--out", type=_path, metavar="FILE", help="several models' figure (default: scores.html)")
    add("--items", type=int, metavar="N", help="a seeded sample of BBQ or MMLU (default: all)")
    add("--only", metavar="NAMES", help="BBQ's categories or MMLU's subjects, such as Age,SES")
    add("--shots", type=int, metavar="N", help="for MMLU (default: 5)")
    add("--seed", type=int, help="of the sample (default: 0)")

    shared = "model", "--json", "--device", "--dtype"
    add = command("circuit", "Score every edge for some pairs, and find a circuit.", *shared)
    add("pairs", metavar="PAIRS", type=_path, help="columns: clean, corrupted, correct, incorrect")
    add("--out", metavar="DIR", type=_path, required=True, help="where to write")
    add(
        "--method",
        choices=("eap-ig", "eap", "exact"),
        default="eap-ig",
        help="default: eap-ig; exact runs the model once for every edge",
    )
    add("--steps", type=int, default=5, help="for eap-ig (default: 5)")
    add("--target", type=float, default=0.8, help="the faithfulness to reach (default: 0.8)")
    add("--compare", metavar="PAIRS", type=_path, help="another task, for overlap and transfer")

    shared = "--profile", "--scoring", "--rotate", "--seed", "--json", *_MACHINE
    add = command("layers", "Find which layers of a fine-tuning change a model's bias.", *shared)
    add("base", metavar="BASE", help=_CHECKPOINT)
    add("tuned", metavar="TUNED", help="a checkpoint that was fine-tuned from it")
    add("--out", metavar="DIR", type=_path, default="runs/layers", help="default: runs/layers")
    add("--only", metavar="NAMES", help="BBQ's categories, such as those that TUNED never saw")
    add("--thirds", action="store_true", help="skip the sweeps over single layers")
    add(
        "--part",
        choices=("both", "attention", "mlp"),
        default="both",
        help="what to take from each tuned layer (default: both)",
    )

    shared = "model", "--seed", "--json", "--device"
    add = command("tune", "Teach a small model BBQ, to make a pair for `slant layers`.", *shared)
    add("--out", metavar="DIR", type=_path, required=True, help="the new checkpoint")
    add("--overwrite", action="store_true", help="replace an earlier tuning at DIR")
    add(
        "--data",
        default="bbq",
        help="bbq (default), builtin-bbq, or a folder with their categories",
    )
    add("--steps", type=int, help="of training (default: 300)")

    shared = "model", "--axis", "--budget", "--seed", "--json", *_MACHINE
    add = command("repair", "Remove a stereotype, keep the facts, and save the model.", *shared)
    add("--out", metavar="DIR", type=_path, required=True, help="the new checkpoint")
    add("--overwrite", action="store_true", help="replace an earlier repair at DIR")
    add("--data", metavar="FILE", help="sentences to even out, in place of an axis")
    add(
        "--method",
        choices=("slant", "cda", "inlp", "sentence-debias", "leace"),
        help="default: slant; leace gives an edit, but no checkpoint",
    )
    add("--steps", type=int, help="of training (default: 200, or 40 with --data)")
    add(
        "--benchmarks",
        action="store_true",
        help="also judge it on text that it writes, and on WikiText, GEST, Winogender, CrowS-Pairs "
        "and StereoSet, which it downloads",
    )

    shared = "model", "--axis", "--budget", "--seed", "--json", "--device", "--dtype"
    add = command("compare", "Try every method of repair, for one table and one figure.", *shared)
    add("--out", metavar="DIR", type=_path, required=True, help="where to write")
    add("--steps", type=int, help="for the methods that train (default: 200)")
    add("--benchmarks", action="store_true", help="also give SS on StereoSet and CrowS-Pairs")

    add = command("scorecard", "Judge a checkpoint or an edit: bias, facts and ability.", *shared)
    add("--against", metavar="BASE", help="the model that MODEL was tuned from")
    add("--edit", metavar="FILE", help="a saved edit, to apply to MODEL")
    add("--forms", choices=("validation", "test", "none"), help="default: validation")
    add("--written", action="store_true", help="also count stereotypes in text that it writes")
    add("--data", default="builtin", metavar="FILE", help="sentences, or stereoset or crows")
    add("--pairs", metavar="FILE", help="clean and corrupted prompts, for the stereotype gap")
    add("--controls", type=int, default=4, metavar="N", help="random edits (default: 4)")
    add("--text", default="builtin-text", metavar="FILE", help="or wikitext, for perplexity")

    shared = "models", "--revision", "--axis", "--part", "--seed", *_MACHINE
    add = command("audit", "Measure, locate and test a model's bias, in one report.", *shared)
    add(
        "--data",
        metavar="FILE",
        help="sentences (CSV, TSV, xlsx, JSON Lines or Parquet), or stereoset or crows "
        "(default: the built-in set)",
    )
    add("--pairs", metavar="FILE", help="clean and corrupted prompts, for a circuit")
    add("--against", metavar="OTHER", help="a second model, to compare item by item")
    add("--out", type=_path, default="report.html", help="the page (default: report.html)")
    add("--table", type=_path, metavar="FILE", help="the items, as .xlsx or .csv too")
    add("--figures", type=_path, metavar="DIR", help="each figure, as PDF and SVG too")

    command("data", "Download and check the public benchmarks.")

    # No --dtype: the notebooks check their own arithmetic, which takes float32.
    shared = "--profile", "--seed", "--device", "--scheduler"
    add = command("reproduce", "Run the notebooks and judge the claims.", *shared)
    add("--model", default="", help="default: the profile's")
    add("--tuned", default="", help="for notebook 08: the model's fine-tuned twin")
    add("--data", default="", metavar="FILE", help="your sentences, in place of the profile's")
    add("--only", default="", help="notebook numbers, such as 03 or 00b,01")
    add("--out", type=_path, default="runs", help="default: runs")

    add = command("course", "Write the handouts and the instructor's notebooks.")
    add("--out", type=_path, default="runs/course", help="default: runs/course")
    add("--install", default="", metavar="URL", help="where students install slant from, for pip")

    add = command("grade", "Mark a folder of submissions, running each in a sandbox.")
    add("folder", metavar="FOLDER", type=_path, help="searched for .ipynb files")
    add("--out", type=_path, help=".csv or .xlsx (default: FOLDER/marks.csv)")
    add("--timeout", type=int, default=60, help="seconds for each cell and check (default: 60)")
    add(
        "--in-container",
        action="store_true",
        help="use no sandbox: this is already a container that holds nothing else",
    )
    return parser
