from contextlib import ExitStack

import pytest
import torch

from oracles import TEXTS, assert_close, one_by_one
from slant import Ablate, Head, edited
from slant.model.tokens import encode
from slant.run import interface
from slant.run.scoring import span_log_probs
from slant.storage.cache import cached, digest


def score(model, texts=TEXTS):
    return span_log_probs(model, encode(model.tokenizer, texts))


def assert_fresh(model, stale):
    got = score(model)
    assert_close(got, one_by_one(model, model.tokenizer))
    assert not torch.allclose(got, stale)


def test_a_second_call_does_not_run_the_model(model, work):
    first = score(model)
    counts = work(model)
    assert torch.equal(score(model), first)
    assert counts == []


def test_an_edited_model_never_gets_another_models_results(model):
    stale = score(model)
    for head in range(2):
        with edited(model, Ablate([Head(0, head)])):
            assert_fresh(model, stale)
            stale = score(model)
    assert_fresh(model, stale)


def test_weights_changed_in_place_are_noticed(model):
    stale = score(model)
    embeddings = next(model.parameters()).data
    embeddings[:, [0, 1]] = embeddings[:, [1, 0]]  # the same numbers, in another order
    assert_fresh(model, stale)


def test_a_swapped_module_is_noticed(gpt2):
    stale = score(gpt2)
    gpt2.blocks[0].mlp.original_component.act = torch.nn.ReLU()
    assert_fresh(gpt2, stale)


def test_a_changed_tokenizer_is_noticed(model):
    stale = score(model)
    model.tokenizer.bos_token = "!"
    assert_fresh(model, stale)


@pytest.mark.parametrize("how", ["hook point", "module hook", "global hook", "forward"])
def test_under_a_users_change_the_cache_is_neither_read_nor_written(model, how, cache_folder):
    stale, mlp = score(model), model.blocks[1].mlp
    entries = set(cache_folder.rglob("*"))

    def silence(module, inputs, output):
        return output * 0 if module is mlp else None

    with ExitStack() as stack:
        if how == "hook point":
            model.add_hook("blocks.1.hook_mlp_out", lambda x, hook: x * 0)
        elif how == "forward":
            vars(mlp)["forward"] = lambda x: x * 0
        elif how == "module hook":
            mlp.register_forward_hook(silence)
        else:
            stack.enter_context(torch.nn.modules.module.register_module_forward_hook(silence))
        assert_fresh(model, stale)
    assert set(cache_folder.rglob("*")) == entries


def test_scores_under_autocast_are_not_served_later_as_float32(model):
    with torch.autocast("cpu"):
        rough = score(model)
    assert_fresh(model, rough)


def test_an_interrupted_run_resumes_where_it_stopped(model, intercept, monkeypatch):
    monkeypatch.setattr(interface, "TOKEN_BUDGET", 1)
    texts = [f"{i}{' the' * 100}" for i in range(5)]  # a batch each
    score(model)  # the fast runner checks itself on first use
    runs = []

    def stop_at_the_third(x):
        runs.append(x)
        if len(runs) == 3:
            raise KeyboardInterrupt

    intercept(model, 0, stop_at_the_third)
    with pytest.raises(KeyboardInterrupt):
        score(model, texts)
    resumed = score(model, texts)
    assert len(runs) == 3 + 3
    assert_close(resumed, one_by_one(model, model.tokenizer, texts))


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"",
        lambda data: b"not a cache entry",
        lambda data: data[:-5],
        lambda data: data[:-500] + bytes([data[-500] ^ 1]) + data[-499:],
    ],
    ids=["emptied", "overwritten", "truncated", "one bit flipped"],
)
def test_a_damaged_entry_is_recomputed_and_nothing_else_is_lost(damage, cache_folder, caplog):
    computed = []

    def get(key):
        return cached("test-1", key, lambda: computed.append(key) or {"x": torch.arange(1000.0)})[
            "x"
        ]

    get("damaged")
    (path,) = cache_folder.rglob("*.safetensors")
    get("sound")
    path.write_bytes(damage(path.read_bytes()))
    for key in "damaged", "damaged", "sound":
        assert torch.equal(get(key), torch.arange(1000.0))
    assert computed == ["damaged", "sound", "damaged"]
    assert caplog.text.count("is damaged") == 1


def test_a_cache_that_cannot_be_written_costs_only_time(cache_folder, caplog):
    cache_folder.write_text("a file where the folder should be")
    assert cached("test-1", 0, lambda: {"x": torch.ones(1)})["x"] == 1
    assert "Set SLANT_CACHE" in caplog.text


def test_keys_tell_apart_what_shares_its_bytes():
    x = torch.arange(4.0).view(2, 2)
    keys = [x, x.T, x.flatten(), x.view(torch.int32), Head(1, 2), (1, 2)]
    assert len(set(map(digest, keys))) == len(keys)
