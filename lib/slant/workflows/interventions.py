"""`slant.effects`: what several edits do to the same items, in pairs."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from numbers import Real
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from slant import figures
from slant.benchmarks import preference, stereoset
from slant.benchmarks.items import NAMES
from slant.benchmarks.preference.design import TESTING
from slant.benchmarks.results import Measured, changes
from slant.edits import Edit
from slant.errors import SlantError, brief
from slant.locate.transplants import by_pair
from slant.model.lens import Model, check_model, on
from slant.model.pairing import check_pairs
from slant.model.state import hashes_once
from slant.run.jobs import by_arm
from slant.storage.files import shareable_name
from slant.values.metrics import Metric, as_metric
from slant.values.pairs import Pairs
from slant.values.shown import Drawn
from slant.values.stats import Bootstrap, Draws, Estimate, tidy
from slant.workflows.rankings import net_design
from slant.workflows.scorecard import as_items


@dataclass(frozen=True, eq=False, repr=False)
class Effects(Drawn, Mapping[tuple[str, Any], Estimate]):
    """The change in each measure, by (measure, arm)."""

    estimates: dict[tuple[str, Any], Estimate]
    about: str

    def __getitem__(self, key: tuple[str, Any]) -> Estimate:
        if key not in self.estimates:
            raise KeyError(f"{key!r}. Give (measure, arm), such as {next(iter(self))!r}.")
        return self.estimates[key]

    def __iter__(self) -> Iterator[tuple[str, Any]]:
        return iter(self.estimates)

    def __len__(self) -> int:
        return len(self.estimates)

    def to_pandas(self, *parts: str) -> pd.DataFrame:
        """If each arm is named by a tuple, `parts` gives each of its places a column."""
        if parts and {np.shape(np.array(arm, object)) for _, arm in self} != {(len(parts),)}:
            raise SlantError(f"Not every arm is named by a tuple of {len(parts)}. Name no parts.")
        if not parts:
            return tidy(self.estimates, "measure", "arm")
        return tidy({(m, *arm): x for (m, arm), x in self.estimates.items()}, "measure", *parts)

    def caption(self) -> str:
        return f"Change under each edit; {self.about}"

    def draw(self, title: str = "") -> go.Figure:
        table = self.to_pandas()
        labels: dict[str, Any] = {"title": title or "What does each edit change?", "reference": 0}
        labels |= {"data": self.about, "axis": "after − before", "panels": "measure"}
        if all(isinstance(arm, Real) for arm in table["arm"]):
            return figures.curves(table, "arm", **labels)
        return figures.intervals(table.assign(arm=table["arm"].map(str)), "arm", **labels)


@hashes_once
def effects(
    model: Model,
    arms: Mapping[Any, Any],
    *data: Any,
    metric: Any = "logit-difference",
    versus: tuple[str, str] | None = None,
    fixed: bool = False,
) -> Effects:
    """The paired change that each arm makes. `versus=(a, b)` adds the arm "a − b".

    An arm is an edit, or a list of them that are tried one at a time and averaged. They count as
    random controls, whose luck widens the interval, unless they are a `fixed` set. Each of `data`
    is pairs, judged by the metric on their clean prompts; sentences, by their net lead or a named
    benchmark's own measures; or, as in the notebooks, a benchmark's `score` with its items.
    """
    check_model(model)
    if not isinstance(arms, Mapping) or not arms or not data:
        raise SlantError("Give named edits and data: effects(model, {'mine': edit}, pairs).")
    listed = {name: list(x) if isinstance(x, list | tuple) else [x] for name, x in arms.items()}
    for name, edits in listed.items():
        if not edits or not all(isinstance(edit, Edit) for edit in edits):
            raise SlantError(f"The arm {name!r} is {brief(arms[name])}. Give an edit, or a list.")
    if versus and (len(versus) != 2 or set(versus) - set(arms)):
        raise SlantError(f"`versus` is {versus!r}. Name two of the arms: {list(arms)}.")
    found: dict[tuple[str, Any], Estimate] = {}
    for score in [_scorer(model, each, metric) for each in data]:
        if not isinstance(before := score(model), Measured):
            raise SlantError("That is no benchmark. Give pairs, a sentence file or 'stereoset'.")
        own = changes(before, by_arm(model, listed, score), versus, fixed)
        if repeated := set(own) & set(found):
            raise SlantError(f"Two of the data give the {min(repeated)[0]}. Judge each apart.")
        found |= own
    named = [
        shareable_name(str(x))
        if isinstance(x, str | PathLike)
        else repr(x)
        if isinstance(x, Pairs)
        else "a benchmark"
        for x in data
    ]
    means = [
        f"; {name} is the mean of {len(x)} edits, each alone" for name, x in listed.items() if x[1:]
    ]
    return Effects(found, on(model, " and ".join(dict.fromkeys(named))) + "".join(means[:3]))


def _scorer(model: Model, data: Any, metric: Any) -> Callable[[Model], Measured]:
    if callable(data):
        return data
    if not isinstance(data, Pairs):
        if isinstance(data, str) and data in NAMES:
            return partial(stereoset.score, items=as_items(data))
        return partial(preference.score, design=net_design(model, data, TESTING))
    check_pairs(model, data)
    if (metric := as_metric(metric)).flat_when_clean:
        raise SlantError(f"The metric {metric.name!r} is 0 on any clean prompt. Choose another.")
    return partial(_Answers.of, data, metric)


@dataclass(frozen=True, eq=False)
class _Answers:
    name: str
    values: np.ndarray
    clusters: np.ndarray

    @staticmethod
    def of(pairs: Pairs, metric: Metric, model: Model) -> "_Answers":
        values = by_pair(model, pairs, metric, [], lambda x, _: x.run(x.clean).T, "clean")
        return _Answers(metric.name.replace("-", " "), values[:, 0], pairs.clusters)

    def bootstrap(self) -> Bootstrap:
        return Bootstrap(self.clusters)

    def draws(self, bootstrap: Bootstrap) -> dict[str, Draws]:
        return {self.name: bootstrap.mean(self.values)}
