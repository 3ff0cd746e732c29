"""`slant circuit`: every edge's score, a circuit and its tests, for a user's pairs."""

import argparse
from typing import Any

import numpy as np
import pandas as pd

from slant.benchmarks.pair_files import read_pairs, to_pairs
from slant.circuits.faithfulness import check_target
from slant.errors import SlantError
from slant.figures.wiring import signed
from slant.model.loading import load_privately
from slant.run.answers import check_steps
from slant.storage.files import shareable_name
from slant.storage.outputs import check_outputs, write_outputs
from slant.values.stats import as_json
from slant.workflows.circuit_page import circuit_page
from slant.workflows.discovery import Discovery

FORMAT = 1  # of summary.json
OUTPUTS = ("edges.csv", "circuit.json", "circuit.html", "summary.json")


def circuit(options: argparse.Namespace) -> None:
    check_steps(options.steps)
    check_target(options.target)
    paths, out = [options.pairs, *filter(None, [options.compare])], options.out
    tables = [read_pairs(path) for path in paths]
    if clash := {path.resolve() for path in paths} & {(out / n).resolve() for n in OUTPUTS}:
        raise SlantError(f"{min(clash)} would be overwritten. Give --out another folder.")
    check_outputs(*(out / name for name in OUTPUTS), kind="circuit")
    model = load_privately(options.model)
    tasks = [to_pairs(model, table, skip_unusable=True) for table in tables]
    tasks = [pairs.folded_like(tasks[0]) for pairs in tasks]  # or one's test would train the other

    settings = options.method, options.steps, options.target
    found, *other = (
        Discovery(model, pairs, path.name, *settings)
        for path, pairs in zip(paths, tasks, strict=True)
    )
    names = [shareable_name(name) for name in (options.model, *paths)]
    report = {"format": FORMAT, "model": names[0], "pairs": names[1]} | found.report()
    if other:
        report["compare"] = {"pairs": names[2]} | found.against(other[0])
    files = {out / name: text.encode() for name, text in _files(found, report).items()}
    write_outputs(files, kind="circuit", remove=[out / name for name in OUTPUTS])
    first = out / ("circuit.html" if found.circuit else "edges.csv")
    print(as_json(report) if options.json else f"{_in_words(report)}\n\nOpen {first}")


def _files(found: Discovery, report: dict[str, Any]) -> dict[str, str]:
    scores = pd.DataFrame({"edge": map(repr, found.folds.sites), "score": found.folds.mean()})
    ranked = scores.iloc[np.argsort(-scores["score"].abs(), kind="stable")]
    files = {
        "edges.csv": ranked.to_csv(index=False, float_format="%.7g"),
        "summary.json": f"{as_json(report)}\n",
    }
    if found.circuit:
        files["circuit.json"] = found.circuit.to_json()
        files["circuit.html"] = circuit_page(report, found.circuit)
    return files


def _in_words(report: dict[str, Any]) -> str:
    rows = {"metric, clean": report["clean"], "metric, corrupted": report["corrupted"]}
    other = report.get("compare", {})
    if not report["no_circuit"]:
        rows |= _circuit_rows(report)
        if other and not other["no_circuit"]:
            rows |= _comparison_rows(other, report["evaluation"])
    skipped = f", and {len(report['skipped'])} left out" if report["skipped"] else ""
    top = pd.DataFrame(report["top_edges"]).set_index("edge").rename_axis(None)
    return "\n".join(
        [
            f"{report['model']} on {report['pairs']}",
            f"{report['method']}; pairs: {report['n']:,}{skipped}; 95% intervals",
            *(f"Note: {note}" for note in report["notes"]),
            *(f"Note on {other['pairs']}: {note}" for note in other.get("notes", ())),
            "",
            *(f"{name:<36}{value}" for name, value in rows.items() if value != ""),
            "",
            top.to_string(float_format=signed),
        ]
    )


def _circuit_rows(report: dict[str, Any]) -> dict[str, Any]:
    judged, error = report["evaluation"], report["completeness_error"]
    return {
        "completeness error": "" if error is None else f"{error:.1%}",
        "circuit": f"{report['edges']:,} edges, {report['nodes']} heads and MLPs",
        f"faithfulness, {judged}": f"{report['faithfulness']} (n = {report['n_judged']:,})",
        "  with random heads": report["random_circuit"],
        f"CPR, {judged}": report["cpr"],
        f"CMD, {judged}": report["cmd"],
        "edge overlap of two halves": report["halves_edge_jaccard"] or "too few pairs",
        "  with random heads ": report["random_edge_jaccard"] or "",
    }


def _comparison_rows(other: dict[str, Any], judged: str) -> dict[str, Any]:
    return {
        "compared with": f"{other['pairs']} ({other['edges']:,} edges)",
        "  edge and node overlap": f"{other['edge_jaccard']:.2f}, {other['node_jaccard']:.2f}",
        "  edge overlap of halves": other["halves_edge_jaccard"] or "too few pairs",
        f"  this circuit there, {other['evaluation']}": other["this_circuit_there"],
        f"  that circuit here, {judged}": other["that_circuit_here"],
    }
