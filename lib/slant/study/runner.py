"""`slant reproduce`: execute the notebooks headless, and keep their records and pages."""

import logging
import os
import platform
import re
import sys
import time
from collections.abc import Mapping
from dataclasses import replace
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any

import papermill
import zmq
from jupyter_client.kernelspec import KernelSpecManager
from jupyter_client.manager import AsyncKernelManager
from nbformat import NotebookNode

from slant.benchmarks.sources import SOURCES, fetch
from slant.errors import SlantError
from slant.files import NOTEBOOKS
from slant.progress import HEADLESS
from slant.study import pages
from slant.study.profiles import load_profile
from slant.study.records import MIME_TYPE, Record, load_records

LAYERS_NOTEBOOK = "08"  # the one with a second checkpoint
_FOLDERS = {LAYERS_NOTEBOOK: ("bbq", "mmlu"), "09": ("winogender",)}  # that only these need

log = logging.getLogger(__name__)


class _ThisInterpreter(AsyncKernelManager):
    """Ignores installed kernels, so that "python3" is the Python that is running slant."""

    transport_encryption = "auto" if zmq.has("curve") else "disabled"

    def _kernel_spec_manager_default(self) -> KernelSpecManager:
        return KernelSpecManager(kernel_dirs=[])


def select(only: str = "") -> list[Path]:
    """All the notebooks in order, or those whose numbers `only` lists, as in "01,03"."""
    available = {path.name[:2]: path for path in sorted(NOTEBOOKS.glob("[0-9][0-9]_*.ipynb"))}
    wanted = {name.partition("_")[0].zfill(2) for name in re.findall(r"[^,\s]+", only)}
    if unknown := wanted - set(available):
        raise SlantError(
            f"There is no notebook {min(unknown)}. Choose from: {', '.join(available)}."
        )
    return [path for number, path in available.items() if not wanted or number in wanted]


def execute(source: Path, output: Path, parameters: Mapping[str, Any]) -> NotebookNode:
    """Run a notebook in a fresh kernel. Its progress goes to our stderr and is not kept."""
    os.environ["PLOTLY_RENDERER"] = "plotly_mimetype"  # the pages draw from this; no browser
    os.environ[HEADLESS] = "1"
    try:
        notebook = papermill.execute_notebook(
            source,
            output,
            parameters=dict(parameters),
            kernel_name="python3",
            kernel_manager_class=_ThisInterpreter,
            progress_bar=False,
            log_output=True,
            stderr_file=sys.stderr,
        )
    except papermill.PapermillExecutionError as error:
        if error.ename == "KeyboardInterrupt":
            raise KeyboardInterrupt from error
        if error.ename == SlantError.__name__:
            raise SlantError(error.evalue) from error
        raise SlantError(
            f"{source.name} stopped with {error.ename}: {error.evalue}\n"
            f"Open {output} to see the cell."
        ) from error
    for cell in notebook.cells:
        if "outputs" in cell:
            cell.outputs = [output for output in cell.outputs if output.get("name") != "stderr"]
    return notebook


def reproduce(
    profile: str = "quick",
    model: str = "",
    only: str = "",
    seed: int = 0,
    out: Path = Path("runs"),
    tuned: str = "",
) -> tuple[Path, dict[str, Record]]:
    """Run the notebooks into `out/<profile>`. Returns that folder and its records.

    Notebooks that an earlier run left there are included, if it had this model and seed.
    """
    settings, sources = load_profile(profile), select(only)
    layers = [source for source in sources if source.name.startswith(LAYERS_NOTEBOOK)]
    if tuned and not layers:
        raise SlantError(f"Only notebook {LAYERS_NOTEBOOK} takes a tuned model. Select that one.")
    folders = [name for source in sources for name in _FOLDERS.get(source.name[:2], ())]
    for name in [*SOURCES, *folders] if settings.public else ():
        fetch(name)  # a missing benchmark should stop the run now, not an hour in
    folder = out / settings.name
    folder.mkdir(parents=True, exist_ok=True)
    for i, source in enumerate(sources, start=1):
        log.info("[%d/%d] %s", i, len(sources), source.stem)
        own = {"TUNED": tuned} if source in layers else {}
        _run(source, folder, {"PROFILE": profile, "MODEL": model, "SEED": seed} | own)
    records = {
        number: record
        for number, record in load_records(folder).items()
        if record.seed == seed
        # Some notebooks have a default model of their own.
        and (record.model == (model or settings.model) or record.provenance.get("MODEL") == model)
    }
    pages.write_index(folder, records)
    return folder, records


def _run(source: Path, folder: Path, parameters: Mapping[str, Any]) -> None:
    """An earlier run's files are replaced only once this one has succeeded."""
    started, output = time.monotonic(), folder / source.name
    unfinished = output.with_suffix(".unfinished.ipynb")
    notebook = execute(source, unfinished, parameters)
    (stored,) = (data[MIME_TYPE] for data in pages.displays(notebook) if MIME_TYPE in data)
    record = Record.from_json(stored)
    provenance = record.provenance | {
        "date": datetime.now(UTC).date().isoformat(),
        "python": platform.python_version(),
        "versions": {
            name: version(name) for name in ("slant", "torch", "transformer-lens", "transformers")
        },
    }
    pages.write_notebook(notebook, output)
    pages.write_html(notebook, output.with_suffix(".html"))
    replace(record, provenance=provenance).save(output.with_suffix(".json"))
    unfinished.unlink()
    log.info("      done in %.0f s", time.monotonic() - started)
