"""A sweep is a list of independent jobs. They run here, or on Dask at `SLANT_SCHEDULER`."""

import asyncio
import functools
import os
import pickle
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from slant.edits import Edit, edited
from slant.errors import SlantError
from slant.model.lens import Model, is_bridge
from slant.model.loading import load
from slant.model.state import State, hashes_once
from slant.progress import progress
from slant.storage.cache import digest

T = TypeVar("T")
WAIT = 30  # seconds, for the scheduler, and for a worker when there is none

_turn = threading.Lock()  # a worker's threads share its one model, and edit it


def under_each(
    model: Model, edits: Sequence[Sequence[Edit]], measure: Callable[[Model], T], label: str
) -> list[T]:
    """`measure(model)` under each list of edits."""
    return run(model, [functools.partial(under, each, measure) for each in edits], label)


def by_arm(
    model: Model, arms: Mapping[Any, Sequence[Edit]], measure: Callable[[Model], T]
) -> dict[Any, list[T]]:
    """`measure(model)` under each arm's edits, one at a time."""
    alone = [[edit] for edits in arms.values() for edit in edits]
    results = iter(under_each(model, alone, measure, "Edits"))
    return {arm: [next(results) for _ in edits] for arm, edits in arms.items()}


def under(edits: Sequence[Edit], measure: Callable[[Model], T], model: Model) -> T:
    with edited(model, *edits):
        return measure(model)


@hashes_once
def run(model: Model, jobs: Sequence[Callable[[Model], T]], label: str) -> list[T]:
    """Each job's result, in order. A job is sent to a worker whole, so it must hold no model."""
    if not (address := os.environ.get("SLANT_SCHEDULER")):
        return [job(model) for job in progress(jobs, label)]
    if not is_bridge(model) or not State(model).unedited:
        raise SlantError("Workers cannot see this model's hooks. Remove them, or the scheduler.")
    name = model.original_model.name_or_path
    name = str(Path(name).absolute()) if Path(name).is_dir() else name
    which = name, str(next(model.parameters()).dtype).removeprefix("torch."), _weights(model)
    with connect(address) as client:
        # If a worker dies, Dask gives its jobs to another.
        futures = [_submit(client, functools.partial(_work, job, *which)) for job in jobs]
        return [_result(client, future) for future in progress(futures, label)]


def connect(address: str) -> Any:
    try:
        from distributed import Client, comm
    except ImportError as error:
        raise SlantError(
            "A scheduler needs Dask. Install slant with its `cluster` extra."
        ) from error

    async def greet() -> None:
        """A Client would wait for ever on a port that is not Dask's, such as the dashboard's."""
        await (await asyncio.wait_for(comm.connect(address, WAIT), WAIT)).close()

    try:
        with ThreadPoolExecutor(1) as apart:  # from a notebook's own event loop
            apart.submit(asyncio.run, greet()).result()
        client = Client(address, timeout=WAIT, set_as_default=False)
        client.wait_for_workers(1, timeout=WAIT)
    except (OSError, ValueError) as error:
        raise SlantError(
            f"There is no Dask scheduler with a worker at {address} ({type(error).__name__}). "
            "Start them with `dask scheduler` and `dask worker ADDRESS --memory-limit 0`."
        ) from error
    return client


def _submit(client: Any, work: Callable[[], Any]) -> Any:
    """Sealed, or the scheduler would import PyTorch to read it, and drop its clients meanwhile."""
    from distributed.protocol.pickle import dumps

    return client.submit(lambda sealed: pickle.loads(sealed)(), dumps(work), pure=False)


def _result(client: Any, future: Any) -> Any:
    """Left to itself, Dask waits for ever for a worker to join, or for a paused one to go on."""
    from distributed import KilledWorker

    advice = (
        "The likely cause is memory: each worker holds a whole model. Start fewer workers, with "
        "`--memory-limit 0`, and repeat the command: finished work is cached."
    )
    last_seen = time.monotonic()
    while not future.done():
        with suppress(TimeoutError):
            future.exception(timeout=WAIT / 30)
        if future.done() or _has_workers(client):
            last_seen = time.monotonic()
        elif time.monotonic() - last_seen > WAIT:
            raise SlantError(f"No Dask worker is left: all have died or paused. {advice}")
    if future.cancelled():
        raise SlantError("The Dask scheduler has gone. Start it again, and repeat the command.")
    if isinstance(error := future.exception(), KilledWorker):
        raise SlantError(f"Each Dask worker that took a job died. {advice}") from error
    return future.result()


def _has_workers(client: Any) -> bool:
    """One that Dask has paused for its memory counts until its job ends."""
    return any(
        worker["status"] == "running" or worker["metrics"]["task_counts"].get("executing")
        for worker in client.scheduler_info(n_workers=-1)["workers"].values()
    )


def _weights(model: Model) -> str:
    return digest(list(model.parameters()))


def _work(job: Callable[[Model], T], *which: str) -> T:
    with _turn:
        return job(_loaded(*which))


@functools.lru_cache(maxsize=1)
def _loaded(name: str, dtype: str, weights: str) -> Model:
    if _weights(model := load(name, os.environ.get("SLANT_DEVICE"), dtype)) != weights:
        raise SlantError(
            f"A worker's copy of {name} has other weights than yours. Save any changes as a "
            "checkpoint that the workers can read, and load that."
        )
    return model
