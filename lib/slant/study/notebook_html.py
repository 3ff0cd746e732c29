"""nbconvert's exporter, for pages that fetch nothing."""

from typing import Any

from latex2mathml.converter import convert
from nbconvert import HTMLExporter
from nbconvert.filters.markdown_mistune import IPythonRenderer, MarkdownWithMath

# Browsers look for a math font of their own choice, and without one draw cramped formulas.
_FONTS = "'Cambria Math', 'STIX Two Math', 'Latin Modern Math', 'DejaVu Math TeX Gyre', math"


def _formula(tex: str, display: str) -> str:
    return convert(tex, display=display).replace("<math ", f'<math style="font-family: {_FONTS}" ')


class _MathML(IPythonRenderer):
    def inline_math(self, body: str) -> str:
        return _formula(body, "inline")

    def block_math(self, body: str) -> str:
        formula = _formula(body, "block")
        return f'<span style="display: block; overflow-x: auto; padding: .3em 0">{formula}</span>'


class OfflineExporter(HTMLExporter):
    """Formulas become MathML, which browsers draw with no script."""

    def __init__(self) -> None:
        # With require.js on the page, Plotly would also register as a module and draw nothing.
        super().__init__(require_js_url="data:,", mathjax_url="data:,")

    def markdown2html(self, source: str) -> Any:
        return MarkdownWithMath(renderer=_MathML(escape=False)).render(source)
