import numpy as np
import pytest

from slant.stats import Bootstrap, Estimate, correlation, estimate, tidy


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
    assert Bootstrap(range(100)).max(x)[0] == x.max()


def test_estimates_print_and_tabulate():
    assert str(Estimate(61.934, 59.6, 64.3, 5)) == "61.93 [59.60, 64.30]"
    assert str(Estimate(0.0012, 0.0004, 0.002, 5)) == "0.0012 [0.0004, 0.002]"
    row = tidy({("a", 1): Estimate(2, 1, 3, 5)}, "name", "size").iloc[0]
    assert row.to_dict() == {"name": "a", "size": 1, "value": 2, "low": 1, "high": 3, "n": 5}
