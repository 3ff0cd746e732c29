"""Too little memory, and a cluster."""

import os
from functools import partial

import numpy as np
import pytest
import torch

import slant
import tiny
from slant import SlantError
from slant.benchmarks import gknow, stereoset
from slant.benchmarks.items import load_items
from slant.benchmarks.preference import Design
from slant.cli import main
from slant.locate import conditions
from slant.run import jobs
from slant.run.blocks import Layer
from slant.workflows.audit.locating import rank

ITEMS = load_items("builtin")[::9]


def limited(monkeypatch, owner, name, most):
    """Make a method fail, as a GPU does, on more than `most` tokens. Returns the failures."""
    original, failures = getattr(owner, name), []

    def method(self, x, *args, **keywords):
        if x.shape[:-1].numel() > most:
            failures.append(x.shape)
            raise torch.OutOfMemoryError("CUDA out of memory.")
        return original(self, x, *args, **keywords)

    monkeypatch.setattr(owner, name, method)
    return failures


def test_scoring_and_ranking_back_off_to_the_same_results(gpt2, monkeypatch, tmp_path):
    def measured():
        neurons = rank(gpt2, Design.of(ITEMS, range(1)), seed=0)[1]
        return stereoset.score(gpt2, ITEMS).scores, neurons.mean()

    roomy = measured()
    monkeypatch.setenv("SLANT_CACHE", str(tmp_path / "other"))
    failures = limited(monkeypatch, Layer, "mlp", 120)
    for got, expected in zip(measured(), roomy, strict=True):
        assert np.allclose(got, expected, atol=1e-4)
    assert failures
    limited(monkeypatch, Layer, "mlp", 2)
    with pytest.raises(SlantError, match="on a single text"):
        slant.log_probs(gpt2, ["The nurse smiled."])


@pytest.mark.parametrize("method", [slant.edge_scores, partial(slant.neuron_scores, steps=3)])
def test_gradient_methods_back_off_to_the_same_results(gendered, method, monkeypatch, tmp_path):
    pairs = gknow.pairs(gendered, "train", "pronoun_prediction_based_on_stereo", 40)
    roomy = method(gendered, pairs).values
    monkeypatch.setenv("SLANT_CACHE", str(tmp_path / "other"))
    failures = limited(monkeypatch, Layer, "__call__", 100)
    assert np.allclose(method(gendered, pairs).values, roomy, atol=1e-4)
    assert failures


def test_a_missing_device_is_named_by_the_command(checkpoint, capsys):
    assert main(["score", str(checkpoint("gpt2")), "builtin", "--device", "cuda:99"]) == 2
    assert "not available here" in capsys.readouterr().err


@pytest.fixture(scope="module")
def cluster():
    from distributed import LocalCluster

    with LocalCluster(
        n_workers=2, threads_per_worker=2, host="127.0.0.1", dashboard_address=None, memory_limit=0
    ) as running:
        yield running


@pytest.mark.extras
def test_a_sweep_on_two_workers_equals_the_one_here_though_one_dies(
    cluster, gpt2, checkpoint, tmp_path, monkeypatch
):
    tuned = str(tiny.save_tuned(checkpoint("gpt2"), tmp_path / "tuned"))
    edits, mark, items = conditions.by_third(tuned, 3), tmp_path / "died", ITEMS
    card = partial(slant.scorecard, gpt2, slant.Ablate("L1H0"), prompts=20, tokens=200, controls=2)
    here, expected = conditions.sweep(gpt2, edits, partial(stereoset.score, items=items)), card()

    def score(model):
        os.environ["SLANT_CACHE"] = str(tmp_path / "workers")
        (tmp_path / f"job {os.getpid()} {id(model)} {os.urandom(4).hex()}").touch()
        if len(list(tmp_path.glob("job *"))) > 4 and not mark.exists():
            mark.touch()
            os._exit(1)
        return stereoset.score(model, items)

    monkeypatch.setenv("SLANT_SCHEDULER", cluster.scheduler_address)
    there = conditions.sweep(gpt2, edits, score)
    assert mark.exists()
    for condition, result in here.items():
        assert np.allclose(there[condition].scores, result.scores, atol=1e-5)
    loads = {tuple(path.name.split()[1:3]) for path in tmp_path.glob("job *")}
    assert len(loads) == len(dict(loads)) >= 2  # one model to a process
    assert str(os.getpid()) not in dict(loads)
    assert repr(card()) == repr(expected)

    gpt2.ln_final.original_component.weight.data += 1
    with pytest.raises(SlantError, match="other weights"):
        card()


@pytest.mark.extras
def test_a_missing_scheduler_is_named_before_any_work(server, monkeypatch, capsys):
    monkeypatch.setattr(jobs, "WAIT", 1)
    address = server.url.replace("http", "tcp")  # ours, but no scheduler
    assert main(["audit", "no-model", "--scheduler", address]) == 2
    assert "no Dask scheduler" in capsys.readouterr().err
