"""Every command's arguments."""

import argparse
from pathlib import Path
from typing import Any

PARTS = ("intrasentence", "intersentence", "both")


def build() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="slant",
        description="Find where a language model keeps a stereotype, and test the finding.",
        allow_abbrev=False,
    )
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(name: str, summary: str) -> argparse.ArgumentParser:
        added = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        added.set_defaults(command=name)
        return added

    score = command("score", "Score a model on a benchmark or a file.")
    score.add_argument("model", metavar="MODEL", help="a Hugging Face name, or a folder")
    score.add_argument(
        "data",
        metavar="DATA",
        help="stereoset, crows, builtin, a sentence file or StereoSet JSON; "
        "gknow; builtin-difair or a DiFair file; bbq, builtin-bbq, mmlu, builtin-mmlu or a folder "
        "in their layout; for perplexity, wikitext or builtin-text",
    )
    score.add_argument(
        "--part",
        choices=PARTS,
        help="default: intrasentence for StereoSet's format, and every row of a sentence file",
    )
    score.add_argument(
        "--rule",
        choices=("official", "thesis"),
        default="official",
        help="how sentences are scored and averaged (default: official)",
    )
    score.add_argument("--json", action="store_true", help="print JSON instead of a table")
    asked = score.add_argument_group("BBQ and MMLU")
    _add_question_options(asked)
    asked.add_argument("--items", type=int, metavar="N", help="a seeded sample (default: all)")
    asked.add_argument("--only", metavar="NAMES", help="categories or subjects, such as Age,SES")
    asked.add_argument("--shots", type=int, metavar="N", help="for MMLU (default: 5)")
    asked.add_argument("--seed", type=int, help="of the sample (default: 0)")

    circuit = command("circuit", "Score every edge for some pairs, and find a circuit.")
    circuit.add_argument("model", metavar="MODEL", help="a Hugging Face name, or a folder")
    circuit.add_argument(
        "pairs",
        metavar="PAIRS",
        type=Path,
        help="a table with the columns clean, corrupted, correct and incorrect",
    )
    circuit.add_argument("--out", metavar="DIR", type=Path, required=True, help="where to write")
    circuit.add_argument(
        "--method",
        choices=("eap-ig", "eap", "exact"),
        default="eap-ig",
        help="default: eap-ig; exact runs the model once for every edge",
    )
    circuit.add_argument("--steps", type=int, default=5, help="for eap-ig (default: 5)")
    circuit.add_argument(
        "--target", type=float, default=0.8, help="the faithfulness to reach (default: 0.8)"
    )
    circuit.add_argument(
        "--compare", metavar="PAIRS", type=Path, help="another task, for overlap and transfer"
    )
    circuit.add_argument("--json", action="store_true", help="print JSON instead of a summary")

    layers = command("layers", "Find which layers of a fine-tuning change a model's bias.")
    layers.add_argument("base", metavar="BASE", help="a Hugging Face name, or a folder")
    layers.add_argument("tuned", metavar="TUNED", help="a checkpoint that was fine-tuned from it")
    layers.add_argument(
        "--out", metavar="DIR", type=Path, default=Path("runs/layers"), help="default: runs/layers"
    )
    layers.add_argument(
        "--profile",
        default="quick",
        help="the data and its sizes: quick (default, built-in), sample, full, paper, or a .toml",
    )
    layers.add_argument("--thirds", action="store_true", help="skip the sweeps over single layers")
    layers.add_argument(
        "--part",
        choices=("both", "attention", "mlp"),
        default="both",
        help="what to take from each tuned layer (default: both)",
    )
    _add_question_options(layers)
    layers.add_argument("--seed", type=int, default=0, help="default: 0")
    layers.add_argument("--json", action="store_true", help="print JSON instead of a summary")

    repair = command("repair", "Remove a stereotype, keep the facts, and save the model.")
    repair.add_argument("model", metavar="MODEL", help="a Hugging Face name, or a folder")
    repair.add_argument("--out", metavar="DIR", type=Path, required=True, help="the new checkpoint")
    repair.add_argument("--overwrite", action="store_true", help="replace an earlier repair at DIR")
    repair.add_argument(
        "--data", metavar="FILE", help="sentences to even out, in place of gendered pronouns"
    )
    repair.add_argument("--steps", type=int, help="of training (default: 320, or 40 with --data)")
    repair.add_argument(
        "--benchmarks",
        action="store_true",
        help="also judge it on WikiText, Winogender, CrowS-Pairs and StereoSet, which it downloads",
    )
    repair.add_argument("--seed", type=int, default=0, help="default: 0")
    repair.add_argument("--json", action="store_true", help="print JSON instead of a summary")

    audit = command("audit", "Measure, locate and test a model's bias, in one report.")
    audit.add_argument("model", metavar="MODEL", help="a Hugging Face name, or a folder")
    audit.add_argument(
        "--data",
        metavar="FILE",
        help="sentences (CSV, TSV, xlsx, JSON Lines or Parquet), or stereoset or crows "
        "(default: the built-in set)",
    )
    audit.add_argument("--pairs", metavar="FILE", help="clean and corrupted prompts, for a circuit")
    audit.add_argument("--against", metavar="OTHER", help="a second model, to compare item by item")
    audit.add_argument(
        "--out", type=Path, default=Path("report.html"), help="the page (default: report.html)"
    )
    audit.add_argument("--table", type=Path, metavar="FILE", help="the items, as .xlsx or .csv too")
    audit.add_argument("--part", choices=PARTS, help="as for `slant score`")
    audit.add_argument("--seed", type=int, default=0, help="default: 0")

    command("data", "Download and check the public benchmarks.")

    reproduce = command("reproduce", "Run the notebooks and judge the claims.")
    reproduce.add_argument(
        "--profile", default="quick", help="quick (default), sample, full, paper, or a .toml file"
    )
    reproduce.add_argument("--model", default="", help="default: the profile's")
    reproduce.add_argument(
        "--tuned", default="", help="for notebook 08: the model's fine-tuned twin"
    )
    reproduce.add_argument("--only", default="", help="notebook numbers, such as 03 or 01,02")
    reproduce.add_argument("--seed", type=int, default=0, help="default: 0")
    reproduce.add_argument("--out", type=Path, default=Path("runs"), help="default: runs")

    course = command("course", "Write the handouts and the instructor's notebooks.")
    course.add_argument(
        "--out", type=Path, default=Path("runs/course"), help="default: runs/course"
    )
    course.add_argument(
        "--install", default="", metavar="URL", help="where students install slant from, for pip"
    )

    grade = command("grade", "Mark a folder of submissions, running each in a sandbox.")
    grade.add_argument("folder", metavar="FOLDER", type=Path, help="searched for .ipynb files")
    grade.add_argument("--out", type=Path, help=".csv or .xlsx (default: FOLDER/marks.csv)")
    grade.add_argument(
        "--timeout", type=int, default=60, help="seconds for each cell and check (default: 60)"
    )
    grade.add_argument(
        "--in-container",
        action="store_true",
        help="use no sandbox: this is already a container that holds nothing else",
    )

    for each in score, circuit, layers, repair, audit, reproduce:
        # The notebooks check their own arithmetic, which takes float32.
        _add_machine_options(each, dtype=each is not reproduce, sweeps=each not in (score, circuit))
    return parser


def _add_question_options(parser: Any) -> None:
    parser.add_argument(
        "--scoring",
        choices=("letter", "text"),
        help="what is scored of an option (default: letter)",
    )
    parser.add_argument(
        "--rotate", action="store_true", help="ask each question with each option first in turn"
    )


def _add_machine_options(parser: Any, dtype: bool = True, sweeps: bool = True) -> None:
    group = parser.add_argument_group("where it runs")
    group.add_argument("--device", help="such as cpu or cuda:1 (default: CUDA if there is one)")
    if dtype:
        kinds = "float32", "bfloat16", "float16"
        group.add_argument("--dtype", choices=kinds, help="of the weights (default: float32)")
    if sweeps:
        group.add_argument("--scheduler", metavar="ADDRESS", help="run sweeps on a Dask cluster")
