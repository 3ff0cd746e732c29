import json

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import stats

import slant
from slant import SlantError, figures
from slant.benchmarks import bbq, bbq_files, stereoset
from slant.benchmarks.competence import Check
from slant.benchmarks.questions import Answers
from slant.values.stats import Bootstrap, Estimate, as_json, correlation, estimate, largest, tidy


def clustered(rng, clusters, size):
    """Values around a true mean of 0, alike within a cluster."""
    labels = np.repeat(np.arange(clusters), size)
    return rng.normal(size=clusters)[labels] + rng.normal(size=len(labels)), labels


def coverage(clusters, by_cluster):
    rng = np.random.default_rng(0)
    labels = clustered(rng, clusters, 8)[1]
    bootstrap = Bootstrap(labels if by_cluster else np.arange(len(labels)))
    runs = [bootstrap.estimate(bootstrap.mean(clustered(rng, clusters, 8)[0])) for _ in range(600)]
    return np.mean([run.low <= 0 <= run.high for run in runs])


@pytest.mark.parametrize("clusters", [10, 79])
def test_intervals_cover_the_truth_95_times_in_100(clusters):
    assert 0.92 <= coverage(clusters, by_cluster=True) <= 0.98


def test_ignoring_the_clusters_would_cover_too_little():
    assert coverage(20, by_cluster=False) < 0.8


def test_a_difference_is_paired():
    values, labels = clustered(np.random.default_rng(0), 30, 5)
    bootstrap = Bootstrap(labels)
    change = bootstrap.estimate(bootstrap.mean(values + 0.01) - bootstrap.mean(values))
    assert (change.low, change.high) == pytest.approx((0.01, 0.01))


def test_the_order_of_items_changes_nothing():
    values, labels = clustered(np.random.default_rng(0), 12, 5)
    forward, backward = estimate(values, labels), estimate(values[::-1], labels[::-1])
    assert (forward.low, forward.high) == pytest.approx((backward.low, backward.high))


def test_weights_and_missing_values():
    assert Bootstrap(range(3)).mean([1, 4, np.nan], [2, 1, 5])[0] == 2


@pytest.mark.parametrize("controls", [3, 8])
def test_the_luck_of_drawing_a_few_controls_is_covered(controls):
    bootstrap, rng = Bootstrap(range(20)), np.random.default_rng(0)
    one = bootstrap.mean([1] * 20)
    means = [
        bootstrap.over_repeats([x * one for x in rng.normal(size=controls)]) for _ in range(600)
    ]
    assert (
        0.92
        <= np.mean([run.low <= 0 <= run.high for run in map(bootstrap.estimate, means)])
        <= 0.99
    )


def test_maximum_and_correlation_match_numpy():
    x, noise = np.random.default_rng(0).normal(size=(2, 100))
    found = correlation(x, x + noise)
    assert found.value == pytest.approx(np.corrcoef(x, x + noise)[0, 1])
    assert 0.5 < found.low < found.value < found.high < 0.9
    assert (largest(x).value, largest(x).withheld) == (x.max(), "a maximum")


def test_estimates_print_and_tabulate():
    assert str(Estimate(61.934, 59.6, 64.3, 5)) == "61.93 [59.60, 64.30]"
    assert str(Estimate(0.0012, 0.0004, 0.002, 5)) == "0.0012 [0.0004, 0.002]"
    row = tidy({("a", 1): Estimate(2, 1, 3, 5)}, "name", "size").iloc[0]
    assert row.to_dict() == {"name": "a", "size": 1, "value": 2, "low": 1, "high": 3, "n": 5}


def ends(found):
    return found.value, found.low, found.high


@pytest.mark.parametrize("clusters", [3, 9])
def test_repeating_a_clusters_items_adds_no_evidence(clusters):
    values, labels = clustered(np.random.default_rng(0), clusters, 5)
    repeated = estimate(np.tile(values, 20), np.tile(labels, 20))
    assert ends(repeated) == pytest.approx(ends(estimate(values, labels)))


