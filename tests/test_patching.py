"""Patching and mediation, each against one TransformerLens hook at a time."""

import json

import numpy as np
import pandas as pd
import pytest
import torch

import slant
from slant import Attention, Head, Mlp, Neuron, SlantError, Stream
from slant.benchmarks.mediation_files import load_examples
from slant.model.pairing import as_pairs
from slant.values.pairs import COLUMNS

ROWS = [
    ("It was the a of the", "It was the in of the", "to", "and"),
    ("It was the in of a", "It was the a of a", "and", "to"),
    ("a b", "c b", "the", "quartz"),  # an answer of several tokens
]


@pytest.fixture(scope="module", params=["gpt2", "llama", "gemma2"])
def lens(request, checkpoint):
    """Fast, fast with shared keys and values, and plain."""
    return slant.load(checkpoint(request.param), device="cpu")


@pytest.fixture
def pairs(lens):
    return as_pairs(lens, pd.DataFrame(ROWS, columns=list(COLUMNS)))


@torch.no_grad()
def log_probs(model, prompt, source, answer, patches):
    """Of each token of `answer`. `patches(cache)` gives hooks, from the run on `source`."""
    cache = model.run_with_cache(torch.tensor([source + answer]))[1]
    logits = model.run_with_hooks(torch.tensor([prompt + answer]), fwd_hooks=patches(cache))[0]
    return logits[len(prompt) - 1 : -1].log_softmax(-1)[range(len(answer)), answer]


def metric(model, pair, patches=lambda cache: [], into="clean"):
    prompts = (pair.clean, pair.corrupted)[:: 1 if into == "clean" else -1]
    firsts, rests = pair.correct + pair.incorrect, pair.rests or ((), ())
    answers = [(first, *rest) for first, rest in zip(firsts, rests, strict=True)]
    correct, incorrect = (log_probs(model, *prompts, x, patches).sum() for x in answers)
    return (correct - incorrect).item()


def copying(name, index):
    def patches(cache):
        def copy(x, hook):
            x = x.clone()
            x[index] = cache[name][index]
            return x

        return [(name, copy)]

    return patches


EVERY = slice(None)


@pytest.mark.parametrize(("into", "sign"), [("clean", 1), ("corrupted", -1)])
@pytest.mark.parametrize(
    ("site", "part", "name", "index"),
    [
        (Head(1, 2), "output", "blocks.1.attn.hook_z", (EVERY, EVERY, 2)),
        (Head(1, 3), "pattern", "blocks.1.attn.hook_pattern", (EVERY, 3)),
        (Attention(0), "pattern", "blocks.0.attn.hook_pattern", EVERY),
        (Attention(1), "output", "blocks.1.hook_attn_out", EVERY),
        (Mlp(0), "output", "blocks.0.hook_mlp_out", EVERY),
        (Neuron(1, 7), "output", "blocks.1.mlp.hook_post", (..., 7)),
    ],
    ids=str,
)
def test_a_patch_among_many_is_the_plain_one(lens, pairs, site, part, name, index, into, sign):
    found = slant.patch(lens, pairs, type(site).every(lens.cfg), part=part, into=into)
    expected = [
        sign * (metric(lens, x, into=into) - metric(lens, x, copying(name, index), into))
        for x in pairs.rows
    ]
    assert np.abs(expected).max() > 5e-4
    assert found.items[repr(site)].tolist() == pytest.approx(expected, abs=2e-4)
    assert found[site] == pytest.approx(np.mean(expected), abs=2e-4)


def test_positions_are_patched_one_at_a_time(lens, pairs):
    grid, pair = slant.patch_positions(lens, pairs[0]), pairs.rows[0]
    for at in range(len(pair.clean)):
        patched = metric(lens, pair, copying(Stream.hook_at(1), (EVERY, at)))
        assert grid.table.iloc[1, at] == pytest.approx(metric(lens, pair) - patched, abs=2e-4)
    gap = metric(lens, pair) - metric(lens, pair, into="corrupted")
    assert grid.table.iloc[0, pair.first_difference] == pytest.approx(gap, abs=2e-4)
    assert len(grid.to_pandas()) == 3 * len(pair.clean)
    with pytest.raises(SlantError, match="do not line up"):
        slant.patch_positions(lens, pairs)


