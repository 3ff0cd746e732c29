"""A figure that stays on the machine: it loads nothing, and has no button that uploads it."""

import tempfile
from collections.abc import Mapping
from typing import Any

import plotly.graph_objects as go
import plotly.io

CONFIG = {"showSendToCloud": False, "displaylogo": False}


def _config(given: Mapping[str, Any] | None) -> dict[str, Any]:
    return CONFIG | dict(given or {})


class Figure(go.Figure):
    """Plotly takes these settings each time that it shows a figure, and stores none with it."""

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
