"""The logit lens, direct attribution, the views along a text, steering and generation."""

import numpy as np
import pandas as pd
import pytest
import torch

import slant
from planted_gender import STEREOTYPE_HEAD
from sentences import PRONOUNS
from slant import Head, SlantError, Steer
from slant.model.pairing import as_pairs
from slant.values.pairs import COLUMNS

PROMPT, WORDS = "It was the end of", [" the", " a"]


@pytest.fixture(scope="module", params=["gpt2", "llama", "olmo", "phi3"])
def lens(request, checkpoint):
    model = slant.load(checkpoint(request.param), device="cpu")
    torch.manual_seed(0)
    for name, weight in model.named_parameters():
        if "bias" in name or "ln_" in name or "norm" in name:  # these start at 0 or 1
            weight.data += (
                0.2 * torch.randn_like(weight) * ("lm_head" not in name and "unembed" not in name)
            )
    return model


def tokens_of(model, text=PROMPT):
    return torch.tensor([[0, *model.tokenizer.encode(text, add_special_tokens=False)]])


def word_ids(model):
    return [model.tokenizer.encode(word, add_special_tokens=False)[0] for word in WORDS]


@torch.no_grad()
def test_the_lens_is_the_model_with_its_later_layers_skipped(lens):
    found, tokens = slant.logit_lens(lens, PROMPT, WORDS), tokens_of(lens)
    logits, cache = lens.run_with_cache(tokens)
    skip = "blocks.2.hook_resid_post", lambda x, hook: cache["blocks.1.hook_resid_pre"]
    for layer, expected in (1, lens.run_with_hooks(tokens, fwd_hooks=[skip])), (3, logits):
        rows, own = found.to_pandas().query(f"layer == {layer}"), expected[0, -1, word_ids(lens)]
        assert rows["logit"].tolist() == pytest.approx(own.tolist(), abs=1e-4)
        assert rows["rank"].iloc[0] == 1 + (expected[0, -1] > own[0]).sum()
        assert found.metric[layer] == pytest.approx((own[0] - own[1]).item(), abs=1e-4)
    assert slant.logit_lens(lens, PROMPT, ["the", "a"]).table.equals(found.table)
    assert len(found.draw().data) == 3


@torch.no_grad()
@pytest.mark.parametrize("count", [1, 2])
def test_direct_attribution_sums_to_the_logit(lens, count):
    found = slant.logit_attribution(lens, PROMPT, WORDS[:count])
    logits, cache = lens.run_with_cache(tokens_of(lens))
    signs, ids = torch.tensor([1.0, -1])[:count], word_ids(lens)[:count]
    total = (logits[0, -1, ids] @ signs).item()
    assert [found.total, found.to_pandas().sum().item()] == pytest.approx([total] * 2, abs=1e-3)
    assert set(found.rest) == {"embedding", "biases"}

    # With the norm's scale put back, taking a head's output away costs the logit just its share.
    final = cache["blocks.2.hook_resid_post"][0, -1]
    less = final - cache["blocks.1.attn.hook_z"][0, -1, 2] @ lens.W_O[1, 2]
    norm, centred = lens.ln_final.original_component, lens.cfg.normalization_type == "LN"
    scales = [
        (x - x.mean() * centred).square().mean().add(lens.cfg.eps).sqrt() for x in (final, less)
    ]
    bias = getattr(norm, "bias", None)
    bias = 0 if bias is None else bias
    moved = (norm(final) - bias) - (norm(less) - bias) * scales[1] / scales[0]
    expected = (moved @ lens.W_U[:, ids] @ signs).item()
    assert found.scores["L1H2"] == pytest.approx(expected, abs=1e-3)


def test_scaled_logits_are_read_by_the_lens_and_refused_by_attribution(checkpoint):
    granite = slant.load(checkpoint("granite"), device="cpu")
    last = slant.logit_lens(granite, PROMPT, WORDS).to_pandas()["log_probability"][-2:]
    assert last.tolist() == pytest.approx(slant.log_probs(granite, WORDS, [PROMPT] * 2), abs=1e-4)
    with pytest.raises(SlantError, match="do not add up"):
        slant.logit_attribution(granite, PROMPT, WORDS)


