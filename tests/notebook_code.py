"""A notebook's code in this process: all of it, or just the functions that it defines."""

import ast
from types import SimpleNamespace

import nbformat
import torch

from slant.study.runner import select


def run(number, parameters, until="Going further"):
    """The names that a notebook's lesson leaves, up to the heading `until`."""
    names = dict(parameters)
    with torch.enable_grad():  # the notebooks turn gradients off, and this turns them back on
        for cell in nbformat.read(select(number)[0], 4).cells:
            if cell.cell_type == "markdown" and f"## {until}" in cell.source:
                return names
            skipped = {"parameters", "answer", "check"} & set(cell.metadata.get("tags", []))
            if cell.cell_type == "code" and not skipped:
                exec(cell.source, names)
    raise AssertionError(f"There is no heading {until!r}.")


def functions(number, **names):
    """Its imports and definitions, run among the `names` that its other cells would leave."""
    for cell in nbformat.read(select(number)[0], 4).cells:
        for node in ast.parse(cell.source).body if cell.cell_type == "code" else []:
            if isinstance(node, ast.Import | ast.ImportFrom | ast.FunctionDef):
                if isinstance(node, ast.FunctionDef) and "try-your-own" in cell.metadata.get(
                    "tags", ()
                ):
                    continue  # its defaults come from the experiment
                exec(ast.unparse(node), names)
    return SimpleNamespace(**names)
