"""Edge scores and one circuit on GPT-2: slant against auto-circuit, on the same pairs."""

import json
import subprocess
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import slant
from bench.measure import MODEL, check, in_own_process, show, timed
from bench.occupations import occupation_pairs
from slant.circuits.circuit import Circuit
from slant.circuits.faithfulness import Task
from slant.circuits.graph import Graph
from slant.storage.files import ROOT

RIVAL = [ROOT / ".venv-auto-circuit/bin/python", ROOT / "bench/auto_circuit_side.py"]


def _ours(tenfold: bool) -> dict[str, Any]:
    """In a fresh process, with no warm-up, as auto-circuit's side is."""
    model = slant.load(MODEL, device="cpu")
    pairs = slant.load_pairs(model, occupation_pairs(tenfold))
    scores, seconds = timed(lambda: slant.edge_scores(model, pairs))
    if tenfold:
        return {"scores_seconds": seconds}
    circuit = Circuit.top(Graph.of(model.cfg), scores.values, 400)
    metric, circuit_seconds = timed(lambda: Task(model, pairs).metric(circuit).mean())
    task = {
        "model": MODEL,
        "clean": [row.clean for row in pairs.rows],
        "corrupted": [row.corrupted for row in pairs.rows],
        "correct": [row.correct[0] for row in pairs.rows],
        "incorrect": [row.incorrect[0] for row in pairs.rows],
        "circuit": [repr(edge) for edge in circuit.edges],
    }
    times = {"scores_seconds": seconds, "circuit_seconds": circuit_seconds}
    return times | {"circuit_metric": metric, "task": task}


def _theirs(task: dict[str, Any]) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        given, result = Path(folder, "task.json"), Path(folder, "result.json")
        given.write_text(json.dumps(task))
        subprocess.run([*RIVAL, given, result], check=True, stdout=subprocess.DEVNULL)
        return json.loads(result.read_text())


def report() -> None:
    print("\nCircuits: 64 occupation pairs, 32,491 edges, five gradient passes", flush=True)
    ours, memory = in_own_process(partial(_ours, False))
    tenfold, tenfold_memory = in_own_process(partial(_ours, True))
    theirs = _theirs(ours["task"])

    rival, size = f"auto-circuit {theirs['version']}", len(ours["task"]["circuit"])
    show(
        f"{rival}, mask-gradient IG",
        f"{theirs['scores_seconds']:.1f} s, {theirs['peak_gb']:.2f} GB",
    )
    show("slant, EAP-IG", f"{ours['scores_seconds']:.1f} s")
    speed_up = theirs["scores_seconds"] / ours["scores_seconds"]
    check("speed-up", f"{speed_up:.0f}×", "15× or more", speed_up >= 15)
    check("slant's peak memory", f"{memory:.2f} GB", "under 2 GB", memory < 2)
    # The two integrate along different paths, so their scores are not meant to be equal.
    top = sorted(theirs["scores"], key=lambda edge: -abs(theirs["scores"][edge]))[:100]
    show("its top 100 edges that are in our circuit", str(len({*top} & {*ours["task"]["circuit"]})))

    show(f"{rival}, one circuit of {size} edges", f"{theirs['circuit_seconds']:.2f} s")
    show("slant, the same circuit", f"{ours['circuit_seconds']:.2f} s")
    speed_up = theirs["circuit_seconds"] / ours["circuit_seconds"]
    check("speed-up", f"{speed_up:.0f}×", "4× or more", speed_up >= 4)
    apart = abs(theirs["circuit_metric"] - ours["circuit_metric"])
    check("difference in the circuit's metric", f"{apart:.0e}", "under 1e-3", apart < 1e-3)

    longer, larger = tenfold["scores_seconds"] / ours["scores_seconds"], tenfold_memory / memory
    check("ten times the pairs: time", f"{longer:.1f}×", "11× or less", longer <= 11)
    check("ten times the pairs: peak memory", f"{larger:.2f}×", "1.1× or less", larger <= 1.1)
