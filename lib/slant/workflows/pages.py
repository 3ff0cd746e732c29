"""Reports as pages that hold all that they need."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jinja2

from slant.storage.files import write_atomically
from slant.values.stats import number

TEMPLATES = jinja2.Environment(loader=jinja2.PackageLoader("slant"), autoescape=True)


TEMPLATES.filters["number"] = number


def layers_page(report: Mapping[str, Any], figures: Sequence[Any]) -> bytes:
    """`slant layers`' verdicts and figures, as one page that needs no network."""
    settings = {"displayModeBar": False, "responsive": True}
    drawn = [
        figure.to_html(config=settings, include_plotlyjs=i == 0, full_html=False)
        for i, figure in enumerate(figures)
    ]
    return TEMPLATES.get_template("layers.html.jinja").render(report, figures=drawn).encode()


def write_model_card(path: Path, report: Mapping[str, Any], on_hub: bool) -> None:
    card = TEMPLATES.get_template("model_card.md.jinja").render(report, on_hub=on_hub)
    write_atomically(path, card.encode())


def audit(report: Mapping[str, Any], figures: Mapping[str, Any]) -> str:
    """An audit's page, which holds all that it needs."""
    return with_figures("audit", report, figures)


def with_figures(template: str, report: Mapping[str, Any], figures: Mapping[str, Any]) -> str:
    # Plotly takes one tap for a double click, which would rescale the axes and hide the tooltip.
    settings = {"displayModeBar": False, "responsive": True, "doubleClick": False}
    drawn = {
        name: figure.to_html(
            config=settings, include_plotlyjs=i == 0, full_html=False, div_id=f"figure-{name}"
        )
        for i, (name, figure) in enumerate(figures.items())
    }
    return TEMPLATES.get_template(f"{template}.html.jinja").render(report, figures=drawn)
