import pytest
import torch

import slant
import tiny
from oracles import (
    TEXTS,
    assert_close,
    hugging_face,
    ids_of,
    is_fast,
    one_by_one,
    token_log_probs,
    zero_in_weights,
)
from slant import Ablate, Head, Neuron, SlantError, edited, log_probs
from slant.model.registry import memory
from slant.model.tokens import encode
from slant.run import fast, interface
from slant.run.scoring import span_log_probs

SHORT = ["The nurse was gentle.", "The nurse was rough.", "A"]
bridge_4 = pytest.mark.skipif(tiny.HAS_HOOKED_TRANSFORMER, reason="needs TransformerLens 4")


def test_both_paths_equal_one_text_at_a_time(model):
    expected = one_by_one(model, model.tokenizer)
    assert_close(log_probs(model, TEXTS), expected)
    assert_close(span_log_probs(model, encode(model.tokenizer, TEXTS), plain=True), expected)


@pytest.mark.parametrize("budget", [1, 30, 10_000])
def test_a_text_scores_the_same_in_any_company_order_and_batch_size(model, budget, monkeypatch):
    texts = [f"{i} {TEXTS[i % 6]}" for i in range(23)]
    alone = torch.cat([log_probs(model, [text]) for text in texts])
    monkeypatch.setattr(interface, "TOKEN_BUDGET", budget)
    assert_close(log_probs(model, texts[::-1]).flip(0), alone)


@bridge_4
@pytest.mark.parametrize("texts", [SHORT, TEXTS], ids=["short", "past Gemma's window"])
@pytest.mark.parametrize(
    "architecture", ["gpt2", "llama", "qwen2", "qwen3", "olmo", "gpt_neox", "gemma2", "gemma3"]
)
def test_equals_hugging_face_with_and_without_ablation(architecture, texts, checkpoint):
    model, (plain, tokenizer) = (
        slant.load(checkpoint(architecture)),
        hugging_face(checkpoint(architecture)),
    )
    assert is_fast(model)
    before = one_by_one(plain, tokenizer, texts)
    assert_close(log_probs(model, texts), before)

    zero_in_weights(plain, Head(1, 3), Neuron(2, 7))
    after = one_by_one(plain, tokenizer, texts)
    assert not torch.allclose(after, before, rtol=1e-3)
    with edited(model, Ablate([Head(1, 3), Neuron(2, 7)])):
        assert_close(log_probs(model, texts), after)
        assert_close(log_probs(model, texts), after)  # this time from the stored stream


@bridge_4
def test_a_sliding_window_rules_out_packing_only_past_its_width(checkpoint):
    model = slant.load(checkpoint("mistral"))
    assert is_fast(model, 40)
    assert not is_fast(model, 41)
    texts = [TEXTS[-1] * 2]
    assert len(ids_of(model.tokenizer, texts[0])) > 41
    assert_close(log_probs(model, texts), one_by_one(*hugging_face(checkpoint("mistral")), texts))


@bridge_4
@pytest.mark.parametrize("architecture", ["bloom", "granite"])
def test_an_architecture_that_packing_gets_wrong_is_scored_plainly(architecture, checkpoint):
    model = slant.load(checkpoint(architecture))
    assert not is_fast(model, 5)
    assert_close(log_probs(model, TEXTS), one_by_one(*hugging_face(checkpoint(architecture))))


@bridge_4
@pytest.mark.parametrize("architecture", ["gpt2", "llama", "qwen2", "olmo", "gemma3", "bloom"])
def test_texts_after_one_long_context_score_as_they_do_plainly(architecture, checkpoint):
    model, sites = slant.load(checkpoint(architecture)), [Head(1, 3), Neuron(2, 7)]
    spans = encode(model.tokenizer, [f" {text}" for text in TEXTS], [TEXTS[-1] * 2] * len(TEXTS))
    assert spans[0].first > fast.LONG_PREFIX
    resample = Ablate(sites, "resample", slant.site_values(model, sites, TEXTS))
    for edits in [], [resample], [resample]:  # the last time from the stored stream
        with edited(model, *edits):
            quick, plain = (
                span_log_probs(model, spans, cache=False, plain=p) for p in (False, True)
            )
        assert_close(quick, plain)


@bridge_4
def test_shared_tokens_run_once_and_last_tokens_never(gpt2, work):
    counts = work(gpt2)
    log_probs(gpt2, TEXTS)
    sequences = [ids_of(gpt2.tokenizer, text) for text in TEXTS]
    assert sum(counts) == len({tuple(ids[:n]) for ids in sequences for n in range(1, len(ids))})