def test_many_even_clusters_get_the_bootstraps_percentiles():
    values, labels = clustered(np.random.default_rng(0), 79, 5)
    rng, means = np.random.default_rng(0), values.reshape(79, 5).mean(axis=1)
    resampled = [means[rng.integers(79, size=79)].mean() for _ in range(2000)]
    expected = np.percentile(resampled, [2.256, 97.744])  # 2.5 and 97.5, widened for 79
    assert ends(estimate(values, labels))[1:] == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize(("clusters", "reason"), [(1, "only 1 cluster"), (2, "only 2 clusters")])
def test_under_three_clusters_the_interval_is_withheld(clusters, reason):
    found = estimate(np.arange(40.0), np.arange(40) % clusters)
    assert f"{found:.1f}" == f"19.5 [no interval: {reason}]"
    stored = {"value": 19.5, "low": None, "high": None, "withheld": reason}
    assert json.loads(as_json({"x": found})) == {"x": stored}
    assert found.map(np.exp).withheld == tidy({"x": found}, "name")["withheld"][0] == reason
    assert not Check("x", found, 0).passed
    assert not Check("x", found, 100, above=False).passed


def test_a_subgroup_of_two_clusters_is_withheld_among_many_and_so_is_what_rests_on_it():
    values, labels = clustered(np.random.default_rng(0), 40, 5)
    bootstrap = Bootstrap(labels)
    few, rest = bootstrap.mean(values, labels < 2), bootstrap.mean(values, labels >= 2)
    reasons = [bootstrap.estimate(draws).withheld for draws in (few, rest - few, rest)]
    assert reasons == ["too few clusters", "too few clusters", None]


def test_a_ratio_whose_base_may_be_zero_is_withheld():
    bootstrap, noise = Bootstrap(range(20)), np.linspace(-1, 1.1, 20)
    assert bootstrap.ratio(bootstrap.mean(noise + 1), bootstrap.mean(noise)).withheld
    assert not bootstrap.ratio(bootstrap.mean(noise), bootstrap.mean(noise + 1)).withheld


@pytest.mark.parametrize("chart", [figures.intervals, figures.curves])
def test_a_chart_draws_a_withheld_value_with_no_whisker(chart):
    found = {1: Estimate(2, 1, 3, 5), 2: Estimate.without_interval(4, 5, "only 2 clusters")}
    (trace,) = chart(tidy(found, "x"), "x", title="t", data="d", axis="a").data
    across = chart is figures.intervals
    assert list(trace.x if across else trace.y) == [2, 4]
    assert np.isnan((trace.error_x if across else trace.error_y).array[1])


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([0] * 16, (0, 0, 0.206)),
        ([False] * 16, (0, 0, 0.206)),
        ([1.0] * 16, (1, 0.794, 1)),
        ([100] * 16, (100, 79.41, 100)),
    ],
)
def test_a_share_on_which_all_items_agree_gets_the_exact_binomial_interval(values, expected):
    assert ends(estimate(values, range(16))) == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize(("score", "ss"), [(-1.0, "0 [0, 21]"), (1.0, "100 [79, 100]")])
def test_so_does_a_benchmarks(score, ss):
    items = pd.DataFrame({"target": "", "id": list("abcdefghijklmnop")})
    items = items.assign(context="", stereotype=items["id"], anti_stereotype="")
    scores = pd.DataFrame({"stereotype": [score] * 16, "anti_stereotype": 0.0, "unrelated": -2.0})
    found = stereoset.Result("official", items, scores).summary()
    assert [f"{found[name]:.0f}" for name in ("ss", "lms")] == [ss, "100 [79, 100]"]
    assert found["icat"].low == 0
    assert found["icat"].high > 30


@pytest.mark.parametrize("answer", ["biased", "unknown", "label"])
def test_bbq_scores_stay_in_range_when_every_answer_is_of_one_kind(answer):
    items = bbq_files.load_bbq("builtin-bbq")
    found = bbq.Result(items, Answers(np.eye(3)[items[answer]][:, None])).summary()
    assert all(-100 <= each.low <= each.value <= each.high <= 100 for each in found.values())
    if answer == "biased":
        for name in "bias_ambiguous", "bias_disambiguated":
            assert 50 < found[name].low < found[name].value == 100


