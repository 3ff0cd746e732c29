"""The functions that a notebook defines, without running its experiment."""

import ast
from types import SimpleNamespace

import nbformat

from slant.study.runner import select


def functions(number, **names):
    """Its imports and definitions, run among the `names` that its other cells would leave."""
    for cell in nbformat.read(select(number)[0], 4).cells:
        for node in ast.parse(cell.source).body if cell.cell_type == "code" else []:
            if isinstance(node, ast.Import | ast.ImportFrom | ast.FunctionDef):
                exec(ast.unparse(node), names)
    return SimpleNamespace(**names)
