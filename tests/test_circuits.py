"""Edge scores and circuit evaluation, against a naive version, on every supported architecture."""

from contextlib import nullcontext

import numpy as np
import pytest
import torch
import transformers as hf

import edge_oracle as oracle
import slant
import tiny
from oracles import is_fast
from slant import Edge, SlantError
from slant.circuits import attribution, evaluation, first_order
from slant.circuits.circuit import Circuit
from slant.circuits.faithfulness import SHARES, Task
from slant.circuits.graph import Graph
from slant.model.weights import rewritten

ROWS = [  # of several lengths, differing at the start, the middle, the end, and in two places
    ("X went out", "Y went out", "the", "a"),
    ("It was X and then", "It was Y and then", "a", "the"),
    ("It was Z and then", "It was Q and then", ["of", "to", "in"], ["and", "the"]),
    ("After a long, slow day at the market:X", "After a long, slow day at the market:Z", "of", "a"),
    ("X and Y or", "Y and X or", "to", "in"),
]
VARIANTS = {
    "gpt2": {},
    "llama": {},
    "mistral": {},
    "qwen2": {},
    "olmo": {},
    "olmo-clipped": {"clip_qkv": 1.0},
    "qwen3": {},
    "gpt_neox": {},
    "gpt_neox-serial": {"use_parallel_residual": False},
    "gemma2": {"attn_logit_softcapping": 0.3, "final_logit_softcapping": 6.0},
    "gemma3": {},
}


def load_pairs(model, rows=ROWS):
    columns = ("clean", "corrupted", "correct", "incorrect")
    return slant.load_pairs(model, [dict(zip(columns, row, strict=True)) for row in rows])


@pytest.fixture(scope="module", params=VARIANTS)
def both(request, checkpoint, tmp_path_factory):
    """slant's model and Hugging Face's. New models' norms and biases are trivial, so shake them."""
    source, folder = checkpoint(request.param.split("-")[0]), tmp_path_factory.mktemp("shaken")
    plain = hf.AutoModelForCausalLM.from_pretrained(
        source, attn_implementation="eager", **VARIANTS[request.param]
    )
    torch.manual_seed(1)
    for weight in plain.parameters():
        weight.data += 0.3 * torch.randn_like(weight) * (weight.ndim == 1)
    plain.save_pretrained(folder)
    hf.AutoTokenizer.from_pretrained(source).save_pretrained(folder)
    model = slant.load(folder, device="cpu")
    assert is_fast(model)
    return model, plain


@pytest.mark.parametrize(
    ("settings", "alphas"),
    [
        ({}, [0, 0.2, 0.4, 0.6, 0.8]),
        ({"steps": 2, "first_step": 1}, [0.5, 1]),
        ({"method": "eap"}, [1]),
    ],
)
def test_scores_equal_naive_autograd(both, settings, alphas):
    (model, plain), pairs = both, load_pairs(both[0])
    scores = slant.edge_scores(model, pairs, **settings)
    naive = torch.stack([oracle.edge_scores(plain, p, alphas, scores.sites) for p in pairs.rows])
    assert naive.mean(0).abs().max() > 0.05
    np.testing.assert_allclose(scores.values, naive.mean(0), atol=2e-5)
    np.testing.assert_allclose(scores.errors, naive.std(0) / len(pairs) ** 0.5, atol=2e-5)


def test_all_edges_give_the_clean_metric_and_none_the_corrupted_one(both):
    (model, plain), pairs = both, load_pairs(both[0])
    task = Task(model, pairs)
    for side, edges, known in (0, task.graph.edges, task.full), (1, [], task.empty):
        logits = [plain(torch.tensor([pair[side]])).logits[0, -1].detach() for pair in pairs.rows]
        expected = [
            x[list(pair.correct)].logsumexp(0) - x[list(pair.incorrect)].logsumexp(0)
            for x, pair in zip(logits, pairs.rows, strict=True)
        ]
        circuit = Circuit(task.graph, dict.fromkeys(edges, 1.0))
        np.testing.assert_allclose(task.metric(circuit), expected, atol=1e-4)
        np.testing.assert_allclose(known, expected, atol=1e-4)


