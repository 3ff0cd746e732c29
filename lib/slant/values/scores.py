"""What every localiser returns, and what anyone's ranking is read into: a value for each site."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import fields
from functools import cached_property
from numbers import Integral
from typing import Any, Generic, TypeVar

import numpy as np
import pandas as pd
import plotly.graph_objects as go
from jaxtyping import Float
from scipy.stats import hypergeom

from slant import figures
from slant.errors import SlantError, brief
from slant.values.edges import Edge
from slant.values.shown import Drawn
from slant.values.sites import Head, Site, as_sites
from slant.values.stats import Estimate, tidy

S = TypeVar("S", bound=Site | Edge)
ERROR = "standard error"
MOST_DRAWN = 15


class Scores(Drawn, Generic[S]):
    """Values by site or edge, with standard errors where they exist. Larger means more involved.

    `values` is a dictionary, Series or table, whose sites may be given by name. Or it is an array,
    and `sites` says what it covers: a kind, such as `Head` for [layer, head], or a list.

    Integrated gradients should sum to the change that they explain. `completeness_error` is the
    share of that change by which they miss it.
    """

    errors: Float[np.ndarray, " site"] | None = None
    completeness_error: float | None = None
    about = ""  # the model and the data

    def __init__(self, values: Any, sites: Any = None, *, name: str | None = None) -> None:
        if isinstance(values, pd.DataFrame):
            values, self.errors = _columns(values, sites)
        if isinstance(values, pd.Series) and isinstance(values.name, str):
            name = name or values.name
        keys, numbers = _entries(values, sites)
        self.name = name or "score"
        self.sites: list[S] = [_site(key, sites) for key in keys]
        self.values = _finite(numbers, self.sites)
        if len(self._places) < len(self.sites):
            repeated, count = Counter(self.sites).most_common(1)[0]
            raise SlantError(f"{repeated} has {count} scores. Give one for each site.")
        if len({isinstance(site, Edge) for site in self.sites}) > 1:
            raise SlantError("These scores are of both edges and sites. Rank each kind apart.")

    def __getitem__(self, site: S | str) -> float:
        return float(self.values[self.places([site])[0]])

    def places(self, sites: Iterable[Any]) -> list[int]:
        """Where each of `sites` is in `values`."""
        try:
            return [self._places[_site(site)] for site in sites]
        except KeyError as error:
            raise SlantError(
                f"{error.args[0]} has no {self.name} here. Score it, or choose another."
            ) from None

    def top(self, count: int) -> list[S]:
        """The `count` highest-scoring sites, best first; ties go to the earlier site."""
        if not isinstance(count, Integral) or not 0 <= count <= len(self.sites):
            raise SlantError(f"Cannot take the top {count}: ask for 0 to {len(self.sites)} sites.")
        return [self.sites[i] for i in self._ranking()[:count]]

    def overlap(self, other: Any, counts: Any) -> pd.DataFrame:
        """For each k in `counts`, how many sites two rankings' top k have `shared`.

        `chance` is the mean for k sites drawn at random from the longer ranking, and `p` is how
        often such a draw shares as many or more.
        """
        both = self, as_scores(other)
        short, long = sorted(both, key=lambda each: len(each.sites))
        long.places(short.sites)  # refuses a site that chance could not draw
        rows = []
        for k in as_counts(counts):
            shared = len(set(short.top(k)) & set(long.top(k)))
            if all(each._tied_at(k) for each in both):
                raise SlantError(
                    f"Both rankings have a tie at place {k}, and ties break the same way in both, "
                    "which would pass for agreement. Compare them at another count."
                )
            luck = hypergeom(len(long.sites), k, k)
            rows.append((k, shared, k * k / len(long.sites), luck.sf(shared - 1)))
        return pd.DataFrame(rows, columns=["k", "shared", "chance", "p"])

    def to_pandas(self) -> pd.DataFrame:
        """One row per site, under its name, best first."""
        table = pd.DataFrame({self.name: self.values}, pd.Index(map(repr, self.sites), name="site"))
        if self.errors is not None:
            table[ERROR] = self.errors
        return table.iloc[self._ranking()]

    def grid(self) -> pd.DataFrame:
        """Heads' or neurons' values, a row for each layer, as `figures.site_map` takes them."""
        kind, *others = {type(site) for site in self.sites}
        if others or kind is Edge or len(fields(kind)) != 2:
            raise SlantError("Only heads alone or neurons alone make a grid. Use to_pandas().")
        places = pd.MultiIndex.from_frame(pd.DataFrame(self.sites))
        return pd.Series(self.values, places).unstack()

    def estimate(self, site: S | str, /) -> Estimate:
        return Estimate.without_interval(self[site], 1, "a single value")

    def caption(self) -> str:
        return "; ".join(filter(None, [self.name, self.about]))

    def draw(self, title: str = "") -> go.Figure:
        """A map if these are heads, or else the sites with the largest values of either sign."""
        labels: dict[str, Any] = {"title": title or "Which sites score most?", "data": self.about}
        if self._is_map:
            return figures.site_map(self.grid(), unit=self.name, mark=6, **labels)
        largest = [self.sites[i] for i in np.argsort(-np.abs(self.values))[:MOST_DRAWN]]
        shown = sorted(
            largest, key=lambda s: s.order if len(largest) == len(self.sites) else -self[s]
        )
        table = tidy({repr(site): self.estimate(site) for site in shown}, "site")
        return figures.intervals(table, "site", axis=self.name, reference=0, **labels)

    @property
    def _is_map(self) -> bool:
        return len(self.sites) > MOST_DRAWN and all(type(site) is Head for site in self.sites)

    @cached_property
    def _places(self) -> dict[Any, int]:
        return {site: place for place, site in enumerate(self.sites)}

    def _ranking(self) -> list[int]:
        return sorted(range(len(self.sites)), key=lambda i: (-self.values[i], self.sites[i].order))

    def _tied_at(self, count: int) -> bool:
        return bool((self.values >= np.sort(self.values)[-count]).sum() > count)

    def _footnote(self) -> str:
        error = self.completeness_error
        return "" if error is None else f"\nCompleteness error: {error:.1%}"

    def __repr__(self) -> str:
        table = self.to_pandas().to_string(max_rows=10, float_format="{:.3g}".format)
        return table + self._footnote()


def as_scores(given: Any) -> Scores:
    return given if isinstance(given, Scores) else Scores(given)


def as_counts(given: Any) -> list[int]:
    """One number of top sites or several, in rising order."""
    counts = np.unique(list(given) if isinstance(given, Iterable) else given)
    if counts.dtype.kind not in "iu" or counts.min() < 1:
        raise SlantError(f"The counts are {brief(given)}. Give whole numbers from 1, as in [1, 4].")
    return counts.tolist()


def _columns(table: pd.DataFrame, kind: Any) -> tuple[pd.Series, np.ndarray | None]:
    """A table's scores by site, and their standard errors."""
    coordinates = [field.name for field in fields(kind)] if _is_kind(kind) else []
    naming = [name for name in ("site", "edge") if name in table] or coordinates
    if naming and set(naming) <= set(table):
        table = table.set_index(naming)
    numeric = table.drop(columns=ERROR, errors="ignore").select_dtypes(["number", "bool"])
    if numeric.shape[1] != 1:
        raise SlantError(
            f"The table has {numeric.shape[1]} columns of numbers, and scores need one. Put the "
            "sites' names in its index or in a column 'site', and keep one column of scores. For "
            "a row of numbers for each layer, give table.to_numpy() and the kind of site."
        )
    return numeric.iloc[:, 0], table[ERROR].to_numpy(float) if ERROR in table else None