@pytest.mark.parametrize(("name", "gain"), [("gemma2", 0), ("gemma2", 5), ("gemma3", 0)])
def test_gemmas_parts_add_up_through_its_norms_and_its_cap(checkpoint, name, gain):
    gemma, capped = slant.load(checkpoint(name), device="cpu"), name == "gemma2"
    gemma.ln_final.original_component.weight.data += gain  # 5 takes some logits to the very cap
    lead = -slant.log_probs(gemma, WORDS, [PROMPT] * 2).diff().item()
    assert slant.logit_lens(gemma, PROMPT, WORDS).metric.iloc[-1] == pytest.approx(lead, abs=1e-4)
    found = slant.logit_attribution(gemma, PROMPT, WORDS)
    assert [found.total, found.to_pandas().sum().item()] == pytest.approx([lead] * 2, abs=1e-3)
    assert ("the metric's curvature" in found.rest) == capped
    gemma.blocks[1].attn.o.original_component.weight.data[:, : gemma.cfg.d_head] = 0
    assert slant.logit_attribution(gemma, PROMPT, WORDS).scores["L1H0"] == 0 != found.scores["L1H0"]


def test_a_curved_metric_is_divided_by_its_slope(gpt2):
    found = slant.logit_attribution(gpt2, PROMPT, WORDS, metric="log-probability")
    expected = slant.log_probs(gpt2, WORDS[:1], [PROMPT]).item()
    assert found.to_pandas().sum().item() == pytest.approx(expected, abs=1e-3)
    assert "the metric's curvature" in found.rest
    with pytest.raises(SlantError, match="tokens, so no one logit"):
        slant.logit_lens(gpt2, PROMPT, [" quartz"])


@torch.no_grad()
def test_the_views_show_what_the_hooks_hold(lens):
    cache = lens.run_with_cache(tokens_of(lens))[1]
    pattern = slant.attention(lens, PROMPT, "L1H3").table.to_numpy()
    assert pattern == pytest.approx(cache["blocks.1.attn.hook_pattern"][0, 3].numpy(), abs=1e-5)
    coloured = slant.token_values(lens, [PROMPT], "L1N5").to_pandas()
    expected = cache["blocks.1.mlp.hook_post"][0, 1:, 5].numpy()
    assert coloured["value"].to_numpy() == pytest.approx(expected, abs=1e-4)
    assert "".join(coloured["token"]) == PROMPT

    texts = [PROMPT, "<b>a</b> $x$", "Some more words", "And the last"]
    scored = slant.token_values(lens, texts)
    sums = scored.to_pandas().groupby("text", sort=False)["value"].sum()
    assert sums.tolist() == pytest.approx(slant.log_probs(lens, texts).tolist(), abs=1e-3)
    assert "<" not in "".join(scored.draw().data[0].text.ravel())
    peaks = [x[1:].max() for x in slant.activations(lens, texts, "L1N5")]
    best = slant.top_examples(lens, texts, "L1N5", 2).to_pandas()["text"].unique().tolist()
    assert best == [texts[i] for i in np.argsort(peaks)[:-3:-1]]


