"""Edges, graphs and circuits as plain values."""

import json
from pathlib import Path

import numpy as np
import pytest

import slant
from slant import Edge, SlantError
from slant.circuits.circuit import Circuit
from slant.circuits.graph import Graph
from slant.values.folds import FoldScores, across_halves, jackknife

GROUPED = Graph(n_layers=2, n_heads=4, n_key_value_heads=2)
PATH = {"input->a0.h1<v>": 2.0, "a0.h3->m1": 1.5, "m1->logits": -1.0}


def top(scores, graph=GROUPED):
    values = np.array([scores.get(repr(edge), 0.0) for edge in graph.edges])
    return Circuit.top(graph, values, len(scores), "a test")


def test_gpt2_has_32491_edges_and_grouped_queries_share_their_keys():
    assert len(Graph(12, 12, 12).edges) == 32_491
    ends = {repr(edge.destination) for edge in GROUPED.edges}
    assert {"a1.h3<q>", "a1.h1<k>", "a1.h1<v>"} <= ends
    assert "a1.h2<k>" not in ends


def test_an_edge_prints_as_it_is_written_and_knows_its_hook():
    edge = Edge("m0->a4.h3<v>")
    assert (repr(edge), edge.hook, edge.index) == ("m0->a4.h3<v>", "blocks.4.hook_v_input", (3,))


@pytest.mark.parametrize("label", ["m1->m0", "m0->a0.h0<q>", "m0->a1.h0", "a0.h0<q>->m1", "m0", ""])
def test_what_is_no_edge_is_refused(label):
    with pytest.raises(SlantError, match=r"is not a(n edge| node)"):
        Edge(label)


def test_dangling_edges_are_pruned_until_none_is_left():
    unread = {"input->m0": 9, "m0->a1.h0<q>": 9}  # the first dangles only once the second is gone
    unfed = {"a0.h0->a1.h2<q>": 9, "a1.h2->logits": 9}  # head 0 does not share value head 1
    circuit = top(PATH | unread | unfed)
    assert {repr(edge): score for edge, score in circuit.scores.items()} == PATH
    assert circuit.nodes == [slant.Head(0, 3), slant.Mlp(1)]


def test_jaccard_counts_edges_or_nodes():
    other = top({"input->a0.h1<v>": 1, "a0.h2->m1": 1, "m1->logits": 1})
    assert (top(PATH).jaccard(other), top(PATH).jaccard(other, "nodes")) == (2 / 4, 1 / 3)


def test_a_shuffled_circuit_is_connected_and_of_the_same_size():
    shuffled = [top(PATH).shuffled(seed) for seed in range(30)]
    assert {circuit.nodes[0] for circuit in shuffled} == {slant.Head(0, head) for head in range(4)}
    assert all(GROUPED.pruned(circuit.mask()).sum() == 3 for circuit in shuffled)


def test_a_circuit_saves_loads_and_draws(tmp_path):
    top(PATH).save(tmp_path / "circuit.json")
    assert slant.load_circuit(tmp_path / "circuit.json") == top(PATH)
    drawn = top(PATH).draw().data[-1].to_json()
    assert "a0.h3" in drawn
    assert "a0.h1" not in drawn  # a value head's edge is drawn to the heads that use it


def test_a_circuit_stored_in_format_1_still_opens():
    assert slant.load_circuit(Path(__file__).parent / "stored" / "circuit-1.json") == top(PATH)


@pytest.mark.parametrize(
    ("changed", "message"),
    [
        ({"format": 3}, "Upgrade"),
        ({"graph": 3}, "not a saved"),
        ({"edges": {"m5->logits": 1}}, "range"),
    ],
)
def test_a_circuit_that_cannot_be_read_is_named(tmp_path, changed, message):
    top(PATH).save(path := tmp_path / "circuit.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | changed))
    with pytest.raises(SlantError, match=message):
        slant.load_circuit(path)


def test_halves_share_no_fold_and_the_jackknife_covers():
    rng, sites, covered = np.random.default_rng(0), GROUPED.edges, []
    truth = np.full(len(sites), 0.5)
    for _ in range(300):  # against itself, only the signal correlates: the product's mean is 0.25
        totals = truth + rng.normal(size=(10, len(sites)))
        folds = FoldScores("noisy", sites, totals, np.ones(10, dtype=int))
        found = jackknife(across_halves(folds, folds, lambda a, b: float(np.mean(a * b))), 10)
        covered.append(found.low < 0.25 < found.high)
    assert 0.92 <= np.mean(covered) < 1
