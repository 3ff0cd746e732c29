"""What every localiser returns: a value for each site."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from slant.errors import SlantError
from slant.values.edges import Edge
from slant.values.sites import Site
from slant.values.stats import Bootstrap, Estimate

S = TypeVar("S", bound=Site | Edge)


class Samples(NamedTuple):
    """What scores are the mean of: each fold's or order's totals, and the examples in it."""

    totals: Float[np.ndarray, "sample site"]
    counts: Int[np.ndarray, " sample"]


@dataclass(frozen=True, eq=False, repr=False)
class Scores(Generic[S]):
    """Values by site, with standard errors where they exist. Larger means more involved.

    Integrated gradients should sum to the change that they explain. `completeness_error` is the
    share of that change by which they miss it.
    """

    name: str
    sites: Sequence[S]
    values: Float[np.ndarray, " site"]
    errors: Float[np.ndarray, " site"] | None = None
    completeness_error: float | None = None
    samples: Samples | None = None

    def __getitem__(self, site: S | str) -> float:
        return float(self.values[self._place(site)])

    def estimate(self, *sites: S) -> Estimate:
        """A site's value and 95% interval, or those of several sites' sum."""
        if self.samples is None:
            raise SlantError(f"{self.name} is not a mean of samples, so it has no interval.")
        totals, counts = self.samples
        used = np.flatnonzero(counts)
        sums = totals[:, list(map(self._place, sites))].sum(axis=1)
        bootstrap = Bootstrap(used)
        return bootstrap.estimate(bootstrap.mean(sums[used] / counts[used], counts[used]))

    def top(self, count: int) -> list[S]:
        """The `count` highest-scoring sites, best first; ties go to the earlier site."""
        if not 0 <= count <= len(self.sites):
            raise SlantError(f"Cannot take the top {count}: ask for 0 to {len(self.sites)} sites.")
        return [self.sites[i] for i in self._ranking()[:count]]

    def to_pandas(self) -> pd.DataFrame:
        """One row per site, best first."""
        table = pd.DataFrame({self.name: self.values}, index=pd.Index(self.sites, name="site"))
        if self.errors is not None:
            table["standard error"] = self.errors
        return table.iloc[self._ranking()]

    def _place(self, site: S | str) -> int:
        listed: Sequence[Any] = list(map(repr, self.sites)) if isinstance(site, str) else self.sites
        if site not in listed:
            raise SlantError(f"{site} has no {self.name} here. Choose one of these scores' sites.")
        return listed.index(site)

    def _ranking(self) -> list[int]:
        values = np.nan_to_num(self.values, nan=-np.inf)
        return sorted(range(len(values)), key=lambda i: (-values[i], self.sites[i].order))

    def _footnote(self) -> str:
        error = self.completeness_error
        return "" if error is None else f"\nCompleteness error: {error:.1%}"

    def __repr__(self) -> str:
        table = self.to_pandas().to_string(max_rows=10, float_format="{:.3g}".format)
        return table + self._footnote()

    def _repr_html_(self) -> str:
        return (
            self.to_pandas().to_html(max_rows=10, float_format="{:.3g}".format) + self._footnote()
        )
