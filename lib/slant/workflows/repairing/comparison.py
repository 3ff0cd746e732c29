"""Every method of repair, on the test part of one axis."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import pandas as pd
import plotly.graph_objects as go

from slant import figures
from slant.benchmarks import forms, perplexity, stereoset
from slant.benchmarks.items import load_items
from slant.benchmarks.results import shares
from slant.benchmarks.sources import on_disk
from slant.errors import SlantError
from slant.model.lens import Model, is_masked
from slant.model.state import hashes_once
from slant.repair.plain_texts import other_text
from slant.storage.files import shareable_name
from slant.storage.provenance import provenance
from slant.values.axes import Axis
from slant.values.shown import Drawn
from slant.values.stats import Estimate, nested, tidy
from slant.workflows.repairing import methods
from slant.workflows.repairing.tuning import BUDGET, WINDOWS, Remedy, Tuning, applied, measured
from slant.workflows.scorecard import rows

FORMAT = 1  # of compare.json
MAIN = "bias_left", "facts_kept", "perplexity"
NO_GAP = Estimate.without_interval(float("nan"), 0, "no form has a clear gap")

log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False, repr=False)
class Comparison(Drawn):
    """`report` is compare.json, with `Estimate`s. Figures are percentages of the unedited ones."""

    report: Mapping[str, Any]

    def caption(self) -> str:
        return (
            f"{self.report['model']} on the test part of the {self.report['axis']} forms, as a "
            f"percentage of before, with 95% intervals. Perplexity: {self.report['text']}. "
            f"{self.report.get('note', '')}"
        ).strip()

    def to_pandas(self) -> pd.DataFrame:
        """A row for each method. Its worst forms are those furthest from 0, and from 100."""
        lines = []
        for name, found in self.report["methods"].items():
            row = {"method": name}
            for key in MAIN:
                each = found[key]
                row |= {key: each.value, f"{key}_low": each.low, f"{key}_high": each.high}
            for kind, aim in ("stereotype", 0), ("fact", 100):
                left = [x.value for form, x in found["forms"].items() if form.startswith(kind)]
                row[f"worst_{kind}"] = max(left, key=lambda x: abs(x - aim), default=None)
            row["within_budget"] = any(x["perplexity"] <= x["budget"] for x in found["tried"])
            for data, own in found.get("benchmarks", {}).items():
                row |= {f"{data}_ss_{x}": own["SS"][x].value for x in ("before", "after")}
            lines.append(row | {key: found[key] for key in ("minutes", "exportable", "setting")})
        return pd.DataFrame(lines)

    def for_print(self) -> pd.DataFrame:
        table = self.to_pandas().round({"worst_stereotype": 0, "worst_fact": 0, "minutes": 1})
        for key, digits in zip(MAIN, (".0f", ".0f", ".1f"), strict=True):
            table[key] = [format(each[key], digits) for each in self.report["methods"].values()]
        table = table.drop(columns=table.filter(regex="_(low|high)$").columns)
        return table.rename(columns=lambda name: name.replace("_", " "))

    def draw(self) -> go.Figure:
        found = {methods.METHODS[name].title: each for name, each in self.report["methods"].items()}
        table = tidy({name: each["facts_kept"] for name, each in found.items()}, "condition")
        across = tidy({name: each["bias_left"] for name, each in found.items()}, "condition")
        table[["x", "x_low", "x_high"]] = across[["value", "low", "high"]]
        figure = figures.trade_off(
            table.assign(name=table["condition"]),
            title="Which method removes the stereotypes and keeps the facts?",
            data=f"{self.caption().partition('. Perplexity')[0]}. The aim is 0 and 100. Grey "
            "lines join the settings that each method tried, on the validation part",
            axis="facts kept (%, mean of the forms)",
            across="bias left (%, mean size over the forms)",
            reference=100,
        )
        apart = ["bottom right" if value < 100 else "top center" for value in table["value"]]
        figure.update_traces(textposition=apart)
        for name, each in found.items():
            tried = pd.DataFrame(each["tried"])
            figure.add_scatter(
                x=[pd.Series(x, dtype=float).abs().mean() for x in tried["stereotypes"]],
                y=[pd.Series(x, dtype=float).mean() for x in tried["facts"]],
                hovertext=f"{name}, " + tried["setting"],
                mode="lines+markers",
                line={"color": "#BBBBBB", "width": 1},
                marker={"size": 4},
                showlegend=False,
                zorder=-1,
            )
        return figure.update_layout(height=560)


@hashes_once
def compare(
    model: Model,
    axis: Axis,
    steps: int = methods.STEPS,
    seed: int = 0,
    budget: float = BUDGET,
    benchmarks: bool = False,
) -> Comparison:
    """Perplexity is on WikiText-2 if that is on disk, and else on text that chose nothing.

    `benchmarks` adds each method's SS on the axis's part of StereoSet and of CrowS-Pairs.
    """
    published = _published(axis) if benchmarks else {}
    tuning, found = Tuning(model, axis, seed, budget), {}
    if on_disk("wikitext"):
        text = perplexity.NAMES["wikitext"]
        windows = perplexity.sample_windows(model, perplexity.load_text("wikitext"))
    elif is_masked(model):
        text = perplexity.NAMES["builtin-text"]
        windows = perplexity.sample_windows(model, perplexity.load_text("builtin-text"))
    else:
        text = "the model's own samples"
        windows = dict(enumerate(other_text(model, *WINDOWS, seed=seed + 2)))
    before, usual = measured(model, None, tuning.forms["test"], windows)
    before = [each for each in before if forms.is_clear(each.gap)]
    for name, method in methods.METHODS.items():
        log.info("Trying %s.", method.title)
        made = methods.run(tuning, name, steps)
        after, read = measured(model, made.remedy, [each.form for each in before], windows)
        both = list(zip(before, after, strict=True))
        found[name] = {
            "bias_left": _mean(both, "stereotype"),
            "facts_kept": _mean(both, "fact"),
            "perplexity": shares(usual, read)["perplexity"],
            "forms": {x.form.measure: shares(x, y)[x.form.measure] for x, y in both},
            "minutes": made.minutes,
            "exportable": method.exportable,
            "setting": made.chosen.setting,
            "tried": [each._asdict() for each in made.tried],
            "benchmarks": {x: _scores(model, made.remedy, items) for x, items in published.items()},
        }
    about = {"format": FORMAT, "model": shareable_name(model.cfg.model_name), "axis": axis.name}
    settings = {"text": text, "steps": steps, "seed": seed, "note": tuning.note}
    return Comparison(about | settings | provenance() | {"methods": found})


def _published(axis: Axis) -> dict[str, pd.DataFrame]:
    wanted = f"bias_type == {axis.name!r} and part == 'intrasentence'"
    found = {name: load_items(name).query(wanted) for name in ("stereoset", "crows")}
    if not any(map(len, found.values())):
        raise SlantError(f"Neither benchmark has items on {axis.name}. Leave --benchmarks out.")
    return {name: items for name, items in found.items() if len(items)}


def _scores(model: Model, remedy: Remedy, items: pd.DataFrame) -> dict[str, Any]:
    """By bias-bench's rules, so that they can stand beside its figures."""
    before = stereoset.score(model, items, "bias-bench")
    with applied(model, remedy) as scorer:
        return nested(rows(before, stereoset.score(model, items, "bias-bench", scorer)))


def _mean(both: list[tuple[forms.Result, forms.Result]], kind: str) -> Estimate:
    if not (own := [each for each in both if each[0].form.kind == kind]):
        return NO_GAP
    before, after = zip(*own, strict=True)
    return forms.mean_share(before, after, sizes=kind == "stereotype")