def _entries(values: Any, sites: Any) -> tuple[Sequence[Any], Any]:
    """What stands for each site, and what stands for its score."""
    if isinstance(values, Mapping | pd.Series):
        return list(values.keys()), [value for _, value in values.items()]
    if not _is_kind(sites) and not pd.api.types.is_list_like(sites, allow_sets=False):
        raise SlantError(
            "Scores need their sites. Give a dictionary such as {'L10H9': 0.4}, a DataFrame (for a "
            "file, use pandas.read_csv), or an "
            "array and its kind of site, as in Scores(array, slant.Head) for [layer, head]."
        )
    array = values if isinstance(values, np.ndarray) else np.array(_plain(values), dtype=object)
    if not _is_kind(sites):
        return list(sites), array
    if array.ndim != len(axes := [field.name for field in fields(sites)]):
        raise SlantError(
            f"The array has the shape {array.shape}. Give one of [{', '.join(axes)}] for the kind "
            f"{sites.__name__}."
        )
    return list(np.ndindex(array.shape)), array.ravel()


def _is_kind(given: Any) -> bool:
    return isinstance(given, type) and issubclass(given, Site)


def _plain(given: Any) -> Any:
    """A tensor may be on a GPU, or carry a gradient."""
    return given.tolist() if hasattr(given, "tolist") else given


def _site(key: Any, kind: Any = None) -> Any:
    """From itself, its name or, where its `kind` is known, its coordinates."""
    if isinstance(key, Site | Edge):
        return key
    if isinstance(key, str):
        return Edge(key) if "->" in key else as_sites(key)[0]
    coordinates = key if isinstance(key, tuple) else (key,)
    if _is_kind(kind) and len(coordinates) == len(fields(kind)):
        return kind(*coordinates)
    raise SlantError(
        f"{brief(key)} is not a site. Name each, as in 'L10H9' or 'm0->a4.h3<v>', in the keys, the "
        "index or a column 'site'. For (layer, head), add the kind: Scores(values, slant.Head)."
    )


def _finite(numbers: Any, sites: Sequence[Any]) -> Float[np.ndarray, " site"]:
    if not sites or getattr(numbers, "ndim", 1) != 1 or len(numbers) != len(sites):
        raise SlantError(f"There are {len(sites)} sites. Give one at least, and a score for each.")
    if getattr(numbers, "dtype", np.dtype(object)).kind != "f":
        given = pd.Series(map(_plain, numbers), dtype=object)
        numbers = pd.to_numeric(given, errors="coerce").to_numpy(float)
    if len(bad := np.flatnonzero(~np.isfinite(numbers))):
        raise SlantError(
            f"The score of {sites[bad[0]]} is NaN, infinite or not a number ({len(bad):,} are). "
            "Give each site a finite number, or leave it out."
        )
    return numbers.copy()
