"""A figure that stays on the machine: it loads nothing, and has no button that uploads it."""

import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import plotly.graph_objects as go
import plotly.io

from slant.errors import SlantError
from slant.storage.files import check_suffix
from slant.storage.outputs import check_outputs, write_outputs
from slant.storage.provenance import stamp

CONFIG = {"showSendToCloud": False, "displaylogo": False}


def _config(given: Mapping[str, Any] | None) -> dict[str, Any]:
    return CONFIG | dict(given or {})


def picture(figure: Any, kind: str, scale: float = 1) -> bytes:
    """As "pdf", "svg" or "png"."""
    import kaleido
    from kaleido.errors import ChromeNotFoundError

    try:  # left to itself, Kaleido fetches MathJax from the network
        options = {"format": kind, "scale": scale}
        return kaleido.calc_fig_sync(figure, opts=options, kopts={"mathjax": False})
    except ChromeNotFoundError as error:
        raise SlantError("Saving a figure needs Chrome or Chromium. Install either.") from error


class Figure(go.Figure):
    """Plotly takes these settings each time that it shows a figure, and stores none with it."""

    def save(self, path: str | Path) -> None:
        """To .pdf, .svg or .png, with a line at its foot that says which code made it."""
        check_suffix(file := Path(path).expanduser(), (".pdf", ".svg", ".png"))
        check_outputs(file, kind="figure")
        kind = file.suffix.lower()[1:]
        write_outputs({file: picture(self._stamped(), kind, 1 + (kind == "png"))}, kind="figure")

    def _stamped(self) -> go.Figure:
        copy, margin = go.Figure(self), self.layout.margin
        height, bottom = (self.layout.height or 500) + 22, (margin.b or 80) + 22
        copy.update_layout(height=height, margin_b=bottom)
        if copy.layout.legend.yref == "container":
            copy.layout.legend.y = 24 / height
        place = {"xref": "paper", "yref": "paper", "x": 1, "y": 0, "yshift": 2 - bottom}
        font = {"size": 9, "color": "#666666"}
        return copy.add_annotation(place, text=stamp(), font=font, showarrow=False)

    def to_html(self, config: Mapping[str, Any] | None = None, *args: Any, **options: Any) -> str:
        return str(super().to_html(_config(config), *args, **options))

    def write_html(
        self, file: Any, config: Mapping[str, Any] | None = None, *args: Any, **options: Any
    ) -> None:
        super().write_html(file, _config(config), *args, **options)

    def show(self, renderer: str | None = None, *args: Any, **options: Any) -> None:
        config = _config(options.pop("config", None))
        if (renderer or plotly.io.renderers.default) != "browser":
            super().show(renderer, *args, config=config, **options)
            return
        # The page that Plotly would open fetches MathJax.
        with tempfile.NamedTemporaryFile(prefix="slant-", suffix=".html", delete=False) as page:
            self.write_html(page.name, config, auto_open=True)

    def _ipython_display_(self) -> None:
        self.show()

    def _repr_mimebundle_(self, **options: Any) -> dict[str, Any]:
        return dict(super()._repr_mimebundle_(**options, config=CONFIG))

    def _repr_html_(self) -> str:
        return self.to_html(full_html=False)
