import numpy as np
import pytest

import notebook_code
import slant
from slant import Edge, Head
from slant.benchmarks import gender
from slant.circuits.anatomy import ATTENTION, DEPTH, anatomy, anatomy_estimates
from slant.circuits.circuit import Circuit
from slant.circuits.graph import Graph
from slant.study import Study
from slant.values.folds import FoldScores
from slant.values.stats import Estimate
from slant.workflows.repairing.tuning import Tuning

replication = notebook_code.functions("06")


def test_a_circuits_anatomy_worked_by_hand():
    scores = {"input->m0": 9, "m0->a2.h1<v>": -1, "a2.h1->logits": 2, "a2.h1->m2": 1}
    found = anatomy(Circuit(Graph(3, 4, 2), {Edge(e): float(s) for e, s in scores.items()}))
    assert found[ATTENTION] == found["attention, last third"] == 75
    assert found["MLPs, first third"] == 25
    assert found[DEPTH] == pytest.approx(25 * 1.5 / 6 + 75 * 4.5 / 6)


def test_the_planted_circuit_is_half_an_early_head_and_half_a_late_mlp(gendered):
    study, task = Study(), "pronoun ← stereo"
    study.model = gendered
    pairs = study.pairs(task, "train")
    scores = slant.edge_scores(gendered, pairs)
    circuit = slant.find_circuit(gendered, pairs, scores)
    found = anatomy_estimates(circuit.graph, scores, len(circuit))
    assert found[ATTENTION].value == pytest.approx(anatomy(circuit)[ATTENTION])
    assert 30 < found["attention, middle third"].value == found[ATTENTION].value < 70


def near(value, reach=2):
    return Estimate(value, value - reach, value + reach, 10)


@pytest.mark.parametrize(
    ("other", "outcome"),
    [
        (near(55), "agree"),
        (near(41), "inconclusive"),
        (near(50, 20), "inconclusive"),
        (near(36), "differ"),
    ],
)
def test_agreement_has_to_be_shown_as_a_difference_does(other, outcome):
    assert replication.alike(near(50), other) == replication.alike(other, near(50)) == outcome


@pytest.mark.parametrize(
    ("values", "outcome", "headline"),
    [
        ((9, 30), "agree", "pathways agree"),
        ((9, 3), "inconclusive", "Inconclusive"),
        ((9, -5), "differ", "do not"),
    ],
)
def test_one_test_that_fails_decides_the_verdict(values, outcome, headline):
    assert replication.same_side([near(value) for value in values], 2) == outcome
    assert headline in replication.in_words({"a": "agree", "b": outcome}).splitlines()[0]


@pytest.mark.parametrize(
    ("profile", "given", "llama"),
    [
        ("quick", "", "HuggingFaceTB/SmolLM2-135M"),
        ("quick", "openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M"),
        ("quick", "meta-llama/Llama-3.2-1B", "meta-llama/Llama-3.2-1B"),
        ("paper", "", "meta-llama/Llama-3.2-1B"),
    ],
)
def test_the_model_parameter_replaces_the_llama_and_not_gpt2(profile, given, llama):
    first, second = replication.studies(Study(profile, given))
    assert (first.model_name, second.model_name) == (llama, "openai-community/gpt2")
    assert first.profile.layers == second.profile.layers == (3 if profile == "quick" else 12)


def test_a_difference_allows_for_the_other_three_tests():
    assert replication.alike(near(50), near(37)) == "inconclusive"  # 13 ± 2.8 alone
    assert replication.same_side([near(9), near(-0.5)], 2) == "inconclusive"


def test_a_withheld_interval_shows_neither_agreement_nor_a_difference():
    for value in 50, 90:
        unsure = Estimate.without_interval(value, 10, "only 2 clusters")
        assert replication.difference(near(50), unsure).withheld == "only 2 clusters"
        assert replication.alike(near(50), unsure) == "inconclusive"
        assert replication.same_side([near(50), unsure], 2) == "inconclusive"


def test_a_thirds_interval_comes_from_each_orders_own_sum():
    """The first layer's heads only trade credit, and the second's rise and fall together."""
    a, b = np.random.default_rng(0).normal(size=(2, 100))
    gains = np.column_stack([1 + a, 1 - a, b, b, a, b])
    heads = [Head(layer, head) for layer in range(3) for head in range(2)]
    found = FoldScores("value", heads, gains, np.ones(100, dtype=int))
    first, middle = found.estimate(*heads[:2]), found.estimate(*heads[2:4])
    assert (first.low, first.high) == pytest.approx((2, 2))
    assert middle.high - middle.low == pytest.approx(2 * 1.98 * 2 * b.std() / 10, rel=0.1)


def test_notebook_09_places_an_edit_where_the_circuit_points(biased, brief):
    """Only the `full` profile runs these cells."""
    study, arms = Study(model=str(biased)), ("chosen", "random")
    names = {"model": study.model, "study": study, "SEED": 0, "ARMS": arms}
    names["tuning"] = Tuning(study.model, slant.load_axis("gender"))
    cells = notebook_code.functions("09", **names, sets=gender.prompt_sets("gknow", 20))
    assert cells.places(2)["chosen"] == [(1,)]
    moved = cells.placement({"chosen": [(1,)], "random": [(0,)]})
    assert moved["stereotype gap", "chosen"].high < 0