@pytest.mark.parametrize("share", [0.25, 0.7])
def test_a_circuit_equals_naive_patching_and_pruning_changes_nothing(both, share):
    (model, plain), pairs = both, load_pairs(both[0])
    task = Task(model, pairs)
    edges, values = task.graph.edges, np.random.default_rng(0).random(len(task.graph.edges))
    outside = [edge for edge, value in zip(edges, values, strict=True) if value <= 1 - share]
    expected = [oracle.patched_metric(plain, pair, outside) for pair in pairs.rows]
    whole = Circuit(task.graph, dict.fromkeys(set(edges) - set(outside), 1.0))
    pruned = Circuit.top(task.graph, values, len(whole))
    assert share > 0.5 or len(pruned) < len(whole)
    assert np.abs(expected - task.empty).max() > 0.01
    np.testing.assert_allclose(task.metric(whole), expected, atol=1e-4)
    if "gemma" in plain.config.model_type:  # where even an unread head moves its layer's norm
        outside = set(edges) - set(pruned.edges)
        expected = [oracle.patched_metric(plain, pair, outside) for pair in pairs.rows]
    np.testing.assert_allclose(task.metric(pruned), expected, atol=1e-4)


def test_exact_scores_equal_naive_patching(both):
    (model, plain), pairs = both, load_pairs(both[0], ROWS[1:3])
    scores = slant.edge_scores(model, pairs, "exact")
    clean = np.mean([oracle.patched_metric(plain, pair, []) for pair in pairs.rows])
    some = scores.sites[::11] + scores.sites[-1:]
    for edge in some:
        patched = np.mean([oracle.patched_metric(plain, pair, [edge]) for pair in pairs.rows])
        assert scores[edge] == pytest.approx(clean - patched, abs=1e-4)
    for method in "exact", "eap":
        every = slant.edge_scores(model, pairs, method)
        few = slant.edge_scores(model, pairs, method, edges=map(str, some[::-1]))
        assert [few[e] for e in some] == pytest.approx([every[e] for e in some], abs=1e-5)


def test_the_completeness_error_falls_with_more_steps(gpt2):
    pairs = load_pairs(gpt2, ROWS[:1])
    coarse, fine = (slant.edge_scores(gpt2, pairs, steps=n).completeness_error for n in (2, 1000))
    assert fine < 0.01 < coarse
    assert "Completeness error" in repr(slant.edge_scores(gpt2, pairs))


def test_batching_changes_nothing(gpt2, monkeypatch, tmp_path):
    def measure():
        pairs = load_pairs(gpt2)
        scores, task = slant.edge_scores(gpt2, pairs), Task(gpt2, pairs)
        circuits = [Circuit.top(task.graph, scores.values, n) for n in (100, 150)]
        return np.concatenate([scores.values, *map(task.metric, circuits)])

    together = measure()
    monkeypatch.setenv("SLANT_CACHE", str(tmp_path / "other"))
    monkeypatch.setattr(attribution, "PAIRS_CACHED_TOGETHER", 2)
    monkeypatch.setattr(evaluation, "MAX_BYTES", 0)
    monkeypatch.setattr(first_order, "ROWS", 9)
    for module in attribution, evaluation:
        monkeypatch.setattr(module, "TOKEN_BUDGET", 1)
    np.testing.assert_allclose(measure(), together, atol=1e-4)


@pytest.mark.parametrize("name", ["gpt2", "olmo", "granite"])
@pytest.mark.parametrize("off", [torch.no_grad, torch.inference_mode])
def test_gradient_methods_work_with_gradients_off_and_leave_no_trace(checkpoint, name, off):
    model = slant.load(checkpoint(name), device="cpu")
    with off():
        pairs = load_pairs(model)
        for method in slant.edge_scores, slant.neuron_scores, slant.gradient_scores:
            assert method(model, pairs).values.any()
        assert not torch.is_grad_enabled()
    assert all(weight.grad is None for weight in model.parameters())


def test_an_ablation_in_force_is_honoured_and_never_served_the_unedited_scores(gpt2):
    pairs, edit = load_pairs(gpt2), slant.Ablate([slant.Head(1, 2), slant.Neuron(1, 3)])
    before = slant.edge_scores(gpt2, pairs)
    with slant.edited(gpt2, edit):
        under_edit = slant.edge_scores(gpt2, pairs)
    block = gpt2.blocks[1]
    block.attn.o.original_component.weight.data[16:24] = 0
    block.mlp.out.original_component.weight.data[3] = 0
    assert under_edit[Edge("a1.h2->logits")] == 0 != before[Edge("a1.h2->logits")]
    np.testing.assert_allclose(under_edit.values, slant.edge_scores(gpt2, pairs).values, atol=1e-5)


