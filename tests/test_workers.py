"""A sweep on Dask ends with a result or a plain error, whatever becomes of the workers."""

import re
import shlex
import socket
import sys
import threading
from contextlib import ExitStack
from pathlib import Path

import psutil
import pytest

from slant import SlantError
from slant.run import jobs
from slant.storage.files import ROOT

pytestmark = pytest.mark.extras


@pytest.fixture
def cluster(monkeypatch):
    """A scheduler and a worker in this process, so that neither has PyTorch to import."""
    import dask
    from distributed import LocalCluster

    monkeypatch.setattr(jobs, "WAIT", 2)
    impatient = {"distributed.scheduler.allowed-failures": 0}
    impatient["distributed.comm.timeouts.connect"] = 2
    local = {"processes": False, "protocol": "tcp", "host": "127.0.0.1", "dashboard_address": None}
    with (
        dask.config.set(impatient),
        LocalCluster(n_workers=1, threads_per_worker=1, memory_limit=0, **local) as running,
    ):
        monkeypatch.setenv("SLANT_SCHEDULER", running.scheduler_address)
        yield running


@pytest.mark.parametrize(
    ("mishap", "message"),
    [
        ("leaves", "No Dask worker is left.*memory"),
        ("pauses", "No Dask worker is left.*memory"),
        ("dies", "Each Dask worker that took a job died.*memory"),
        ("loses its scheduler", "The Dask scheduler has gone"),
    ],
)
def test_a_sweep_whose_last_worker_is_lost_says_so(cluster, gpt2, monkeypatch, mishap, message):
    from distributed import Status

    scheduler, (worker,) = cluster.scheduler, cluster.workers.values()
    ended = threading.Event()

    async def happen():
        if mishap == "pauses":
            worker.status = Status.paused
        elif mishap == "loses its scheduler":
            await scheduler.close()
        else:
            await scheduler.remove_worker(
                worker.address, expected=mishap == "leaves", stimulus_id=""
            )

    def load(*_):
        cluster.sync(happen)
        ended.wait(0 if mishap == "pauses" else 10)

    monkeypatch.setattr(jobs, "_loaded", load)
    with pytest.raises(SlantError, match=message):
        jobs.run(gpt2, [repr] * 3, "Jobs")
    ended.set()


def test_a_long_job_is_waited_for_and_a_jobs_own_error_is_raised(cluster, gpt2, monkeypatch):
    monkeypatch.setattr(jobs, "_loaded", lambda *_: threading.Event().wait(jobs.WAIT + 1))
    assert jobs.run(gpt2, [repr], "Jobs") == ["False"]
    monkeypatch.setattr(jobs, "_loaded", lambda *_: "/no/such/file")
    with pytest.raises(FileNotFoundError):
        jobs.run(gpt2, [open], "Jobs")


def test_the_manuals_commands_give_workers_that_do_a_sweep(gpt2, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = str(spare.getsockname()[1])
    manual = (ROOT / "docs" / "running.md").read_text(encoding="utf-8").replace("8786", port)
    started = []
    with ExitStack() as stack:
        for command in re.findall(r"^\.venv/bin/(dask .*) &$", manual, re.MULTILINE):
            program, *arguments = shlex.split(command)
            process = psutil.Popen([Path(sys.executable).with_name(program), *arguments])
            started.append(stack.enter_context(process))
            stack.callback(process.terminate)
        monkeypatch.setenv("SLANT_SCHEDULER", address := f"tcp://127.0.0.1:{port}")
        assert jobs.run(gpt2, [lambda model: model.cfg.n_layers], "Jobs") == [gpt2.cfg.n_layers]
        with jobs.connect(address) as client:
            workers = client.scheduler_info()["workers"].values()
            assert not client.run_on_scheduler(lambda: "torch" in sys.modules)
        assert not any(worker["memory_limit"] for worker in workers)
        family = [each for first in started for each in (first, *first.children(recursive=True))]
        ports = [c for each in family for c in each.net_connections() if c.status == "LISTEN"]
        assert {each.laddr.ip for each in ports} == {"127.0.0.1"}
