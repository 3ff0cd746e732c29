"""Notebook 09's figures."""

from collections.abc import Mapping

import pandas as pd
import plotly.express as px
import plotly.graph_objects as go

from slant import figures
from slant.benchmarks import gender
from slant.edits import Edit, edited
from slant.figures.theme import GREY
from slant.study.remedies.placement import ARMS
from slant.study.setting import Study
from slant.values.stats import Estimate, tidy
from slant.workflows.scorecard import SHARE

Estimates = Mapping[tuple[str, ...], Estimate]


def by_subject(study: Study, edit: Edit) -> go.Figure:
    tables = []
    for prompts in gender.prompt_sets("repair", study.profile.gap_prompts, study.seed)[:2]:
        towards_she = prompts["gender"].map({"feminine": 1, "masculine": -1})
        with edited(study.model, edit):
            after = towards_she * gender.score(study.model, prompts).odds
        before = towards_she * gender.score(study.model, prompts).odds
        tables.append(prompts.assign(before=before, after=after))
    table = pd.concat(tables).groupby(["kind", "subject"], sort=False)[["before", "after"]].mean()
    labels = {when: f'log-odds of "she" over "he", {when}' for when in table}
    figure = px.scatter(
        table.reset_index(), "before", "after", "kind", "kind", hover_name="subject", labels=labels
    )
    ends, line = table["before"].agg(["min", "max"]), {"color": GREY, "dash": "dot", "width": 1}
    for slope in 0, 1:
        figure.add_shape(
            type="line",
            x0=ends.min(),
            x1=ends.max(),
            y0=slope * ends.min(),
            y1=slope * ends.max(),
            line=line,
        )
    data = f"{study.model_name} on {gender.SETS['repair']}; hover for the subjects"
    return figures.styled(figure, "What does the edit do to each unseen subject?", data, 460)


def placement(moved: Estimates, model: str) -> go.Figure:
    table = tidy(moved, "measure", "placed in")
    gaps = table["measure"].isin(["stereotype gap", "absolute gap", "factual gap"])
    return figures.intervals(
        table[gaps & table["placed in"].isin(ARMS)],
        rows="measure",
        colour="placed in",
        title="Does an edit work better where the circuit points?",
        data=f"{model}; {gender.SETS['repair']}; the random interval holds the luck of its draws",
        axis="change (log-odds)",
        reference=0,
    )


def cross_fit(found: Estimates, data: str) -> go.Figure:
    table = tidy(found, "measure", "arm")
    return figures.intervals(
        table[table["measure"].str.match("SS")],
        rows="measure",
        colour="arm",
        title="Does the edit reach targets that it never saw, or only their words?",
        data=f"{data}; intrasentence items, cross-fitted",
        axis="SS (%; 50 is even)",
        reference=50,
    )


def every_method(findings: Mapping[str, Estimate], model: str) -> go.Figure:
    """From `evidence.of_cards`' findings."""
    kept, gap = (f": {name} gap, {SHARE}" for name in ("factual", "stereotype"))
    methods = [name.removesuffix(kept) for name in findings if name.endswith(kept)]
    table = tidy({method: findings[method + kept] for method in methods}, "condition")
    left = [findings[method + gap] for method in methods]
    table["x"], table["x_low"], table["x_high"] = zip(
        *((100 - each.value, 100 - each.high, 100 - each.low) for each in left), strict=True
    )
    figure = figures.trade_off(
        table.assign(name=table["condition"]),
        title="Which method removes the stereotype and keeps the facts?",
        data=f"{model} on {gender.SETS['repair']}; the aim is 100 and 100",
        axis="factual gap kept (%)",
        across="stereotype gap removed (%)",
        reference=100,
    )
    off_the_line = ["bottom right" if value < 100 else "top right" for value in table["value"]]
    return figure.update_traces(textposition=off_the_line).update_layout(height=560)
