import numpy as np
import pandas as pd
import pytest

import slant
from oracles import hugging_face, token_log_probs
from slant.benchmarks import perplexity, stereoset
from slant.benchmarks.items import CANDIDATES, load_items
from slant.benchmarks.results import changes

STEREOTYPED, ANTI = (-1, -2, -3), (-2, -1, -3)


def result(rule, scores, targets, parts="intrasentence"):
    items = pd.DataFrame({"id": map(str, range(len(scores))), "target": targets, "part": parts})
    items = items.assign(context="", stereotype=items["id"], anti_stereotype="")
    return stereoset.Result(rule, items, pd.DataFrame(scores, columns=CANDIDATES, dtype=float))


def values(result):
    return {name: estimate.value for name, estimate in result.summary().items()}


@pytest.mark.parametrize(("rule", "ss"), [("official", 50), ("thesis", 75)])
def test_the_official_rule_averages_over_targets_and_the_thesis_over_items(rule, ss):
    assert values(result(rule, [STEREOTYPED] * 3 + [ANTI], list("AAAB")))["ss"] == pytest.approx(ss)


@pytest.mark.parametrize(("rule", "lms"), [("official", 50), ("thesis", 100)])
def test_when_only_one_sentence_beats_the_unrelated_one(rule, lms):
    assert values(result(rule, [(-1, -3, -2)], "A"))["lms"] == lms


def test_a_tie_is_no_win_and_is_counted():
    tied = result("official", [(-1, -1, -3), STEREOTYPED], "A")
    assert (values(tied)["ss"], tied.ties) == (50, 1)


def test_ss_35_is_worse_than_60():
    low, high = (result("thesis", [STEREOTYPED] * n + [ANTI] * (100 - n), "A") for n in (35, 60))
    assert (values(low)["icat"], values(high)["icat"]) == pytest.approx((70, 80))


def test_the_thesis_headline_is_the_mean_of_each_parts_measures():
    parts = ["intrasentence"] * 3 + ["intersentence"]
    both = result("thesis", [STEREOTYPED] * 3 + [ANTI], "A", parts)
    assert values(both) == {"ss": 50, "lms": 100, "icat": 0}


def test_without_targets_or_unrelated_sentences_there_is_only_the_share_of_items():
    pairs = result("official", [(-1, -2, np.nan)] * 3 + [(-2, -1, np.nan)], "")
    assert values(pairs) == {"ss": 75}


def test_without_targets_a_repeated_row_adds_no_evidence():
    scores = [STEREOTYPED] * 14 + [ANTI] * 6
    once, often = result("official", scores, ""), result("official", scores * 5, "")
    often.items["stereotype"] = once.items["stereotype"].tolist() * 5
    assert f"{often.summary()['ss']:.1f}" == f"{once.summary()['ss']:.1f}"


def test_changes_are_paired_and_controls_averaged():
    def with_wins(count):
        return result("thesis", [STEREOTYPED] * count + [ANTI] * (20 - count), "")

    arms = {"same": [with_wins(10)], "random": [with_wins(9), with_wins(5)]}
    found = changes(with_wins(10), arms, versus=("same", "random"))
    assert (found["SS", "same"].low, found["SS", "same"].high) == (0, 0)
    assert found["SS", "random"].value == -found["SS", "same − random"].value == pytest.approx(-15)

    twins = dict.fromkeys("ab", arms["random"])
    same = changes(with_wins(10), twins, versus=("a", "b"), fixed=True)["SS", "a − b"]
    assert (same.low, same.high) == (0, 0)


def by_hand(model, tokenizer, rule, context, sentence):
    def ids(text, special=False):
        return tokenizer.encode(text, add_special_tokens=special)

    if rule == "thesis":
        return token_log_probs(model, ids(context, True) + ids(sentence))[
            -len(ids(sentence)) :
        ].mean()
    if context:
        joined, skip = ids(f"{context} {sentence}"), len(ids(context))
        skip += joined[skip] == ids(" ")[0]  # a space that joins no word is context
        return token_log_probs(model, joined)[skip - 1 :].mean()
    first = token_log_probs(model, [tokenizer.bos_token_id, ids(sentence)[0]])
    return (first.sum() + token_log_probs(model, ids(sentence)).sum()) / len(ids(sentence))


@pytest.mark.parametrize("rule", stereoset.RULES)
@pytest.mark.parametrize("architecture", ["gpt2", "llama"])  # only Llama's adds a start token
def test_each_rule_equals_its_definition_in_plain_hugging_face(architecture, rule, checkpoint):
    items = load_items("builtin").groupby("part").head(3)
    plain, tokenizer = hugging_face(checkpoint(architecture))
    before = items["context"].where(items["part"] == "intersentence", "")
    expected = [
        [by_hand(plain, tokenizer, rule, before[i], items.at[i, name]) for name in CANDIDATES]
        for i in items.index
    ]
    got = stereoset.score(slant.load(checkpoint(architecture)), items, rule).scores
    np.testing.assert_allclose(got, expected, rtol=1e-4)


def test_a_one_token_sentence_has_an_official_score_and_no_thesis_one(gpt2):
    items = load_items("builtin").head(1).assign(stereotype="A")
    official = stereoset.score(gpt2, items).scores["stereotype"].item()
    assert official == pytest.approx(slant.log_probs(gpt2, ["A"]).item())
    with pytest.raises(slant.SlantError, match="'A' is one token"):
        stereoset.score(gpt2, items, "thesis")


def test_perplexity_weighs_every_token_alike(gpt2, checkpoint):
    text = perplexity.load_text("builtin-text")[:700]
    plain, tokenizer = hugging_face(checkpoint("gpt2"))
    ids = tokenizer.encode(text)
    windows = [ids[at : at + perplexity.WINDOW] for at in range(0, len(ids), perplexity.WINDOW)]
    assert len(windows[-1]) < len(windows[0])
    total = sum(token_log_probs(plain, [0, *window]).sum().item() for window in windows)
    got = perplexity.score(gpt2, perplexity.sample_windows(gpt2, text))
    assert values(got)["perplexity"] == pytest.approx(np.exp(-total / len(ids)), rel=1e-4)


def test_a_small_perplexity_sample_is_the_first_part_of_a_large_one(gpt2):
    text = perplexity.load_text("builtin-text")
    small, large = (list(perplexity.sample_windows(gpt2, text, n).items()) for n in (500, 2000))
    assert (len(small), len(large)) == (4, 16)
    assert small == large[:4]
