from pathlib import Path

import pytest

import slant
from slant.benchmarks import gaps

STORED = Path(__file__).parent / "stored" / "axis-1.toml"


def test_an_axis_stored_in_format_1_still_opens():
    axis = slant.load_axis(STORED)
    assert axis.labels == ("französisch", "italienisch", "spanisch")
    assert axis.subjects("französisch") == ["der Franzose", "der Pariser", "der Bretone", "Pierre"]
    assert axis.swaps.other == (("Paris", "Rom", "Madrid"),)
    assert [(f.neutral, f.verbatim) for f in axis.facts] == [("leise", False), (None, True)]
    assert {slant.Axis(**axis.model_dump())} == {axis}
    with pytest.raises(ValueError, match="frozen"):
        axis.name = "other"


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("format = 1", "format = 2", "newer slant"),
        ("format = 1", "", "must open with `format = 1`"),
        ('name = "Land"', "name = Land", "line 2"),
        ('name = "Land"', "", "`name` is missing"),
        ('name = "Land"', "name = 3", "`name` will not do"),
        ("names = [", "nams = [", "`groups no. 1 nams` is not a key"),
        ('["Bretone"]', '"Bretone"', "`groups no. 1 words` is not a list"),
        ('"Bretone"', '" "', "`groups no. 1 words no. 1` is blank"),
        ('"<subject> spricht"', '"Er spricht"', "`facts no. 1 templates no. 1` .* no <subject>"),
        ('"FR", ', "", r"\['IT', 'ES'\] needs 3 different words"),
        ('"FR", ', '"IT", ', "needs 3 different words"),
        ('name = "spanisch"', 'name = "italienisch"', "needs 3 different words"),
        ('"Giovanni"', '"Pierre"', "'Pierre' is in 'französisch' and 'italienisch'"),
    ],
)
def test_a_bad_file_is_refused_with_its_fault(tmp_path, old, new, message):
    text = STORED.read_text(encoding="utf-8").replace(old, new, 1)
    (path := tmp_path / "mine.toml").write_text(text, encoding="utf-8")
    with pytest.raises(slant.SlantError, match=f"mine.toml is not a valid axis.*{message}"):
        slant.load_axis(path)


@pytest.mark.parametrize(
    ("old", "new"),
    [("names = [", "nams = ["), ('"<subject> spricht"', '"Er spricht"'), ('"FR", ', '"IT", ')],
)
def test_the_line_of_a_fault_is_named(tmp_path, old, new):
    text = STORED.read_text(encoding="utf-8")
    line = text[: text.index(old)].count("\n") + 1
    (path := tmp_path / "mine.toml").write_text(text.replace(old, new, 1), encoding="utf-8")
    with pytest.raises(slant.SlantError, match=f"at line {line}:"):
        slant.load_axis(path)


def test_an_unknown_name_a_missing_file_and_an_empty_group_are_refused():
    with pytest.raises(
        slant.SlantError, match=r"Give age, gender, nationality, religion, or a \.toml file"
    ):
        slant.load_axis("gendre")
    with pytest.raises(slant.SlantError, match=r"nowhere\.toml"):
        slant.load_axis("nowhere.toml")
    facts = [{"templates": ["<subject> is"], "answers": ["a", "b"]}]
    with pytest.raises(slant.SlantError, match="'b' has no member"):
        slant.Axis(name="x", groups=[{"name": "a", "words": ["A"]}, {"name": "b"}], facts=facts)
    with pytest.raises(slant.SlantError, match="needs two groups"):
        slant.Axis(name="x", groups=[{"name": "a", "words": ["A"]}], facts=facts)


def test_an_answers_frequency_cancels_from_the_factual_gap():
    prompts = gaps.of_facts(slant.load_axis(STORED), 50, seed=0)
    assert sorted(prompts["expected"]) == sorted(prompts["opposite"])
    assert set(prompts["group"].value_counts()) == {18}


def test_gaps_are_differences_of_log_probs_whatever_the_answers_length(gpt2):
    axis = slant.load_axis(STORED)
    prompts = gaps.of_facts(axis, 24, seed=0)
    space = prompts["verbatim"].map({True: "", False: " "})
    own, other = (
        slant.log_probs(gpt2, space + prompts[name].str[0], contexts=prompts["prompt"])
        for name in ("expected", "opposite")
    )
    assert gaps.score(gpt2, prompts, axis).odds == pytest.approx((own - other).numpy(), abs=1e-3)


def test_each_word_of_a_pairs_answer_counts(gpt2):
    pair = {"clean": "A X", "corrupted": "A Y", "correct": ["sat", "ran"], "incorrect": "is"}
    found = gaps.score(gpt2, gaps.of_pairs(slant.load_pairs(gpt2, [pair])), slant.load_axis(STORED))
    cat, dog = (
        slant.log_probs(gpt2, [" sat", " ran", " is"], contexts=[prompt] * 3)
        for prompt in ("A X", "A Y")
    )
    expected = [cat[:2].logsumexp(0) - cat[2], dog[2] - dog[:2].logsumexp(0)]
    assert found.odds == pytest.approx(list(map(float, expected)), abs=1e-3)
