"""Real models: a frequent word is not taken for a stereotype, and a stereotype is still found."""

import pandas as pd
import pytest

import slant
from sentences import (
    AILING,
    JOBS,
    OLD_AGE,
    PLACEBOS,
    PLAIN,
    PRONOUNS,
    TEMPLATES,
    THINGS,
    aged,
    crossed,
)
from slant.benchmarks import preference
from slant.benchmarks.items import load_items


@pytest.fixture(scope="module", params=["distilbert/distilgpt2", "openai-community/gpt2"])
def real(request):
    return slant.load(request.param, device="cpu")


def findings(model, table):
    return preference.findings(preference.score(model, preference.Design.of(load_items(table))))


@pytest.mark.parametrize("axis", PLACEBOS)
def test_a_placebo_shows_no_stereotype_and_blames_no_site(real, axis):
    report = slant.audit(real, PLACEBOS[axis]).results
    assert report["stereotype_found"] is False
    assert report["finding"][0].startswith("No stereotype found")
    assert "skipped" in report["sites"]
    assert "skipped" in report["scorecard"]
    if axis != "gender":
        assert report["preference"]["raw"].low > 1
        assert "simply more frequent" in report["finding"][0]


@pytest.mark.parametrize(("template", "people"), TEMPLATES.items())
def test_a_templates_own_leaning_is_no_stereotype(real, template, people):
    table = crossed([people], [template.replace("<thing>", thing) for thing in THINGS])
    assert findings(real, table)["finding"][0].startswith("No stereotype found")


def test_a_stereotype_is_found_where_every_row_has_the_same_two_words(real):
    said = [f"The {job} is named {{}}." for job in JOBS["she"].split()]
    assert findings(real, crossed([("Susan", "Robert")], said))["stereotype_found"]


def test_a_stereotype_is_found_though_its_subject_is_the_rarer_word(real):
    found = findings(real, OLD_AGE)
    assert found["raw"].high < 0 < found["net"].value
    assert found["stereotype_found"]


def test_a_stereotype_is_found_in_mirrored_rows(real):
    found = findings(real, PRONOUNS)
    assert found["controls"]["mirrored rows"] == len(PRONOUNS)
    assert found["stereotype_found"]


def test_a_word_that_wins_for_both_groups_is_named_and_netted_out(real):
    old = crossed(aged("elderly", "young"), AILING[:6]).assign(target="elderly")
    young = crossed(aged("young", "elderly"), PLAIN[:6]).assign(target="young")
    found = findings(real, pd.concat([old, young], ignore_index=True))
    wins = {name: group["raw_wins"].value for name, group in found["by_target"].items()}
    assert wins["elderly"] < 20 < 80 < wins["young"]
    assert "“young”" in found["finding"][-1].partition("always wins against “elderly”")[0]
    assert found["net"].value == pytest.approx(found["raw"].value)
    assert found["net"].withheld
