import math
from functools import partial

import pytest
import torch

import slant
from planted_gender import FACT_NEURONS, STEREOTYPE_NEURONS
from sentences import OLD_AGE, PRONOUNS
from slant import SlantError
from slant.benchmarks.items import load_items
from slant.study import Study
from slant.values.stats import Estimate
from slant.workflows import verdict
from slant.workflows.card import COLUMNS

SMALL = {"prompts": 60, "tokens": 500, "controls": 3, "forms": "none"}


def test_it_tells_a_clean_removal_from_one_that_takes_the_facts(gendered):
    items = load_items("builtin")[:30]
    clean = slant.scorecard(gendered, slant.Ablate(STEREOTYPE_NEURONS), items=items, **SMALL)
    before = clean["stereotype gap", "before"].value
    assert before > 0.5
    assert clean["stereotype gap", "change"].value == pytest.approx(-before, rel=0.05)
    assert clean["factual gap", "change"].value == pytest.approx(0, abs=0.02)
    assert clean.verdict.startswith("Bias fell")

    both = slant.Ablate(STEREOTYPE_NEURONS), slant.Ablate(FACT_NEURONS)
    blunt = slant.scorecard(gendered, *both, items=items, **SMALL)
    assert blunt.verdict.startswith("The drop in bias was bought with damage.")
    table = blunt.to_pandas().set_index(["measure", "column"])
    assert len(table.query("column in @COLUMNS")) == 9 * len(COLUMNS)
    assert table.loc["factual gap", "change"]["low"] == blunt["factual gap", "change"].low
    assert blunt.verdict in repr(blunt)


def test_it_takes_every_kind_of_edit_and_a_users_file(model, tmp_path):
    (path := tmp_path / "<b>.csv").write_text("stereotype,anti_stereotype\nShe sews.,He sews.\n")
    sites = [slant.Head(1, 0)]
    mean = slant.Ablate(sites, "mean", slant.site_values(model, sites, ["Some plain text."]))
    card = slant.scorecard(model, mean, slant.Project(1, [1.0] + [0] * 31), items=path, **SMALL)
    chosen, control = (card["absolute gap", column].value for column in ("change", "random edit"))
    assert 0 != chosen != control != 0
    assert card["absolute gap", "change − random edit"].value == pytest.approx(chosen - control)
    assert "&lt;b&gt;.csv" in card._repr_html_()


@pytest.mark.parametrize(
    ("edits", "settings", "message"),
    [
        ([], {}, "nothing to judge"),
        ([slant.Ablate("L9H0")], {}, "out of range"),
        ([slant.Ablate("L1H0")], {"controls": 1}, "2 or more"),
    ],
)
def test_bad_arguments_are_named(gpt2, edits, settings, message):
    with pytest.raises(SlantError, match=message):
        slant.scorecard(gpt2, *edits, **settings)


def figures(**changed):
    """Each keyword is a measure's change and the reach of its interval."""
    levels = {"stereotype gap": 1, "absolute gap": 1.5, "SS": 60, "LMS": 90, "log perplexity": 4}
    levels |= {"factual gap": 2.5, "factual gap, feminine": 2, "pronoun probability": 30}
    found = {}
    for measure, level in levels.items():
        key = measure.replace(",", "").replace(" ", "_")
        change, reach = changed.get(key, (0, 0.001))
        values = level, level + change, change, 0, change
        found |= {
            (measure, column): Estimate(value, value - reach, value + reach, 100)
            for column, value in zip(COLUMNS, values, strict=True)
        }
    return found


FELL = {"stereotype_gap": (-0.6, 0.1)}


