"""Whatever is done to a model, in whatever order, a cached call gives the uncached result."""

import inspect
from collections import Counter
from contextlib import ExitStack
from functools import partial

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import slant
import tiny
from oracles import TEXTS
from sentences import PRONOUNS
from slant.benchmarks import mmlu
from slant.circuits.circuit import Circuit
from slant.circuits.faithfulness import Task
from slant.locate.gradients import attribute
from slant.model import state
from slant.model.registry import memory
from slant.model.tokens import encode
from slant.repair import plain_texts
from slant.run import scoring
from slant.run.activations import pooled
from slant.storage import cache, provenance
from test_circuits import ROWS, load_pairs

CHANGES = ("head", "MLP", "mean", "project", "low rank", "Hook", "raw hook", "weights", "undo")
CALLS = ("sums", "tokens", "next", "pooled", "attribute", "edges", "neurons", "gradients")
CALLS += ("circuit", "text")


def calls_on(model):
    spans, pairs = encode(model.tokenizer, TEXTS[:3]), load_pairs(model, ROWS[:2])
    task, hook = Task(model, pairs), "blocks.2.hook_resid_post"  # it outlives every change
    circuit = Circuit.top(task.graph, np.cos(np.arange(len(task.graph.edges))), 150)
    return {
        "sums": lambda: scoring.span_log_probs(model, spans),
        "tokens": lambda: np.concatenate(scoring.span_token_log_probs(model, spans)),
        "next": lambda: scoring.next_token_log_probs(model, spans, [5, 6]),
        "pooled": lambda: pooled(model, TEXTS[:3], [hook])[hook],
        "attribute": lambda: attribute(model, spans, [1.0, -1.0, 2.0])[0].values,
        "edges": lambda: slant.edge_scores(model, pairs, steps=1).values,
        "neurons": lambda: 100 * slant.neuron_scores(model, pairs, steps=3).values,
        "gradients": lambda: slant.gradient_scores(model, pairs).values,
        "circuit": lambda: (Task(model, pairs) if state.cached is uncached else task).metric(
            circuit
        ),
        "text": lambda: np.concatenate([span.ids for span in plain_texts.plain_text(model, 0)]),
    }


def uncached(method, key, compute):
    return {name: value.detach() for name, value in compute().items()}


def outcome(call):
    try:
        return np.asarray(call())
    except slant.SlantError:  # some methods refuse some changes, and then must do so both times
        return np.zeros(0)


def change(model, name, layer, stack):
    def halve(x, hook):
        return x / 2

    hook, ones = slant.Head.hook_at(layer), partial(torch.ones, 1, 1)
    edits = {
        "head": slant.Ablate(slant.Head(layer, 1)),
        "MLP": slant.Ablate(slant.Mlp(layer)),
        "mean": slant.Ablate(slant.Neuron(layer, 2), "mean", [[3.0]]),
        "project": slant.Project(layer, torch.arange(32.0)),
        "low rank": slant.LowRank(
            [layer], ones(model.cfg.d_mlp), torch.arange(32.0) * ones(1) / 999
        ),
        "Hook": slant.Hook(hook, halve),
    }
    if name in edits:
        stack.enter_context(slant.edited(model, edits[name]))
    elif name == "raw hook":
        stack.enter_context(model.blocks[layer].mlp.register_forward_hook(lambda *x: x[2] / 2))
    elif name == "weights":  # in place, which leaves no trace but the numbers
        weight = model.blocks[layer].attn.o.original_component.weight.data
        stack.callback(weight.neg_().neg_)
    else:
        stack.close()


@pytest.mark.parametrize("call", CALLS)
def test_no_order_of_changes_gives_a_stale_result(gpt2, call, monkeypatch):
    monkeypatch.setattr(plain_texts, "SAMPLES", 2)
    calls, seen = calls_on(gpt2), set()
    changes = st.lists(st.tuples(st.sampled_from(CHANGES), st.integers(0, 2)), max_size=2)

    @settings(max_examples=8, derandomize=True, deadline=None, database=None)
    @given(st.lists(changes, min_size=3, max_size=4))
    def check(steps):
        with ExitStack() as stack:
            for step in steps:
                for name, layer in step:
                    change(gpt2, name, layer, stack)
                got = outcome(calls[call])
                with monkeypatch.context() as patch:
                    patch.setattr(state, "cached", uncached)
                    patch.setattr(memory(gpt2), "streams", type(memory(gpt2).streams)())
                    np.testing.assert_allclose(got, outcome(calls[call]), atol=1e-4)
                seen.add(got.round(2).tobytes())

    check()
    assert len(seen) > 2


def test_other_libraries_never_share_an_entry(monkeypatch):
    def get(value):
        return cache.cached("test", 0, lambda: {"x": torch.tensor(value)})["x"]

    assert (get(1), get(2)) == (1, 1)
    monkeypatch.setattr(cache, "code_version", inspect.unwrap(provenance.code_version))
    assert get(2) == 1
    monkeypatch.setattr(provenance, "version", lambda name: "another")
    assert get(3) == 3


def public_calls(model):
    pairs, edit = load_pairs(model), slant.Ablate("L1H0")
    questions = mmlu.sample(mmlu.load_mmlu("builtin-mmlu"), 4, 0, 3)
    return [
        lambda: slant.find_circuit(model, pairs[:1]),
        lambda: slant.neuron_scores(model, pairs),
        lambda: slant.score(model, PRONOUNS[:6]),
        lambda: slant.scorecard(model, edit, items=PRONOUNS[:4], prompts=4, tokens=20, controls=2),
        lambda: slant.rank_sites(model, PRONOUNS[:6]),
        lambda: slant.ablation_curve(model, {"L1H0": 2, "L2H0": 1}, pairs, [1, 2]),
        lambda: slant.audit(model, PRONOUNS[:4]),
        lambda: mmlu.score(model, questions, 0),
    ]


def test_a_public_call_hashes_each_weight_once(tmp_path, monkeypatch):
    model = slant.load(tiny.save_checkpoint("gpt2", tmp_path, n_positions=512))
    hashed, describe = Counter(), state.describe
    monkeypatch.setattr(state, "describe", lambda x: hashed.update([id(x)]) or describe(x))
    for call in public_calls(model):
        hashed.clear()
        call()
        assert set(hashed.values()) == {1}
