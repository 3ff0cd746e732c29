"""`slant reproduce`: execute the notebooks headless, and keep their records and pages."""

import asyncio
import logging
import os
import re
import sys
import tempfile
import time
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import papermill
import zmq
from jupyter_client.kernelspec import KernelSpecManager
from jupyter_client.manager import AsyncKernelManager
from nbclient.exceptions import DeadKernelError
from nbformat import NotebookNode

from slant.benchmarks.items import COLUMNS
from slant.benchmarks.sources import fetch
from slant.errors import SlantError
from slant.progress import HEADLESS
from slant.storage.cache import digest
from slant.storage.files import NOTEBOOKS, shareable_name
from slant.storage.provenance import provenance
from slant.study import Study, run_pages
from slant.study.records import MIME_TYPE, Record, number_of
from slant.study.runs import Run
from slant.study.setting import Unsuited
from slant.study.sharing import PathHider
from slant.study.tunings import pairs_for

LAYERS_NOTEBOOK = "08"  # the one with a second checkpoint
_OWN_DATA = {LAYERS_NOTEBOOK: ("bbq", "mmlu"), "09": ("winogender",), "00b": ("vig",)}
_EVERYWHERE = ("stereoset", "crows", "wikitext")

log = logging.getLogger(__name__)


class _Stopped(SlantError):
    """A notebook's failure, where it helps to see the cell."""


class _ThisInterpreter(AsyncKernelManager):
    """Ignores installed kernels, so that "python3" is the Python that is running slant."""

    transport_encryption = "auto" if zmq.has("curve") else "disabled"

    def _kernel_spec_manager_default(self) -> KernelSpecManager:
        return KernelSpecManager(kernel_dirs=[])

    def start_kernel(self, *args: Any, **options: Any) -> Any:
        headless = {HEADLESS: "1", "PLOTLY_RENDERER": "plotly_mimetype"}  # the pages draw from this
        return super().start_kernel(*args, **options, env=os.environ | headless)

    async def shutdown_kernel(self, *args: Any, **options: Any) -> None:  # type: ignore[override]
        """Shutting down begins with an interrupt, which a kernel that has just replied reports."""
        await asyncio.sleep(0.5)
        await super().shutdown_kernel(*args, **options)


def select(only: str = "") -> list[Path]:
    """All the notebooks in order, or those whose numbers `only` lists, as in "00b,03"."""
    available = {number_of(path): path for path in sorted(NOTEBOOKS.glob("[0-9][0-9]*_*.ipynb"))}
    names = (name.partition("_")[0].lower() for name in re.findall(r"[^,\s]+", only))
    wanted = {re.sub(r"^\d(?!\d)", r"0\g<0>", name) for name in names}
    if unknown := wanted - set(available):
        raise SlantError(
            f"There is no notebook {min(unknown)}. Choose from: {', '.join(available)}."
        )
    return [path for number, path in available.items() if not wanted or number in wanted]