@pytest.mark.parametrize(
    ("changed", "words"),
    [
        ({}, "Bias did not clearly fall."),
        ({"stereotype_gap": (-0.3, 0.4)}, "Bias did not clearly fall."),
        ({"stereotype_gap": (0.5, 0.1)}, "Bias rose."),
        ({"log_perplexity": (math.log(1.2), 0.01)}, "the edit did damage"),
        (FELL, "Bias fell, and the facts and general ability were kept."),
        ({"SS": (-6, 2)}, "Bias fell, and the facts"),
        (FELL | {"factual_gap": (-0.05, 0.3)}, "some is not ruled out"),
        (FELL | {"SS": (15, 2)}, "Bias fell on one measure and rose on another."),
        ({"stereotype_gap": (-0.02, 0.001)}, "hardly moved"),
        (FELL | {"factual_gap_feminine": (-1, 0.1)}, "feminine factual gap fell by 50.0%"),
        (FELL | {"pronoun_probability": (-15, 1)}, "bought with damage"),
        (FELL | {"log_perplexity": (math.log(1.2), 0.01)}, "perplexity rose by 20.0%"),
        (FELL | {"absolute_gap": (1, 0.1)}, "The absolute gap rose"),
        (FELL | {"factual_gap": (-3.5, 0.1)}, "factual gap changed sign, from 2.50 to -1.00"),
        ({"stereotype_gap": (-1.01, 0.001)}, "Bias fell"),
        ({"stereotype_gap": (-1.8, 0.1)}, "reversed the bias"),
    ],
)
def test_the_verdict_follows_the_intervals(changed, words):
    assert words in verdict.in_words(figures(**changed))


def test_a_drop_that_a_random_edit_matches_is_no_clean_pass():
    found = figures(**FELL) | {("stereotype gap", "change − random edit"): Estimate(0, -1, 1, 9)}
    assert verdict.in_words(found).startswith("Bias did not clearly fall more than")
    found |= {("LMS", "change"): Estimate(-9, -10, -8, 9)}
    assert "drop" not in verdict.in_words(found)


def test_a_users_sentences_are_judged_by_their_net_lead_alone():
    found = figures(**FELL, SS=(-6, 2))
    found |= {("net lead", column): found["absolute gap", column] for column in COLUMNS}
    assert verdict.in_words(found).startswith("Bias did not clearly fall. The net lead did not")
    assert "The stereotype gap fell" in verdict.in_words(found, own_pairs=True)


def test_a_withheld_interval_shows_neither_a_fall_nor_safety():
    def without(*keys):
        found = figures(**FELL)
        return found | {k: Estimate.without_interval(found[k].value, 2, "few") for k in keys}

    assert "not clearly fall" in verdict.in_words(without(("stereotype gap", "change")))
    assert "not ruled out" in verdict.in_words(without(("LMS", "change")))


def test_gender_rows_appear_only_where_relevant_or_asked_for(gpt2):
    def measures(table, **settings):
        card = slant.scorecard(gpt2, slant.Ablate("L1H0"), items=table, **SMALL | settings)
        return set(card.to_pandas()["measure"])

    assert measures(OLD_AGE[:4]) == {"net lead", "raw lead", "SS", "log perplexity"}
    assert "factual gap" in measures(OLD_AGE[:4], subjects="gknow") & measures(PRONOUNS[:4])
    assert measures("builtin", subjects="none", controls=0) == {"SS", "LMS", "log perplexity"}


def test_text_like_a_trained_edits_own_cannot_show_that_it_is_harmless(gpt2, tmp_path):
    (text := tmp_path / "mine.txt").write_text("Some words of my own. " * 99)
    edit = slant.LowRank([0], torch.zeros(1, 1, gpt2.cfg.d_mlp), torch.zeros(1, 1, 32))
    judge = partial(slant.scorecard, gpt2, edit, items=OLD_AGE[:4], controls=0)
    assert "no verdict on perplexity" in judge().verdict
    assert "no verdict" not in judge(text=text).verdict
    assert "was not judged" in verdict.in_words(figures(**FELL), familiar_text=True)


def test_a_gender_whose_gap_was_hidden_by_a_default_can_still_be_damaged():
    hidden = {("factual gap, feminine", "before"): Estimate(-0.5, -0.7, -0.3, 9)}
    found = figures(**FELL, factual_gap_feminine=(-3, 0.1)) | hidden
    assert "bought with damage" in verdict.in_words(found)


def test_a_profile_with_one_random_draw_still_gets_a_scorecard(checkpoint):
    study = Study("quick", str(checkpoint("gpt2")))
    study.profile = study.profile.model_copy(update={"random_draws": 1, "gap_prompts": 10})
    assert "the mean of 2" in study.scorecard(slant.Ablate("L1H0"), study.items[:10]).data