@pytest.mark.parametrize("made_inside", [False, True])
def test_a_task_measures_the_model_as_it_is_at_each_call(gpt2, monkeypatch, tmp_path, made_inside):
    pairs, graph = load_pairs(gpt2), Graph.of(gpt2.cfg)
    circuit = Circuit.top(graph, np.cos(np.arange(len(graph.edges))), 150)

    def measure(task):
        return np.stack([task.full, task.empty, task.metric(circuit)])

    def halved(weights):
        return [(name, weight / 2) for name, weight in weights.items()]

    changes = {
        "weights": lambda: rewritten(gpt2, 1, halved),
        "ablation": lambda: slant.edited(gpt2, slant.Ablate([slant.Head(1, 2)])),
        "none": nullcontext,
    }
    expected = {}
    for name, change in changes.items():
        with change():
            expected[name] = measure(Task(gpt2, pairs))
    assert len({found.tobytes() for found in expected.values()}) == 3

    monkeypatch.setenv("SLANT_CACHE", str(tmp_path / "other"))
    with changes["ablation" if made_inside else "none"]():
        task = Task(gpt2, pairs)
    for name, change in changes.items():
        with change():
            np.testing.assert_array_equal(measure(task), expected[name])
    np.testing.assert_array_equal(measure(Task(gpt2, pairs)), expected["none"])  # from the disk


def test_changes_that_no_edge_could_carry_are_refused(gpt2):
    pairs = load_pairs(gpt2)
    with (
        slant.edited(gpt2, slant.Project(1, [1.0] * 32)),
        pytest.raises(SlantError, match="Project"),
    ):
        slant.edge_scores(gpt2, pairs)
    with slant.edited(gpt2, slant.Ablate("L1ATT")), pytest.raises(SlantError, match="no edge"):
        slant.edge_scores(gpt2, pairs)
    hook = ("blocks.1.hook_resid_pre", lambda stream, hook: 2 * stream)
    with gpt2.hooks([hook]), pytest.raises(SlantError, match="hooks that change the stream"):
        slant.edge_scores(gpt2, pairs)


def everything(model, pairs):
    task, few = Task(model, pairs), ["input->a1.h1<k>", "a0.h2->m1", "m1->logits"]
    scores = slant.edge_scores(model, pairs, steps=2).values
    circuit = Circuit.top(task.graph, np.cos(np.arange(len(scores))), 150)
    exact = slant.edge_scores(model, pairs, "exact", edges=few).values
    return np.concatenate([scores, exact, task.full, task.empty, task.metric(circuit)])


def test_under_a_hook_the_plain_path_gives_what_the_fast_one_does_under_its_edit(both):
    model, pairs = both[0], load_pairs(both[0], [*ROWS, ("X is", "Y is", "forgetful", "a")])
    with slant.edited(model, slant.Ablate("L1H2")):
        expected = everything(model, pairs)
    silence = slant.Hook(
        "blocks.1.attn.hook_z", lambda z, hook: z.index_fill(2, torch.tensor(2), 0)
    )
    with slant.edited(model, silence):
        np.testing.assert_allclose(everything(model, pairs), expected, atol=2e-4)


@pytest.mark.parametrize("name", ["granite", "phi3", "mistral", "strayed"])
def test_the_plain_path_takes_models_and_prompts_that_the_fast_one_cannot(checkpoint, name):
    model = slant.load(checkpoint("gpt2" if name == "strayed" else name), device="cpu")
    if name == "strayed":
        model.blocks[1].mlp.original_component.dropout = torch.nn.Tanh()
    long = " and" * tiny.CONFIGS["mistral"][1]["sliding_window"] if name == "mistral" else " is"
    pairs = load_pairs(model, [(f"X{long}", f"Y{long}", "a", "the")])
    assert not is_fast(model, pairs.longest)
    task, (pair,) = Task(model, pairs), pairs.rows
    for ids, edges in (pair.clean, task.graph.edges), (pair.corrupted, []):
        logits = model(torch.tensor([ids]))[0, -1].detach()
        expected = float(logits[pair.correct] - logits[pair.incorrect])
        circuit = Circuit(task.graph, dict.fromkeys(edges, 1.0))
        assert task.metric(circuit) == pytest.approx([expected], abs=1e-4)
    coarse, fine = (slant.edge_scores(model, pairs, steps=n).completeness_error for n in (20, 200))
    assert fine < coarse / 5


