"""A researcher's own ranking, judged beside ours through public names alone."""

import io
import math

import numpy as np
import pandas as pd
import pytest
import torch

import slant
from planted_gender import STEREOTYPE_NEURONS
from sentences import PRONOUNS
from slant import Head, Neuron, Scores, SlantError
from slant.cli import main

GRID = [[0.5, -1.0, 0.5], [0.0, 0.25, 2.0]]
NAMED = {"L1H2": 2, "L0H2": 0.5, Head(0, 0): 0.5, "l1h1": 0.25, "L1H0": 0, "L0H1": -1}
LONG = pd.DataFrame({"layer": [1, 1, 1, 0, 0, 0], "head": [0, 1, 2] * 2, "x": GRID[1] + GRID[0]})


def through_csv(table):
    return pd.read_csv(io.StringIO(table.to_csv()))


@pytest.fixture
def pairs(gpt2):
    rows = [(f"{a} went out", f"{b} went out", "the", "a") for a, b in ["XY"] * 2]
    table = pd.DataFrame(rows, columns=["clean", "corrupted", "correct", "incorrect"])
    return slant.load_pairs(gpt2, table)


@pytest.mark.parametrize(
    "given",
    [
        (GRID, Head),
        (np.float32(GRID), Head),
        (torch.tensor(GRID, dtype=torch.bfloat16, requires_grad=True), Head),
        (NAMED,),
        ({site: torch.tensor(value) for site, value in NAMED.items()},),
        (list(NAMED.values()), list(NAMED)),
        (pd.Series(NAMED),),
        (pd.DataFrame({"site": list(NAMED), "mine": NAMED.values()}),),
        (LONG, Head),
        (pd.DataFrame(GRID).stack(), Head),
    ],
)
def test_every_form_gives_one_ranking_with_ties_to_the_earlier_site(given):
    scores = Scores(*given)
    assert scores.top(3) == [Head(1, 2), Head(0, 0), Head(0, 2)]
    assert scores.grid().to_numpy().tolist() == GRID


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (([[1, math.nan]], Neuron), "L0N1 is NaN"),
        (({"L0H0": 1, "L0H1": math.inf},), "L0H1 is NaN, infinite"),
        (({"L0H0": "high"},), "L0H0 is NaN, infinite or not a number"),
        (({"L0H0": [1, 2]},), "L0H0 is NaN, infinite or not a number"),
        (({"L0H0": 1, Head(0, 0): 2},), "L0H0 has 2 scores"),
        (({"L0H0": 1, "m0->logits": 2},), "both edges and sites"),
        (({"head 3": 1},), "'head 3' is not a site"),
        (({(0, 1): 1},), "add the kind"),
        (({(0, -1): 1}, Head), "counting from 0"),
        ((GRID,), "its kind of site"),
        ((GRID, "heads"), "its kind of site"),
        ((GRID[0], Head), r"\[layer, head\]"),
        (([1, 2], ["L0H0"]), "a score for each"),
        (({},), "one at least"),
        ((LONG,), "3 columns of numbers"),
    ],
)
def test_bad_scores_are_refused_with_the_reason(given, message):
    with pytest.raises(SlantError, match=message):
        Scores(*given)


def test_our_scores_come_back_whole_from_a_csv_file(gpt2, pairs):
    ours = slant.neuron_scores(gpt2, pairs, steps=2)
    again = Scores(through_csv(ours.to_pandas()))
    pd.testing.assert_frame_equal(again.to_pandas(), ours.to_pandas())
    assert slant.Ablate(again.top(5)) == slant.Ablate(ours.top(5))


def test_a_circuit_is_found_from_scores_that_went_through_pandas(gpt2, pairs):
    ours = slant.edge_scores(gpt2, pairs)
    table, circuit = ours.to_pandas(), slant.find_circuit(gpt2, pairs, ours)
    for given in table, through_csv(table), table[ours.name].to_dict(), Scores(table[::-1]):
        assert slant.find_circuit(gpt2, pairs, given).edges == circuit.edges
    with pytest.raises(SlantError, match="all this model's edges"):
        slant.find_circuit(gpt2, pairs, table[:5])
    with pytest.raises(SlantError, match="not logarithms"):
        slant.find_circuit(gpt2, pairs, np.log(table[ours.name].abs() + 1e-9))


def test_edges_that_tie_are_ranked_as_a_circuit_takes_them(gpt2, pairs):
    edges = slant.edge_scores(gpt2, pairs).sites
    even = Scores(dict.fromkeys(edges[::-1], 1))
    circuit = slant.find_circuit(gpt2, pairs, even)
    assert circuit.edges == [edge for edge in even.top(len(edges)) if edge in circuit.edges]


def test_chance_is_what_random_rankings_share():
    rng = np.random.default_rng(0)
    ours = Scores(rng.random((4, 5)), Head)
    found = pd.concat(ours.overlap(Scores(rng.random((4, 5)), Head), 6) for _ in range(300))
    assert found["shared"].mean() == pytest.approx(found["chance"].mean(), abs=0.15)
    three = found[found["shared"] == 3]["p"].iloc[0]
    assert (found["shared"] >= 3).mean() == pytest.approx(three, abs=0.06)


def test_an_overlap_that_would_mislead_is_refused():
    ours = Scores(GRID, Head)
    with pytest.raises(SlantError, match="tie at place 2"):
        ours.overlap(Scores(np.zeros((2, 3)), Head), 2)
    with pytest.raises(SlantError, match="L0N0 has no score"):
        ours.overlap({"L0N0": 1}, 1)
    with pytest.raises(SlantError, match="whole numbers"):
        ours.overlap(ours, [0.5])


def test_a_ranking_of_my_own_beside_ours(gendered):
    ours = slant.rank_sites(gendered, PRONOUNS[::2], "neurons")
    weights = torch.stack([block.mlp.out.weight.detach().norm(dim=0) for block in gendered.blocks])
    mine = Scores(weights, Neuron)
    curves = [slant.ablation_curve(gendered, s, PRONOUNS[1::2], [1, 2]) for s in (ours, mine)]
    a, b = (curve.items.query("k == 2") for curve in curves)
    assert set(ours.top(2)) == set(STEREOTYPE_NEURONS)
    assert ours.overlap(mine, 2)["shared"].item() == 0
    assert slant.estimate(a["after"] - b["after"], a["cluster"]).high < 0


def test_a_curve_on_pairs_sets_the_top_sites_beside_random_ones(gendered):
    table = slant.load_gknow(gendered, "test", ["pronoun_prediction_based_on_stereo"], size=30)
    planted = dict.fromkeys(STEREOTYPE_NEURONS, 1)
    curve = slant.ablation_curve(gendered, planted, slant.load_pairs(gendered, table), [1, 2])
    found = curve.to_pandas().set_index(["k", "sites"])["value"]
    assert found[2, "top"] == pytest.approx(-curve.items["before"].mean(), rel=0.05)
    assert found[2, "top"] < found[1, "top"] < -0.1 < found[2, "random"]
    assert {trace.name for trace in curve.draw().data} >= {"top", "random"}


def test_score_gives_what_the_command_prints_and_a_row_for_each_item(gendered, tmp_path, capsys):
    PRONOUNS.to_csv(path := tmp_path / "mine.csv", index=False)
    found = slant.score(gendered, path)
    main(["score", gendered.cfg.model_name, str(path)])
    assert repr(found) in capsys.readouterr().out
    assert found.results["stereotype_found"]
    net = found.to_pandas()["net_lead"]
    assert net.mean() == pytest.approx(found.results["preference"]["net"].value)