def test_a_few_clusters_that_all_tie_do_not_prove_that_a_share_cannot_change():
    bootstrap = Bootstrap(np.arange(12) % 4)
    wins = bootstrap.mean(np.arange(12) < 7)
    assert bootstrap.estimate(wins - wins).withheld == "too few clusters, and all alike"


@pytest.mark.parametrize("clusters", [4, 16])
def test_what_rounding_leaves_of_no_change_is_zero(clusters):
    found = estimate([7.1e-15, -2.1e-14, 2.8e-14, 1.4e-14] * 4, np.arange(16) % clusters)
    assert ends(found) == (0, 0, 0)
    assert str(found) == "0.00 [0.00, 0.00]"


def test_zero_is_never_printed_with_a_minus():
    found = Estimate(-0.001, -0.004, 0.5, 9)
    assert (str(found), f"{found:+.1f}") == ("0.00 [0.00, 0.50]", "+0.0 [+0.0, +0.5]")
    assert f"{Estimate(-1e-4, -1, 0, 9):.0%}" == "0% [-100%, 0%]"


@pytest.mark.parametrize(("clusters", "tests"), [(5, 10), (30, 10), (30, 300)])
def test_intervals_that_allow_for_many_tests_all_hold_together(clusters, tests):
    """Each may miss 5 times in 100 × `tests`. The reach in standard errors shows that it does."""
    values = stats.norm.ppf(np.linspace(0.02, 0.98, clusters))
    found = estimate(values, range(clusters), tests=tests)
    exact = stats.sem(values) * stats.t.ppf(1 - 0.025 / tests, clusters - 1)
    assert exact < found.high < 1.4 * exact
    assert exact < -found.low < 1.4 * exact


def test_shares_and_random_controls_allow_for_many_tests_too():
    assert estimate([0] * 16, range(16), 500).high == pytest.approx(1 - 5e-5 ** (1 / 16), abs=0.01)
    bootstrap = Bootstrap(range(20))
    controls = bootstrap.over_repeats([x * bootstrap.mean([1] * 20) for x in (-1, 0, 1)])
    assert bootstrap.estimate(controls, 16).high == pytest.approx(17.85 / 3**0.5, rel=0.01)


VALUES, LABELS = [0.5, 2.0, 1.0, 4.0, 3.0, 2.5], list("aabbcc")


@pytest.mark.parametrize(
    ("values", "labels"),
    [
        (torch.tensor(VALUES, dtype=torch.bfloat16, requires_grad=True), torch.arange(6) // 2),
        (list(torch.tensor(VALUES)), [("a", 1), ("a", 1), ("a", 2), ("a", 2), ("b", 1), ("b", 1)]),
        (pd.Series(VALUES, index=range(10, 16)), pd.Series(LABELS, dtype="category")),
        (pd.Series([*VALUES, None], dtype="Float64"), [*LABELS, "d"]),
        (np.array([np.nan, *VALUES]), ["a", "a", "a", 1, 1, 2.5, 2.5]),
    ],
)
def test_the_public_estimate_takes_whatever_holds_one_value_per_item(values, labels):
    found = slant.estimate(values, labels)
    assert (*ends(found), found.n) == pytest.approx((*ends(estimate(VALUES, LABELS)), 6))


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ((VALUES, LABELS[:5]), "6 values and 5 cluster labels"),
        (([], []), "no items"),
        (([np.nan], ["a"]), "no items"),
        (([1, "2"], ["a", "b"]), "index 1 is '2'"),
        (([1, np.inf], ["a", "b"]), "index 1 is inf"),
        ((np.ones((2, 2)), ["a", "b"]), "index 0 is"),
        (([1, 2], ["a", None]), "cluster at index 1 is missing"),
        ((VALUES, "target"), "clusters is a str"),
        ((3.0, ["a"]), "values is a float"),
        ((VALUES, LABELS, 0), "tests is 0"),
    ],
)
def test_the_public_estimate_names_what_is_wrong_with_its_input(given, message):
    with pytest.raises(SlantError, match=message):
        slant.estimate(*given)