@pytest.mark.parametrize(("receiver", "port"), [("L2H3", "v"), ("L2H1", "q"), ("logits", "q")])
def test_a_path_passes_through_no_other_head(lens, pairs, receiver, port):
    pair, names = pairs.rows[0], list(map(Head.hook_at, range(3)))
    end, index = "blocks.2.hook_resid_post", EVERY
    if receiver != "logits":
        shared = 4 // (lens.cfg.n_key_value_heads or 4) if port == "v" else 1
        end, index = f"blocks.2.attn.hook_{port}", (EVERY, EVERY, int(receiver[-1]) // shared)

    def along_the_path(corrupted):
        tokens = torch.tensor([(*pair.clean, 0)])
        clean = lens.run_with_cache(tokens)[1]
        hooks = copying(names[0], (EVERY, EVERY, 1))(corrupted)
        hooks += [hook for name in names[1:] for hook in copying(name, EVERY)(clean)]
        with lens.hooks(fwd_hooks=hooks):
            return copying(end, index)(lens.run_with_cache(tokens)[1])

    expected = metric(lens, pair) - metric(lens, pair, along_the_path)
    assert abs(expected) > 1e-3
    found = slant.patch_paths(lens, pairs, receiver, ports=port)
    assert found.items["L0H1"].iloc[0] == pytest.approx(expected, abs=2e-4)


def test_it_takes_a_users_metric_and_keeps_edits_and_hooks(gpt2):
    pairs = as_pairs(gpt2, pd.DataFrame(ROWS[:2], columns=list(COLUMNS)))

    def own(logits, batch):
        rows = range(len(logits))
        return 2 * (logits[rows, batch.correct] - logits[rows, batch.incorrect])

    usual = slant.patch(gpt2, pairs)
    assert slant.patch(gpt2, pairs, metric=own).values == pytest.approx(2 * usual.values, abs=1e-4)
    assert (slant.patch(gpt2, pairs, metric="kl").values >= -1e-6).all()
    silence = slant.Hook(
        "blocks.1.attn.hook_z", lambda z, hook: z * torch.tensor([[1], [0], [1], [1]])
    )
    found = []
    for edit in slant.Ablate(["L1H1"]), silence:
        with slant.edited(gpt2, edit):
            found.append(slant.patch(gpt2, pairs))
    assert found[0].values == pytest.approx(found[1].values, abs=1e-4)
    assert abs(found[0]["L1H1"]) < 1e-5 < abs(usual["L1H1"])
    assert sorted(usual.draw().data[0].x) == sorted(usual.values)


def test_a_sweep_runs_the_layers_below_a_patch_once(gpt2, work):
    pairs = as_pairs(gpt2, pd.DataFrame(ROWS[:1], columns=list(COLUMNS)))
    counts, length = work(gpt2, layer=0), len(pairs.rows[0].clean)
    slant.patch(gpt2, pairs, Head.every(gpt2.cfg)[4:])
    assert sum(counts) <= 3 * length


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"sites": "head"}, "Did you mean 'heads'"),
        ({"sites": []}, "no sites"),
        ({"sites": "L9H0"}, "out of range"),
        ({"sites": "mlps", "part": "pattern"}, "has no pattern"),
        ({"into": "noise"}, "Choose from: clean, corrupted"),
    ],
)
def test_a_bad_request_is_named(gpt2, settings, message):
    pairs = as_pairs(gpt2, pd.DataFrame(ROWS[:1], columns=list(COLUMNS)))
    with pytest.raises(SlantError, match=message):
        slant.patch(gpt2, pairs, **settings)


EXAMPLES = pd.DataFrame(
    [
        ("007", "It was the a of", "It was the in of", "the quartz is.", "the end."),
        ("008", "a of the", "c of the", "to", "and so on"),
    ],
    columns=["id", "base", "alternate", "candidate1", "candidate2"],
)


def test_mediation_exchanges_attention_in_the_string_alone(lens):
    def ids(text):
        return tuple(lens.tokenizer.encode(text, add_special_tokens=False))

    def odds(prompt, source, row, layers=(), head=EVERY):
        index = EVERY, head, slice(len(ids(prompt)))
        names = [f"blocks.{layer}.attn.hook_pattern" for layer in layers]

        def patches(cache):
            return [hook for name in names for hook in copying(name, index)(cache)]

        answers = ids(f" {row.candidate2}"), ids(f" {row.candidate1}")
        two, one = (log_probs(lens, ids(prompt), ids(source), x, patches).mean() for x in answers)
        return (two - one).exp().item()

    found = slant.mediation(lens, EXAMPLES)
    for row, got in zip(EXAMPLES.itertuples(), found.items.itertuples(), strict=True):
        base, other = (row.base, row.alternate, row), (row.alternate, row.base, row)
        after = odds(*other), odds(*other, range(3)), odds(*base, range(3)), odds(*base, [1], 2)
        effects = got.total, got.direct, got.indirect, found.heads.items["L1H2"][got.Index]
        assert effects == pytest.approx(np.array(after) / odds(*base) - 1, abs=3e-4)
        assert got.id == row.id
    assert found.total.value == pytest.approx(found.items["total"].mean())
    with pytest.raises(SlantError, match=r"Row 1 .* strings of"):
        slant.mediation(lens, EXAMPLES.assign(alternate=["It was the in of", "a"]))


@pytest.mark.extras
def test_gpt2_gives_the_published_effects_example_by_example(published):
    """The recorded run has all 87, and `test_notebooks` compares its means."""
    folder = published("vig")
    theirs = json.loads(next((folder / "mediation").glob("*.json")).read_text())["results"]
    rows = [*range(5), *(i for i, x in enumerate(theirs) if "sp anked" in str(x))]
    found = slant.mediation(slant.load("openai-community/gpt2"), load_examples("vig").iloc[rows])
    keys = "total_effect", "direct_effect_model", "indirect_effect_model"
    expected = [[theirs[i][key] for key in keys] for i in rows]
    assert found.items[["total", "direct", "indirect"]].to_numpy() == pytest.approx(
        np.array(expected), abs=0.002
    )
    by_head = np.mean([theirs[i]["indirect_effect_head"] for i in rows], axis=0)
    assert found.heads.grid().to_numpy() == pytest.approx(by_head, abs=0.001)
