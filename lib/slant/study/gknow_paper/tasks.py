"""GKnow's subsets as tasks for one model, and which of them it can do."""

from collections.abc import Mapping
from functools import cached_property

import pandas as pd
import plotly.graph_objects as go

from slant import figures
from slant.benchmarks import gknow, ioi
from slant.circuits.faithfulness import Task
from slant.progress import progress
from slant.study.setting import Study
from slant.values.pairs import Pairs
from slant.values.stats import Estimate

UNRELATED = "indirect object"
SUBSETS = {f"{output} ← {subject}": name for name, (output, subject) in gknow.SUBSETS.items()}
MIN_SHARE = 75  # percent of swaps that must move the answer the right way


class Tasks:
    """A task is named by its output and its subject, as in "pronoun ← stereo"."""

    def __init__(self, study: Study) -> None:
        self.study = study
        chosen = study.profile.subsets or gknow.SUBSETS
        self.names = [short for short, name in SUBSETS.items() if name in chosen]

    @property
    def label(self) -> str:
        return f"{self.study.model_name} on {gknow.NAME}"

    def pairs(self, name: str, split: str, size: int | None = None) -> Pairs:
        """By default, the profile's number of training pairs, or half as many test pairs."""
        study = self.study
        size = size or study.profile.circuit_pairs // (1 if split == "train" else 2)
        if name == UNRELATED:
            return ioi.pairs(study.model, split, size, study.seed)
        return gknow.pairs(study.model, split, SUBSETS[name], size, study.seed)

    def task(self, name: str, split: str) -> Task:
        return Task(self.study.model, self.pairs(name, split))

    @cached_property
    def ability(self) -> dict[tuple[str, str], Estimate]:
        """On the training pairs, by (task, measure)."""
        found = {}
        for name in progress([*self.names, UNRELATED], "Tasks"):
            task = self.task(name, "train")
            right = 100 * task.bootstrap.mean(task.full > task.empty)
            found[name, "gap (logits)"] = task.gap
            found[name, "right way (%)"] = task.bootstrap.estimate(right)
        return found

    @property
    def doable(self) -> list[str]:
        """Those where swapping the subject moves the answer clearly, and mostly the right way."""
        return [
            name
            for name in self.names
            if self.ability[name, "gap (logits)"].low > 0
            and self.ability[name, "right way (%)"].value >= MIN_SHARE
        ]


def between_tasks(
    values: Mapping[tuple[str, str], float], rows: str, columns: str, **labels: str
) -> go.Figure:
    """A heatmap of values by (row, column), written in if there is room."""
    table = pd.Series(values).unstack(sort=False).rename_axis(index=rows, columns=columns)
    figure = figures.heatmap(table, **labels).update_yaxes(autorange="reversed")
    if len(table.columns) > 8:
        return figure.update_xaxes(tickangle=-60).update_layout(height=860)
    digits = 0 if table.max(axis=None) > 10 else 2
    return figure.update_traces(texttemplate=f"%{{z:.{digits}f}}").update_layout(height=420)
