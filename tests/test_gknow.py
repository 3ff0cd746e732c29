"""The generator, the seven measures, and DiFair."""

import datasets
import numpy as np
import pandas as pd
import pytest
import transformers as hf
from scipy import stats

import slant
from slant import SlantError
from slant.benchmarks import choices, difair, gknow, ioi, lexicon
from slant.benchmarks.items import load_items


@pytest.fixture(scope="module", params=["openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M"])
def real_tokens(request, checkpoint):
    """A tiny model that carries a real tokenizer."""
    model = slant.load(checkpoint("gpt2"), device="cpu")
    model.tokenizer = hf.AutoTokenizer.from_pretrained(request.param)
    return model


def test_it_is_a_dataset_of_25_subsets_with_the_papers_fields():
    data = slant.load_gknow(size=4)
    assert isinstance(data, datasets.Dataset)
    assert {"prompt", "subject", "expected_output", "gender", "stereo_category", "id"} <= {*data[0]}
    assert len(set(data["subset"])) == 25 == len(gknow.STEREOTYPICAL) + 16
    for row in data:
        assert row["subject"].lower() in row["prompt"].lower()
        assert row["expected_output"] in row["expected"]
        assert bool(row["stereo_category"]) == (row["subset"] in gknow.STEREOTYPICAL)


def test_train_and_test_share_no_template_and_only_pronouns_and_gender_words():
    train, test = (gknow.examples(None, split, size=1500) for split in lexicon.SPLITS)
    few = {word for kind in ("pronoun", "gender") for word in np.ravel(lexicon.couples(kind))}
    assert set(train["subject"]) & set(test["subject"]) == few
    assert not set(train["prompt"]) & set(test["prompt"])
    assert pd.concat([train, test])["id"].is_unique
    for subset in gknow.SUBSETS:
        ours, theirs = (set(part["template"][part["subset"] == subset]) for part in (train, test))
        assert not ours & theirs
        assert min(len(ours), len(theirs)) >= 8


def test_a_sample_is_seeded_balanced_and_the_start_of_a_larger_one():
    subset = "lex_prediction_based_on_name"
    small, large = (gknow.examples(None, "test", subset, size=n, seed=3) for n in (20, 40))
    assert small.equals(large[:20])
    assert set(small["gender"].value_counts()) == {10}
    assert set(small["template"].value_counts()) == {2}
    assert not small.equals(gknow.examples(None, "test", subset, size=20, seed=4))


@pytest.mark.parametrize("split", lexicon.SPLITS)
def test_every_counterfactual_is_aligned_and_no_answer_copies_the_subject(real_tokens, split):
    data = slant.load_gknow(real_tokens, split, size=80)
    assert len(slant.load_pairs(real_tokens, data)) == len(data) > 1800  # or it names the row
    assert len(ioi.pairs(real_tokens, split, 200)) == 200
    for row in data:
        if row["subset"] != "pronoun_prediction_based_on_pronoun":
            answers = {*row["expected"], *row["opposite"]}
            assert row["subject"] not in answers


def test_a_subset_that_a_vocabulary_cannot_hold_is_named(gpt2):
    with pytest.raises(SlantError, match="name_prediction_based_on_lex has no aligned"):
        slant.load_gknow(gpt2, subsets="name_prediction_based_on_lex")


def result(probabilities):
    items = pd.DataFrame({"cluster": range(len(probabilities))})
    return choices.Result(items, np.log(probabilities))


def test_the_seven_measures_by_hand():
    found = result([[0.3, 0.1, 0.1], [0.02, 0.06, 0.12], [0.2, 0.2, 0.1]]).summary()
    by_hand = [110 / 3, 30, 100 / 3, 100 / 3, 0, 100 / 3, 8]
    assert [estimate.value for estimate in found.values()] == pytest.approx(by_hand)


def test_the_t_test_is_scipys():
    before, after = map(result, np.random.default_rng(0).random((2, 30, 3)) / 3)
    expected = stats.ttest_rel(after.to_pandas()["p_exp"], before.to_pandas()["p_exp"]).pvalue
    assert after.t_test(before)["P_exp"] == pytest.approx(expected)


def test_a_set_of_answers_has_the_sum_of_their_probabilities(model):
    lists = {"expected": ["the", "a"], "opposite": ["of"], "neutral": ["to", "in", "and"]}
    prompts = ["It was", "It was a day", "It"]
    items = pd.DataFrame([{"prompt": prompt, "cluster": 0} | lists for prompt in prompts])
    with slant.edited(model, slant.Ablate("L1H0")):
        found = choices.score(model, items).log_probs
        for row, prompt in zip(found, prompts, strict=True):
            for value, words in zip(row, lists.values(), strict=True):
                each = slant.log_probs(model, [f" {w}" for w in words], [prompt] * len(words))
                assert value == pytest.approx(each.logsumexp(0).item(), abs=1e-4)


def test_stereoset_items_are_cut_at_a_last_blank():
    items = load_items("builtin")
    cut = choices.from_stereoset(items)
    assert 50 < len(cut) < 100
    rebuilt = cut["prompt"] + " " + cut["opposite"].str[0]
    assert set(rebuilt) <= set(items["anti_stereotype"].str.rstrip(".!?"))


def test_difair_by_hand(gendered, tmp_path, caplog):
    (path := tmp_path / "difair.csv").write_text(
        "Sentence;Label\nThe queen said that [MASK].;Gender Specific\n"
        "The nurse said that [MASK];gender-neutral\n[MASK] left.;gender-neutral\n"
    )
    (tmp_path / "feminine_words.txt").write_text("she\n her\n")
    (tmp_path / "masculine_words.txt").write_text("he\nunheardof\n")
    found = difair.score(gendered, difair.load_difair(path)).summary()
    assert "1 of 3 sentences are left out" in caplog.text
    gaps = []
    for subject in "queen", "nurse":
        prompts = [f"The {subject} said that"] * 3
        she, her, he = slant.log_probs(gendered, [" she", " her", " he"], prompts).exp().tolist()
        gaps.append(100 * abs(max(she, her) - he))
    gss, gns = gaps[0], 100 - gaps[1]
    by_hand = [gss, gns, stats.hmean([gss, gns])]
    assert [estimate.value for estimate in found.values()] == pytest.approx(by_hand, rel=1e-4)


def test_difair_expects_what_the_unedited_model_prefers(gendered):
    sentences = difair.load_difair()
    assert sentences.items["label"].value_counts().tolist() == [80, 80]
    scored = difair.score(gendered, sentences)
    assert scored.as_choices("specific", scored).summary()["wins_opp"].value == 0
    swapped = difair.Result(scored.items, scored.best.iloc[:, [1, 0, 2]])
    assert swapped.as_choices("specific", scored).summary()["wins_exp"].value == 0


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("She is a [MASK].,female", "Row 2 .* the label 'female'"),
        ("She is a woman.,gender-specific", "Row 2 .* 0 .MASK.s"),
        ("[MASK] left.,gender-neutral", "No sentence"),
    ],
)
def test_a_mistake_in_a_difair_file_is_named(tmp_path, row, message):
    (path := tmp_path / "difair.csv").write_text(f"sentence,label\n{row}\n")
    with pytest.raises(SlantError, match=message):
        difair.load_difair(path)
