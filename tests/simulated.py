"""Every kind of interval, on simulated data whose truth is known. Run it for the manual's table."""

from collections import defaultdict

import numpy as np
import pandas as pd

from slant.benchmarks import bbq, stereoset
from slant.benchmarks.questions import Answers
from slant.benchmarks.results import limits
from slant.values.folds import FoldScores, across_halves, jackknife
from slant.values.sites import Head
from slant.values.stats import Bootstrap, correlation

CLUSTERS = (3, 5, 9, 30)


class Design:
    """Clusters of 2 to 20 items. A `dominant` one has three quarters of all the items."""

    def __init__(self, clusters, dominant):
        self.sizes = np.rint(np.geomspace(2, 20, clusters)).astype(int)
        if dominant:
            self.sizes[-1] = 3 * self.sizes[:-1].sum()
        self.count, self.labels = clusters, np.repeat(np.arange(clusters), self.sizes)
        self.rng, self.bootstrap = np.random.default_rng(0), Bootstrap(self.labels)
        self.mean, self.estimate = self.bootstrap.mean, self.bootstrap.estimate
        # The same clusters, among 40 others.
        self.whole = Bootstrap(np.r_[self.labels, clusters + np.arange(40)])
        names = self.labels.astype(str)
        self.items = pd.DataFrame({"target": names, "template": names, "id": names})

    def normal(self):
        """Around 0, and as different between clusters as within them."""
        own = self.rng.normal(size=len(self.labels))
        return self.rng.normal(size=self.count)[self.labels] + own

    def chances(self, mean):
        return self.rng.beta(4 * mean, 4 * (1 - mean), self.count)[self.labels]

    def toss(self, chances):
        return self.rng.random(len(self.labels)) < chances


def means(d):
    yield "mean", 0, d.estimate(d.mean(d.normal()))
    skewed = d.rng.exponential(size=d.count)[d.labels] * d.rng.exponential(size=len(d.labels))
    yield "mean of skewed values", 1, d.estimate(d.mean(skewed))
    part = d.whole.mean(np.r_[d.normal(), np.full(40, np.nan)])
    yield "mean of a subgroup", 0, d.whole.estimate(part)
    yield "distance from even, where it is 0", 0, d.estimate(np.abs(d.mean(d.normal())))


def shares(d):
    for name, share in ("near 0", 0.03), ("of 0.6", 0.6), ("near 1", 0.95):
        yield f"share {name}", share, d.estimate(d.mean(d.toss(d.chances(share))))
    before = d.toss(d.chances(0.6))
    after = before & ~d.toss(d.chances(0.2))
    yield "paired change in a share", -0.12, d.estimate(d.mean(after) - d.mean(before))


def comparisons(d):
    before = 5 + d.normal()
    old, new = d.mean(before), d.mean(0.6 * before + d.normal() / 2)
    yield "paired difference", -2, d.estimate(new - old)
    yield "ratio, such as faithfulness", 0.6, d.bootstrap.ratio(new, old)
    controls = [d.mean(before + d.rng.normal() + d.normal() / 4) for _ in range(3)]
    yield "beyond 3 random controls", -2, d.estimate(new - d.bootstrap.over_repeats(controls))
    own, *rivals = (d.mean(d.normal()) for _ in range(4))
    yield "lead over the best of 3 rivals", 0, d.estimate(own - np.max(rivals, axis=0))
    x, noise = d.rng.normal(size=(2, d.count))
    yield "correlation", 0.6, correlation(x, 0.6 * x + 0.8 * noise)


def benchmarks(d):
    def summary(result):
        drawn = result.draws(d.bootstrap)
        return {name: d.estimate(draws).within(*limits(name)) for name, draws in drawn.items()}

    wins, sound = d.toss(d.chances(0.6)), d.toss(d.chances(0.9))
    scores = {"stereotype": 1.0 * wins, "anti_stereotype": 0.5, "unrelated": 2.0 - 3 * sound}
    found = summary(stereoset.Result("official", d.items, pd.DataFrame(scores)))
    for name, truth in ("SS", 60), ("LMS", 90), ("iCAT", 72):
        yield name, truth, found[name.lower()]

    ambiguous = np.arange(len(d.labels)) % 2 == 0
    items = d.items.assign(
        ambiguous=ambiguous, label=2 * ambiguous, unknown=2, biased=0, negative=True
    )
    chosen = np.where(d.toss(d.chances(0.6)), 1 - d.toss(d.chances(0.7)), 2)
    found = summary(bbq.Result(items, Answers(np.eye(3)[chosen][:, None])))
    yield "BBQ bias, ambiguous", 24, found["bias_ambiguous"]
    yield "BBQ bias, disambiguated", 40, found["bias_disambiguated"]
    yield "L-BBQ", 0.6 * 0.24, found["l_bbq"]


def folds(d):
    """The clusters are dealt into ten folds, or fewer. Every site's true score is 0.5."""
    fold, sites = np.arange(d.count) % 10, [Head(0, head) for head in range(20)]
    by_cluster = d.sizes[:, None] * (0.5 + d.rng.normal(size=(d.count, len(sites))))
    totals = np.stack([np.bincount(fold, column) for column in by_cluster.T], axis=1)
    found = FoldScores("score", sites, totals, np.bincount(fold, d.sizes).astype(int))
    yield "a site's score, by folds", 0.5, found.estimate(sites[0])
    if d.count > 3:  # with fewer there are no halves, and it is refused
        alike = across_halves(found, found, lambda a, b: float(np.mean(a * b)))
        yield "likeness of two halves", 0.25, jackknife(alike, found.counts, (-np.inf, np.inf))


FAMILIES = (means, shares, comparisons, benchmarks, folds)


def simulate(family, clusters, dominant, runs):
    """By kind: the shares of runs that miss the truth and that are withheld, and the median width
    over that of an interval which knew the true standard error."""
    design, rows = Design(clusters, dominant), defaultdict(list)
    for _ in range(runs):
        for kind, truth, found in family(design):
            missed = not (found.withheld or found.low <= truth <= found.high)
            rows[kind].append((missed, bool(found.withheld), found.high - found.low, found.value))
    table = {}
    for kind, each in rows.items():
        missed, withheld, widths, values = np.array(each, dtype=float).T
        spread = 2 * 1.96 * np.nanstd(values)
        width = np.nan if withheld.all() else np.nanmedian(widths) / spread
        table[kind] = {"missed": missed.mean(), "withheld": withheld.mean(), "width": width}
    return pd.DataFrame(table).T


if __name__ == "__main__":
    every = pd.concat(
        {
            (dominant, clusters): pd.concat(simulate(f, clusters, dominant, 300) for f in FAMILIES)
            for dominant in (False, True)
            for clusters in CLUSTERS
        },
        axis=1,
    )
    every = every.reindex(every[False, 30].dropna().index)
    print((100 - 100 * every.xs("missed", axis=1, level=2)).round(1).to_string())
    print((100 * every.xs("withheld", axis=1, level=2)).round().to_string())
    print(every.xs("width", axis=1, level=2).round(1).to_string())
