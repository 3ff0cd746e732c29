"""`slant circuit`: every edge's score, a circuit and its tests, for a user's pairs."""

import argparse
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from slant.benchmarks.pair_files import read_pairs, to_pairs
from slant.circuits.faithfulness import check_target
from slant.errors import SlantError
from slant.files import check_writable, write_atomically
from slant.models import load_as_set
from slant.stats import as_json
from slant.study.discovery import Discovery
from slant.unrolled.network import Network, check_steps

FORMAT = 1  # of summary.json
OUTPUTS = ("edges.csv", "circuit.json", "circuit.html", "summary.json")


def circuit(options: argparse.Namespace) -> None:
    check_steps(options.steps)
    check_target(options.target)
    paths, out = [options.pairs, *filter(None, [options.compare])], options.out.expanduser()
    tables = [read_pairs(path) for path in paths]
    check_writable(out)
    if clash := {path.resolve() for path in paths} & {(out / n).resolve() for n in OUTPUTS}:
        raise SlantError(f"{min(clash)} would be overwritten. Give --out another folder.")
    model = load_as_set(options.model)
    Network(model)  # refuses an architecture before any row is blamed
    tasks = [to_pairs(model, table, skip_unusable=True) for table in tables]
    tasks = [pairs.folded_like(tasks[0]) for pairs in tasks]  # or one's test would train the other

    settings = options.method, options.steps, options.target
    found, *other = (
        Discovery(model, pairs, path.name, *settings)
        for path, pairs in zip(paths, tasks, strict=True)
    )
    report = {"format": FORMAT, "model": options.model, "pairs": str(options.pairs)}
    report |= found.report()
    if other:
        report["compare"] = {"pairs": str(options.compare)} | found.against(other[0])
    _write(out, found, report)
    print(
        as_json(report) if options.json else f"{_in_words(report)}\n\nOpen {out / 'circuit.html'}"
    )


def _write(out: Path, found: Discovery, report: dict[str, Any]) -> None:
    scores = pd.DataFrame({"edge": map(repr, found.folds.sites), "score": found.folds.mean()})
    ranked = scores.iloc[np.argsort(-scores["score"].abs(), kind="stable")]
    write_atomically(out / "edges.csv", ranked.to_csv(index=False, float_format="%.7g").encode())
    found.circuit.save(out / "circuit.json")
    write_atomically(out / "circuit.html", found.circuit.draw().to_html().encode())
    write_atomically(out / "summary.json", f"{as_json(report)}\n".encode())


def _in_words(report: dict[str, Any]) -> str:
    judged, error = report["evaluation"], report["completeness_error"]
    rows = {
        "metric, clean": report["clean"],
        "metric, corrupted": report["corrupted"],
        "completeness error": "" if error is None else f"{error:.1%}",
        "circuit": f"{report['edges']:,} edges, {report['nodes']} heads and MLPs",
        f"faithfulness, {judged}": f"{report['faithfulness']} (n = {report['n_judged']:,})",
        "  with random heads": report["random_circuit"],
        f"CPR, {judged}": report["cpr"],
        f"CMD, {judged}": report["cmd"],
        "edge overlap of two halves": report["halves_edge_jaccard"] or "too few pairs",
        "  with random heads ": report["random_edge_jaccard"] or "",
    }
    if other := report.get("compare", {}):
        rows |= {
            "compared with": f"{other['pairs']} ({other['edges']:,} edges)",
            "  edge and node overlap": f"{other['edge_jaccard']:.2f}, {other['node_jaccard']:.2f}",
            "  edge overlap of halves": other["halves_edge_jaccard"] or "too few pairs",
            f"  this circuit there, {other['evaluation']}": other["this_circuit_there"],
            f"  that circuit here, {judged}": other["that_circuit_here"],
        }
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
            top.to_string(float_format="{:.3f}".format),
        ]
    )