def execute(source: Path, output: Path, parameters: Mapping[str, Any]) -> NotebookNode:
    """Run a notebook in a fresh kernel. Its progress goes to our stderr and is not kept."""
    # papermill fills in a path's braces, as a template's.
    paths = [re.sub(r"[{}]", r"\g<0>\g<0>", str(path.absolute())) for path in (source, output)]
    try:
        notebook = papermill.execute_notebook(
            *paths,
            parameters=dict(parameters),
            kernel_name="python3",
            kernel_manager_class=_ThisInterpreter,
            progress_bar=False,
            log_output=True,
            stderr_file=sys.stderr,
        )
    except DeadKernelError as error:
        raise _Stopped(
            f"The Python process that ran {source.name} died, most likely because memory ran out. "
            "Close other programs, or choose a smaller model or profile, and repeat the command: "
            "it resumes from the cache. Earlier results are kept."
        ) from error
    except papermill.PapermillExecutionError as error:
        if error.ename == "KeyboardInterrupt":
            raise KeyboardInterrupt from error
        for kind in SlantError, Unsuited:
            if error.ename == kind.__name__:
                raise kind(error.evalue) from error
        raise _Stopped(f"{source.name} stopped with {error.ename}: {error.evalue}") from error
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
    data: str = "",
) -> tuple[Path, dict[str, Record]]:
    """Run the notebooks into `out/<profile>`. Returns that folder and its records.

    Notebooks from an earlier part of the same run are included. Another run is moved aside.
    """
    study, skipped = Study(profile, model, seed, data), ""
    sources = select(only or ",".join(study.profile.notebooks))
    sentences = digest(study.items[list(COLUMNS)].to_numpy()) if data else None  # or refuses them
    layers = [source for source in sources if source.name.startswith(LAYERS_NOTEBOOK)]
    if tuned and not layers:
        raise SlantError(f"Only notebook {LAYERS_NOTEBOOK} takes a tuned model. Select that one.")
    try:
        if layers:
            pairs_for(study, tuned)
    except SlantError as reason:
        if only:
            raise
        sources.remove(layers[0])
        log.info(skipped := f"Skipped: {reason}")
    hide = PathHider(profile, model, tuned, data, study.profile.model_dump())
    shared = {"profile": hide(study.profile.model_dump()), "sentences": sentences}
    settings = {number_of(source): dict(shared) for source in sources}
    if LAYERS_NOTEBOOK in settings:
        settings[LAYERS_NOTEBOOK]["tuned"] = _stamp(tuned) if tuned else None
    run = Run(out.expanduser(), study.profile, model, seed, select(), settings, skipped, sentences)
    given = (Path(name).expanduser() for name in (profile, model, tuned, data) if name)
    run.check(Path.cwd(), *(path for path in given if path.exists()))
    folders = [name for source in sources for name in _OWN_DATA.get(number_of(source), ())]
    for name in [*_EVERYWHERE, *folders] if study.profile.public else ():
        fetch(name)  # a missing benchmark should stop the run now, not an hour in
    parameters, records = {"PROFILE": profile, "MODEL": model, "SEED": seed, "DATA": data}, {}
    for i, source in enumerate(sources, start=1):
        log.info("[%d/%d] %s", i, len(sources), source.stem)
        own = {"TUNED": tuned} if source in layers else {}
        try:
            records = _run(run, source, parameters | own, hide)
        except Unsuited as reason:
            if only:
                raise
            log.info(note := f"Skipped {number_of(source)}: {reason}")
            run = replace(run, skipped=f"{run.skipped} {note}".strip())
    return run.folder, records


def _stamp(tuned: str) -> dict[str, str]:
    """Tells apart two folders of one name, or one before and after more training."""
    files = sorted(path for path in Path(tuned).expanduser().glob("*") if path.is_file())
    stats = [(path.name, path.stat().st_size, path.stat().st_mtime_ns) for path in files]
    return {"name": shareable_name(tuned), "files": digest(stats)}


def _run(
    run: Run, source: Path, parameters: Mapping[str, Any], hide: PathHider
) -> dict[str, Record]:
    """An earlier run's files are touched only once this notebook has succeeded."""
    started, code = time.monotonic(), provenance()
    with tempfile.TemporaryDirectory() as scratch:
        try:
            notebook = execute(source, draft := Path(scratch, source.name), parameters)
        except Unsuited:
            raise
        except SlantError as error:
            kept = run.keep_unfinished(source, draft.read_bytes())
            if isinstance(error, _Stopped):
                raise SlantError(f"{error}\nOpen {kept} to see the cell.") from error
            raise
    hide.clean(notebook)
    (stored,) = (data[MIME_TYPE] for data in run_pages.displays(notebook) if MIME_TYPE in data)
    record = Record.from_json(stored)
    about = {**record.provenance, **run.settings[number_of(source)], **code}
    records = run.keep(source, notebook, replace(record, provenance=about))
    log.info("      done in %.0f s", time.monotonic() - started)
    return records
