import pandas as pd
import pytest

import simulated

DESIGNS = [(clusters, dominant) for clusters in simulated.CLUSTERS for dominant in (False, True)]


def plain_mean(design):
    yield "mean", 0, design.estimate(design.mean(design.normal()))


@pytest.mark.parametrize(("clusters", "dominant"), DESIGNS)
def test_a_mean_is_covered_with_few_and_unequal_clusters(clusters, dominant):
    found = simulated.simulate(plain_mean, clusters, dominant, 300).loc["mean"]
    assert found["missed"] <= 0.08
    assert not found["withheld"]
    assert found["width"] < (6 if dominant else {3: 6, 5: 4.5, 9: 2, 30: 1.3}[clusters])


@pytest.mark.parametrize("family", simulated.FAMILIES)
def test_every_kind_of_interval_covers_or_is_withheld(family):
    """Runs are pooled, by kind and then by design, since one cell takes hundreds."""
    found = pd.concat(
        {design: simulated.simulate(family, *design, 30) for design in DESIGNS},
        names=["clusters", "dominant", "kind"],
    )
    for by in "kind", "clusters", "dominant":
        assert found["missed"].groupby(by).mean().max() <= 0.08
    assert not found.loc[30, False, :]["withheld"].any()
    assert found.loc[30, False, :]["width"].max() < 3.5
