"""Several models on the same items, one at a time in memory, with paired differences."""

import gc
import os
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import pandas as pd
import plotly.graph_objects as go

from slant import figures
from slant.benchmarks.results import Measured, changes, label, summarise
from slant.errors import SlantError
from slant.figures.charts import REFERENCE
from slant.model.checkpoints import read_config
from slant.model.lens import Model, check_model, name_of
from slant.model.loading import load_privately
from slant.values.shown import Drawn
from slant.values.stats import Estimate, tidy

FORMAT = 1
TITLE = "How do the models differ, on the same items?"
EVEN = {"SS": 50, "raw wins": 50, "raw lead": 0, "net lead": 0, "stereotype gap": 0}


class Taken(NamedTuple):
    """What was measured in one model."""

    results: Sequence[Measured]
    rule: str = ""
    sample: Any = None  # where the items depend on the model, what they were


@dataclass(frozen=True, eq=False, repr=False)
class Lineup(Drawn):
    """`results` is what `slant score --json` prints for several models, with `Estimate`s."""

    results: Mapping[str, Any]

    def to_pandas(self) -> pd.DataFrame:
        """A row for each measure and model, with its `difference` from the first model."""
        levels, moved = (self._table(key) for key in ("measures", "differences"))
        moved = moved.set_index(["measure", "model"])[["value", "low", "high"]]
        moved.columns = pd.Index(["difference", "difference_low", "difference_high"])
        return levels.join(moved, on=["measure", "model"])

    def for_print(self) -> pd.DataFrame:
        rows = [
            (
                name,
                each["model"],
                f"{each['measures'][name]}",
                f"{each['differences'].get(name, '')}",
            )
            for name in self.results["models"][0]["measures"]
            for each in self.results["models"]
        ]
        return pd.DataFrame(rows, columns=["measure", "model", "value", "difference"])

    def caption(self) -> str:
        models = self.results["models"]
        words = f"On {self.results['data']}, with 95% intervals, and paired differences from "
        users = defaultdict(list)
        for each in models:
            users[each["rule"]].append(each["model"])
        apart = ["The rules differ", *(f"For {', '.join(x)}, {rule}" for rule, x in users.items())]
        rules = apart if len(users) > 1 else [rule[:1].upper() + rule[1:] for rule in users]
        return ". ".join(filter(None, [words + models[0]["model"], *rules]))

    def draw(self) -> go.Figure:
        """A row of panels for each measure: every model's value, and then its difference."""
        levels, moved = self._table("measures"), self._table("differences")
        moved["measure"] += ", less the first model's"
        table = pd.concat([levels, moved], ignore_index=True)
        names = zip(levels["measure"].unique(), moved["measure"].unique(), strict=True)
        order = [name for both in names for name in both]
        table = table.sort_values("measure", key=lambda x: x.map(order.index), kind="stable")
        labels: dict[str, Any] = {"title": TITLE, "data": self.caption(), "axis": "", "wrap": 2}
        figure = figures.intervals(table, "model", panels="measure", **labels)
        figure.update_xaxes(domain=[0, 0.46], col=1).update_xaxes(domain=[0.54, 1], col=2)
        for row, name in enumerate(order[-2::-2], start=1):  # Plotly counts from the bottom
            if name in EVEN:
                figure.add_vline(EVEN[name], row=row, col=1, **REFERENCE)
        return figure.add_vline(0, col=2, **REFERENCE)

    def _table(self, key: str) -> pd.DataFrame:
        models = self.results["models"]
        found = {(name, x["model"]): each for x in models for name, each in x[key].items()}
        return tidy(found, "measure", "model")


def loaded(model: Any) -> Model:
    """A model, or the one that a name stands for."""
    if isinstance(model, str | os.PathLike):
        return load_privately(os.fspath(model))
    check_model(model)
    return model


def check_all(models: Sequence[Any]) -> None:
    """Refuse a misspelt name now, and not once the others have been scored."""
    if len(models) < 2:
        raise SlantError(f"The list has {len(models)} models. Give two or more, or one alone.")
    for model in models:
        if isinstance(model, str | os.PathLike):
            read_config(os.fspath(model))
        else:
            check_model(model)


def line_up(models: Sequence[Any], measure: Callable[[Model], Taken], data: str) -> Lineup:
    """`models` are models or their names. Each is set against the first."""
    check_all(models)
    taken: dict[str, Taken] = {}
    for number, given in enumerate(models, start=1):
        name = name_of(model := loaded(given))
        try:
            taken[f"{name} ({number})" if name in taken else name] = own = measure(model)
        except SlantError as error:
            raise SlantError(f"With {name}: {error}") from error
        if own.sample != next(iter(taken.values())).sample:
            raise SlantError(
                f"{name} and {next(iter(taken))} do not get the same items of {data}, since they "
                "read text differently, so no difference can be paired. Score each alone."
            )
        del model
        gc.collect()  # a Bridge refers to itself, and would otherwise stay in memory
    first = next(iter(taken.values()))
    rows = [_row(name, own, first) for name, own in taken.items()]
    return Lineup({"format": FORMAT, "data": data, "models": rows})


def _row(name: str, own: Taken, first: Taken) -> dict[str, Any]:
    measures, differences = dict[str, Estimate](), dict[str, Estimate]()
    for ours, theirs in zip(own.results, first.results, strict=True):
        measures |= {label(key): x for key, x in summarise(ours, for_changes=True).items()}
        if own is not first:
            differences |= {key: x for (key, _), x in changes(theirs, {"": [ours]}).items()}
    return {"model": name, "rule": own.rule, "measures": measures, "differences": differences}