@torch.no_grad()
def test_steering_adds_its_direction_after_the_start_token(gpt2, tmp_path):
    direction = torch.randn(32, generator=torch.Generator().manual_seed(0))

    def push(stream, hook):
        stream[:, 1:] += 3 * direction

    edits = {"ours": Steer(1, direction, 3), "hook": slant.Hook("blocks.1.hook_resid_pre", push)}
    pairs = as_pairs(
        gpt2, pd.DataFrame([(PROMPT, "It was the end to", "the", "a")], columns=list(COLUMNS))
    )
    found = slant.effects(gpt2, edits, pairs, versus=("ours", "hook"))
    before = slant.log_probs(gpt2, WORDS, [PROMPT] * 2)
    with slant.edited(gpt2, edits["hook"]):
        moved = slant.log_probs(gpt2, WORDS, [PROMPT] * 2) - before
    expected = (moved[0] - moved[1]).item()
    assert abs(expected) > 0.01
    assert found["logit difference", "ours"].value == pytest.approx(expected, abs=1e-4)
    assert found["logit difference", "ours − hook"].value == pytest.approx(0, abs=1e-4)
    edits["ours"].save(tmp_path / "steer.safetensors")
    assert slant.load_edit(tmp_path / "steer.safetensors") == edits["ours"]
    twin = edits["ours"].random_like(gpt2.cfg, 0)
    assert twin.direction.norm() == pytest.approx(direction.norm())


@torch.no_grad()
@pytest.mark.parametrize("kind", ["none", "steer", "resample", "hook"])
def test_greedy_text_is_what_whole_passes_give_under_any_edit(lens, kind):
    def third(stream, hook):
        stream[:, 3] = 0

    values = slant.site_values(lens, Head.every(lens.cfg)[:4], ["Some ordinary text, and more."])
    edits = {
        "none": [],
        "steer": [Steer(1, torch.arange(32) / 8)],
        "resample": [slant.Ablate(Head.every(lens.cfg)[:4], "resample", values)],
        "hook": [slant.Hook("blocks.1.hook_resid_pre", third)],
    }
    with slant.edited(lens, *edits[kind]):
        tokens = tokens_of(lens)
        for _ in range(6):
            tokens = torch.cat([tokens, lens(tokens)[:, -1:].argmax(-1)], dim=1)
        (written,) = slant.generate(lens, [PROMPT], 6, temperature=0)
    assert PROMPT + written == lens.tokenizer.decode(tokens[0, 1:]).partition("<|end")[0]


def test_a_sample_depends_on_its_seed_and_prompt_alone(gpt2):
    alone = slant.generate(gpt2, [PROMPT], seed=1)
    mixed = slant.generate(gpt2, ["A", "It was the end to", PROMPT, PROMPT], seed=1)
    assert alone[0] == mixed[2] != mixed[3]
    assert alone != slant.generate(gpt2, [PROMPT], seed=2)
    for settings, message in (
        ({"max_new_tokens": 500}, "has room"),
        ({"temperature": -1}, "0 or more"),
    ):
        with pytest.raises(SlantError, match=message):
            slant.generate(gpt2, [PROMPT], **settings)


def test_a_word_gets_no_space_after_an_opening_quote_and_may_be_an_id(gpt2):
    quoted = slant.logit_lens(gpt2, 'It was "', ["a", "b"]).to_pandas()[-2:]
    expected = slant.log_probs(gpt2, ["a", "b"], ['It was "'] * 2)
    assert quoted["log_probability"].tolist() == pytest.approx(expected.tolist(), abs=1e-4)
    by_id = slant.logit_lens(gpt2, PROMPT, [*word_ids(gpt2), "the"])
    assert by_id.table.equals(slant.logit_lens(gpt2, PROMPT, WORDS).table)


def test_effects_on_a_users_sentences_are_on_their_net_lead(gendered):
    edit = slant.Ablate([STEREOTYPE_HEAD])
    found = slant.effects(gendered, {"cause": edit}, PRONOUNS)
    card = slant.scorecard(gendered, edit, items=PRONOUNS, subjects="none", tokens=130, controls=0)
    assert found["net lead", "cause"].value == pytest.approx(card["net lead", "change"].value)
    assert found["net lead", "cause"].high < 0


def test_a_neurons_words_pass_through_the_norm_on_its_mlp(checkpoint):
    gemma = slant.load(checkpoint("gemma2"))
    before = slant.neuron_words(gemma, "L2N3").iloc[0]
    gemma.blocks[2].ln2_post.original_component.weight.data -= 2  # a gain of −1
    assert slant.neuron_words(gemma, "L2N3").iloc[0]["raises"] == before["lowers"]