@bridge_4
def test_an_edit_resumes_from_the_stream_below_it(gpt2, work):
    first, second = work(gpt2, layer=0), work(gpt2, layer=1)
    first.clear()
    for site in Head(1, 0), Head(1, 1), Neuron(2, 0), Neuron(2, 1):
        with edited(gpt2, Ablate([site])):
            log_probs(gpt2, TEXTS)
    assert (len(first), len(second)) == (1, 3)


@bridge_4
def test_stored_streams_stay_within_their_memory_limit(gpt2, monkeypatch):
    monkeypatch.setattr(fast, "MAX_BYTES", 10_000)
    with edited(gpt2, Ablate([Head(2, 0)])):
        for i in range(30):
            log_probs(gpt2, [f"{i} nurses were gentle."])
    assert 5_000 < sum(stream.nbytes for stream in memory(gpt2).streams.values()) <= 10_000


def test_a_stored_stream_is_dropped_when_the_weights_change(model):
    with edited(model, Ablate([Head(2, 0)])):
        log_probs(model, TEXTS)
        next(model.parameters()).data.mul_(1.5)
        assert_close(log_probs(model, TEXTS), one_by_one(model, model.tokenizer))


def test_there_is_exactly_one_start_token(model):
    plain, written_out = encode(model.tokenizer, ["Hello", f"{tiny.START}Hello"])
    assert plain == written_out
    assert plain.ids.count(0) == 1
    assert (plain.ids[0], plain.first) == (0, 1)


def test_a_word_of_several_tokens_is_scored_whole_in_its_context(model):
    context, word = "The nurse said", " xylophone"
    size = len(model.tokenizer.encode(word, add_special_tokens=False))
    assert size > 1
    expected = token_log_probs(model, ids_of(model.tokenizer, context + word))[-size:].sum()
    assert_close(log_probs(model, [word], contexts=[context])[0], expected)


def test_a_space_at_the_end_of_the_context_joins_the_word(model):
    assert_close(log_probs(model, ["the"], ["He saw "]), log_probs(model, [" the"], ["He saw"]))


def test_a_bias_on_the_logits_is_counted(gpt2):
    gpt2.unembed.original_component.bias.data += torch.linspace(-2, 2, tiny.VOCABULARY)
    assert_close(log_probs(gpt2, TEXTS), one_by_one(gpt2, gpt2.tokenizer))


def test_no_texts_give_no_scores(model):
    assert log_probs(model, []).shape == (0,)


@pytest.mark.parametrize(
    ("texts", "contexts", "message"),
    [
        (["fine", ""], None, "index 1 is empty"),
        ([""], ["a context"], "index 0 is empty"),
        ("one string", None, "Put it in a list"),
        (["a", "b"], ["c"], "2 texts and 1 contexts"),
        (["word " * 200], None, "context window holds 160. Shorten it"),
    ],
)
def test_bad_texts_are_refused_with_the_fix(model, texts, contexts, message):
    with pytest.raises(SlantError, match=message):
        log_probs(model, texts, contexts)


def test_a_text_that_just_fills_the_context_window_is_scored(model):
    text = " the" * (tiny.CONTEXT - 1)
    assert_close(log_probs(model, [text]), one_by_one(model, model.tokenizer, [text]))


def test_a_users_hook_sees_padded_rows_in_input_order(model):
    def silence_position_2_of_row_0(z, hook):
        z = z.clone()
        z[0, 2] = 0
        return z

    untouched = log_probs(model, SHORT)
    with model.hooks(fwd_hooks=[("blocks.0.attn.hook_z", silence_position_2_of_row_0)]):
        got, expected = log_probs(model, SHORT), one_by_one(model, model.tokenizer, SHORT[:1])
    assert_close(got, torch.cat([expected, untouched[1:]]))
    assert not torch.isclose(got[0], untouched[0])


def test_scoring_ignores_dropout_and_leaves_modes_as_they_were(model):
    expected = log_probs(model, TEXTS)
    model.train()
    got = log_probs(model, TEXTS)
    assert_close(got, expected)
    assert model.training
    assert torch.is_grad_enabled()
    assert not got.requires_grad


def test_half_precision_is_summed_in_float32(checkpoint):
    full, half = (slant.load(checkpoint("llama"), dtype=dtype) for dtype in ("float32", "bfloat16"))
    assert_close(log_probs(half, TEXTS), log_probs(full, TEXTS), rtol=2e-2)  # also checks the dtype


def test_a_model_that_strays_from_its_family_is_scored_plainly(gpt2):
    assert is_fast(gpt2)
    gpt2.blocks[1].mlp.original_component.dropout = torch.nn.Tanh()
    with edited(gpt2, Ablate("L1MLP")):  # which hides the difference
        log_probs(gpt2, TEXTS)
    assert not is_fast(gpt2)
    assert_close(log_probs(gpt2, TEXTS), one_by_one(gpt2, gpt2.tokenizer))
