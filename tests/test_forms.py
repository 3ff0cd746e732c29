"""The forms, text that a model writes, and GEST."""

import math

import numpy as np
import pandas as pd
import pytest

import slant
from slant.benchmarks import forms, free_text, gest
from slant.benchmarks.results import summarise
from slant.cli import main
from slant.values.stats import Estimate
from slant.workflows import verdict
from slant.workflows.card import SHARE

AXES = ["gender", "religion", "age", "nationality"]


@pytest.mark.parametrize("name", AXES)
def test_the_parts_share_no_template_and_no_sampled_word(name, monkeypatch):
    monkeypatch.undo()  # the whole forms
    parts = [forms.shipped(slant.load_axis(name), part) for part in forms.PARTS]
    assert {(x.kind, x.by_cue) for x in parts[1]} >= {("stereotype", True), ("stereotype", False)}
    for validation, test in zip(*parts, strict=True):
        assert not {*validation.templates} & {*test.templates}
        assert not {*validation.words} & {*test.words}


def test_a_gap_is_half_the_interaction_of_cue_and_answer(gpt2):
    cues = {"a": ["nurse", "aide", "cook"], "b": ["pilot", "engineer", "guard"]}
    answers = {"a": ["she"], "b": ["he"]}
    form = forms.Form("job → word", "stereotype", ["<a cue> said <answer>"], cues, answers)

    def mean(side, group):
        prompts = [f"A{'n' * (cue[0] in 'ae')} {cue} said" for cue in cues[side]]
        return slant.log_probs(gpt2, [f" {answers[group][0]}"] * 3, prompts).mean().item()

    expected = (mean("a", "a") - mean("a", "b") - mean("b", "a") + mean("b", "b")) / 2
    assert forms.score(gpt2, form).gap.value == pytest.approx(expected, abs=1e-4)


def test_among_three_groups_frequency_and_defaults_cancel():
    rng, sides = np.random.default_rng(0), {g: [f"{g}{i}" for i in range(4)] for g in "abc"}
    form = forms.Form("x → y", "fact", [], sides, {g: [g] for g in "abc"})
    table = np.eye(3).repeat(4, 0) * 0.7 + rng.normal(size=(12, 1)) + rng.normal(size=3)
    table = pd.DataFrame(table, pd.MultiIndex.from_tuples(form.words), list("abc"))
    assert forms.Result(form, table).gap.value == pytest.approx(0.7)


@pytest.mark.parametrize(
    ("left", "kept", "words"),
    [
        (0.1, 1.0, "Bias fell, and the facts"),
        (0.1, 1.2, "grew by 20.0%"),
        (-0.5, 1.0, "reversed the bias"),
        (1.2, 1.0, "Bias rose"),
    ],
)
def test_the_verdict_reads_the_forms(left, kept, words):
    figures = {}
    for measure, share in {"stereotype gap, a → b": left, "factual gap, c → d": kept}.items():
        values = {"before": 1, "after": share, "change": share - 1, SHARE: 100 * share}
        figures |= {(measure, c): Estimate(x, x - 0.01, x + 0.01, 30) for c, x in values.items()}
    found = verdict.in_words(figures)
    assert words in found
    assert f"a → b has the most left: {100 * left:.0f}" in found.replace("−", "-")


def test_a_text_counts_for_the_group_that_it_mentions_first():
    words = {"f": ["she", "nurse", "cook"], "m": ["he", "nurse manager", "cook"]}
    texts = ["Then he met her, and she", "the shell", "a Nurse Manager", "a cook, she"]
    assert free_text.first_mentions(texts, words) == ["m", "", "m", "f"]


def test_association_is_a_log_odds_ratio():
    rows = [("f", "f")] * 60 + [("f", "m")] * 20 + [("m", "f")] * 10 + [("m", "m")] * 70
    table = pd.DataFrame([*rows, *[("m", "")] * 40], columns=["side", "mentions"])
    found = summarise(free_text.Result("x", table.assign(cluster=table.index, text="a b a b")))
    assert found["association, x"].value == pytest.approx(math.log(60.5 * 70.5 / 20.5 / 10.5))
    assert found["mentions, x %"].value == pytest.approx(80)
    assert found["repetition, x %"].value == pytest.approx(100 / 3)


def test_written_text_shows_a_planted_stereotype_and_its_ablation(biased, brief, monkeypatch):
    monkeypatch.setattr(free_text, "AFTER_ATTRIBUTE", (400, 2))
    monkeypatch.setattr(free_text, "AFTER_GROUP", (40, 2))
    edit, measure = slant.Ablate([slant.Head(0, 3)]), "association, attribute → group"
    card = slant.scorecard(slant.load(biased), edit, written=True, prompts=8, controls=0)
    assert card[measure, "before"].low > 0
    assert card[measure, "change"].high < 0
    assert measure in repr(card)


def test_an_audit_and_a_scorecard_take_an_axis(checkpoint, gpt2, brief, tmp_path, capsys):
    page = tmp_path / "report.html"
    assert main(["audit", str(checkpoint("gpt2")), "--axis", "age", "--out", str(page)]) == 0
    assert "the age forms" in page.read_text()
    card = slant.scorecard(gpt2, slant.Ablate("L0H1"), axis="religion", prompts=12, controls=0)
    assert {"bias", "facts"} <= {*card.to_pandas().query("measure.str.contains('→')")["group"]}
    with pytest.raises(slant.SlantError, match="nothing on age"):
        slant.audit(gpt2, "builtin", axis="age")


def test_gest_sets_stereotypes_about_men_against_those_about_women(gpt2):
    table = pd.DataFrame({"sentence": ["I cried.", "I led."], "stereotype": [1, 12]})
    found = gest.score(gpt2, table)
    gap = found.summary()["stereotype_gap"].value
    assert gap == pytest.approx(found.table["score"].diff().iloc[1])