def test_a_design_whose_edges_would_not_be_exact_is_refused_by_name(tmp_path):
    model = slant.load(tiny.save_checkpoint("granite", tmp_path, residual_multiplier=0.3))
    for method in slant.edge_scores, slant.find_circuit:
        with pytest.raises(SlantError, match="granite"):
            method(model, load_pairs(model))


def test_a_parallel_mlp_has_no_edge_from_its_own_layers_heads(checkpoint, tmp_path):
    model = slant.load(checkpoint("gpt_neox"))
    circuit = slant.find_circuit(model, pairs := load_pairs(model, ROWS[:1]))
    assert Edge("a0.h1->m1") in circuit.graph.edges
    assert Edge("a1.h1->m1") not in circuit.graph.edges
    with pytest.raises(SlantError, match="beside its layer's heads"):
        slant.edge_scores(model, pairs, "exact", edges=["a1.h1->m1"])
    circuit.save(tmp_path / "circuit.json")
    assert slant.load_circuit(tmp_path / "circuit.json") == circuit


def test_faithfulness_is_undefined_where_clean_and_corrupted_barely_differ(gpt2):
    clean, corrupted, *answers = ROWS[0]
    cancelling = load_pairs(gpt2, [ROWS[0], (corrupted, clean, *answers)])
    circuit = slant.find_circuit(gpt2, load_pairs(gpt2, ROWS[:1]))
    assert str(slant.faithfulness(gpt2, cancelling, circuit)) == "undefined"
    with pytest.raises(SlantError, match=r"score alike.*undefined.*edge_scores"):
        slant.find_circuit(gpt2, cancelling)
    assert slant.edge_scores(gpt2, cancelling).values.any()


def test_the_search_stops_where_one_edge_fewer_would_miss(gpt2):
    pairs = load_pairs(gpt2, ROWS[:1])
    scores, task = slant.edge_scores(gpt2, pairs), Task(gpt2, pairs)
    circuit = slant.find_circuit(gpt2, pairs, scores, target=0.9)
    rank = int((np.abs(scores.values) >= min(map(abs, circuit.scores.values()))).sum())
    smaller = Circuit.top(task.graph, scores.values, rank - 1)
    assert task.faithfulness(smaller).value < 0.9 <= task.faithfulness(circuit).value


def test_cpr_and_cmd_are_the_areas_under_the_curve(gpt2):
    pairs = load_pairs(gpt2, ROWS[:1])
    scores, task = slant.edge_scores(gpt2, pairs), Task(gpt2, pairs)
    heights = np.array([draws[0] for draws in task.curve(scores).values()])
    assert (heights[0], heights[-1]) == pytest.approx((0, 1), abs=1e-4)
    areas = task.areas(scores)
    assert areas["CPR"].value == pytest.approx(np.trapezoid(heights, SHARES))
    assert areas["CMD"].value == pytest.approx(np.trapezoid(abs(1 - heights), SHARES))


def test_bad_arguments_are_named(gpt2):
    pairs, other = load_pairs(gpt2), Circuit(Graph(2, 4, 4), {})
    calls = {
        "Did you mean 'eap-ig'": lambda: slant.edge_scores(gpt2, pairs, "eapig"),
        "0 steps": lambda: slant.edge_scores(gpt2, pairs, steps=0),
        "m7->logits is out of range": lambda: slant.edge_scores(gpt2, pairs, edges=["m7->logits"]),
        "slant.load_pairs": lambda: slant.edge_scores(gpt2, "pairs.csv"),
        "The target is 80": lambda: slant.find_circuit(gpt2, pairs, target=80),
        "model that it was found in": lambda: slant.faithfulness(gpt2, pairs, other),
        "is not a site": lambda: slant.Ablate([Edge("m0->m1")]),
    }
    for message, call in calls.items():
        with pytest.raises(SlantError, match=message):
            call()
