"""Values along a text: one for each row and position, or one for each token."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from slant import figures
from slant.figures.theme import plain
from slant.values.shown import Drawn

WIDEST = 10  # tokens in one line of a figure


@dataclass(frozen=True, eq=False, repr=False)
class Grid(Drawn):
    """`table` has a column for each position, under its token."""

    table: pd.DataFrame
    title: str
    unit: str
    about: str

    def to_pandas(self) -> pd.DataFrame:
        rows, columns = np.indices(self.table.shape).reshape(2, -1)
        places = {self.table.index.name: self.table.index[rows], "position": columns}
        values = {"token": self.table.columns[columns], "value": self.table.to_numpy().ravel()}
        return pd.DataFrame(places | values)

    def for_print(self) -> pd.DataFrame:
        return self.table.round(2) + 0.0

    def caption(self) -> str:
        return f"{self.unit}; {self.about}"

    def draw(self, title: str = "") -> go.Figure:
        labels = {"title": title or self.title, "data": self.about, "unit": self.unit}
        figure = figures.heatmap(self.table, **labels)
        return figure.update_yaxes(
            autorange="reversed" if "token" in self.table.index.name else None
        )


@dataclass(frozen=True, eq=False, repr=False)
class Tokens(Drawn):
    """Texts whose tokens are coloured. `table` has the columns text, position, token and value."""

    table: pd.DataFrame
    title: str
    unit: str
    about: str

    def to_pandas(self) -> pd.DataFrame:
        return self.table

    def for_print(self) -> pd.DataFrame:
        return self.table.assign(text=pd.factorize(self.table["text"])[0] + 1)

    def caption(self) -> str:
        return f"{self.unit}; {self.about}"

    def draw(self, title: str = "") -> go.Figure:
        place = (self.table["position"] - 1) % WIDEST
        lines = self.table.assign(line=(place == 0).cumsum(), place=place)
        values, words = (
            lines.pivot(index="line", columns="place", values=x) for x in ("value", "token")
        )
        figure = figures.heatmap(values, title=title or self.title, data=self.about, unit=self.unit)
        figure.update_traces(text=words.fillna("").map(plain).to_numpy(), texttemplate="%{text}")
        figure.update_traces(
            hovertemplate="%{text}: %{z:.3g}<extra></extra>", ygap=6, textfont_size=12
        )
        return figure.update_xaxes(visible=False).update_yaxes(visible=False, autorange="reversed")
