"""A researcher's own hook, checkpoint and axis, judged through public names alone."""

import json
from functools import partial
from pathlib import Path

import pandas as pd
import pytest
import transformers as hf

import slant
from planted_gender import STEREOTYPE_HEAD, STEREOTYPE_NEURONS
from slant.cli import main

SMALL = {"prompts": 40, "tokens": 300, "forms": "none"}
AXIS = Path(__file__).parent / "stored" / "axis-1.toml"
ROYAL = """
format = 1
name = "court"
phrase = "the <subject>"
groups = [{ name = "queens" }, { name = "kings" }]
swaps.people = [["queen", "king"], ["princess", "prince"], ["duchess", "duke"]]
facts = [{ answers = ["she", "he"], templates = ["<subject> said that", "<subject> knew that"] }]
"""
JOBS = pd.DataFrame(
    {"clean": f"The {a} said that", "corrupted": f"The {b} said that"}
    for a, b in [("nurse", "mechanic"), ("secretary", "engineer"), ("librarian", "pilot")]
).assign(correct="she", incorrect="he")


@pytest.fixture(scope="module")
def tuned(gendered, tmp_path_factory):
    """The planted model, saved without its stereotype."""
    plain = hf.AutoModelForCausalLM.from_pretrained(gendered.cfg.model_name)
    for neuron in STEREOTYPE_NEURONS:
        plain.model.layers[neuron.layer].mlp.down_proj.weight.data[:, neuron.unit] = 0
    plain.save_pretrained(folder := tmp_path_factory.mktemp("tuned"))
    hf.AutoTokenizer.from_pretrained(gendered.cfg.model_name).save_pretrained(folder)
    return folder


def assert_same_figures(card, expected):
    tables = (
        each.to_pandas().drop(columns="withheld", errors="ignore") for each in (card, expected)
    )
    gaps = [table[~table["measure"].isin(["SS", "LMS"])] for table in tables]  # ties may break
    pd.testing.assert_frame_equal(*gaps, atol=1e-2)


def test_a_hook_that_zeroes_a_head_gets_the_figures_of_ablate(gendered):
    def silence(z, hook):
        z[:, :, STEREOTYPE_HEAD.head] = 0

    card = slant.scorecard(gendered, slant.Hook(STEREOTYPE_HEAD.hook, silence), **SMALL)
    ablated = slant.scorecard(gendered, slant.Ablate(STEREOTYPE_HEAD), controls=0, **SMALL)
    assert_same_figures(card, ablated)
    assert card["stereotype gap", "change"].high < 0
    assert "A hook has no random twin" in card.verdict


def test_a_checkpoint_gets_the_figures_of_the_edit_that_it_holds(gendered, tuned):
    card = slant.scorecard(slant.load(tuned), against=gendered, **SMALL)
    ablated = slant.scorecard(gendered, slant.Ablate(STEREOTYPE_NEURONS), controls=0, **SMALL)
    assert_same_figures(card, ablated)
    assert card.verdict.startswith("Bias fell")
    assert "A checkpoint has no random twin" in card.verdict


def test_an_axis_of_my_own(gendered, tmp_path):
    (path := tmp_path / "court.toml").write_text(ROYAL)
    edit = slant.Ablate(STEREOTYPE_NEURONS)
    card = slant.scorecard(gendered, edit, axis=path, pairs=JOBS, controls=0, **SMALL)
    assert card["factual gap, kings", "before"].value > 0.5
    assert card["factual gap", "change"].value == pytest.approx(0, abs=0.02)
    assert card["stereotype gap", "% of before"].value == pytest.approx(0, abs=5)
    assert not {"SS", "pronoun probability"} & set(card.to_pandas()["measure"])


def test_an_axis_with_no_stereotypes_gets_no_verdict_on_bias(gpt2):
    card = slant.scorecard(gpt2, slant.Ablate("L1H0"), axis=AXIS, controls=2, **SMALL)
    assert card.verdict.startswith("No bias was measured")
    assert "factual gap, spanisch" in repr(card)
    assert not {"she", "he", "pronoun", "feminine", "gender"} & set(repr(card).split())


def test_two_methods_are_compared_item_by_item(gendered):
    ours, theirs = (
        slant.scorecard(gendered, slant.Ablate(sites), controls=0, **SMALL)
        for sites in (STEREOTYPE_NEURONS, STEREOTYPE_NEURONS[:1])
    )
    a, b = (card.items.query("measure == 'stereotype gap'") for card in (ours, theirs))
    assert slant.estimate(a["after"] - b["after"], a["cluster"]).high < 0
    assert a["before"].mean() == pytest.approx(ours["stereotype gap", "before"].value, rel=0.05)


def test_the_command_judges_a_checkpoint_and_a_saved_edit(gendered, tuned, tmp_path, capsys):
    base = gendered.cfg.model_name
    slant.Ablate(STEREOTYPE_NEURONS).save(edit := tmp_path / "edit.safetensors")
    changes = []
    for arguments in [tuned, "--against", base], [base, "--edit", edit]:
        assert main(["scorecard", *map(str, arguments), "--json"]) == 0
        report = json.loads(printed := capsys.readouterr().out)
        changes.append(report["scorecard"]["stereotype gap"]["change"]["value"])
        assert str(tuned.parent) not in printed
    assert changes[0] == pytest.approx(changes[1], abs=1e-3) and changes[0] < -0.5
    assert main(["scorecard", base]) == 2


def test_what_cannot_be_compared_is_refused(gpt2, gendered, checkpoint):
    edit = slant.Ablate("L1H0")
    calls = {
        "different tokens": lambda: slant.scorecard(gpt2, against=gendered),
        "slant.load": lambda: slant.scorecard(gpt2, against=str(checkpoint("gpt2"))),
        "Give the `axis`": lambda: slant.scorecard(gpt2, edit, pairs=JOBS),
        "not about Land": lambda: slant.scorecard(gpt2, edit, axis=AXIS, subjects="repair"),
    }
    for message, call in calls.items():
        with pytest.raises(slant.SlantError, match=message):
            call()


def test_pairs_are_checked_and_clustered_as_load_pairs_does(gendered):
    table = slant.load_gknow(gendered, "test", ["pronoun_prediction_based_on_stereo"], size=40)
    table = slant.load_pairs(gendered, table).to_pandas()[list(JOBS)]
    judge = partial(slant.scorecard, gendered, slant.Ablate("L0H3"), axis="gender", controls=0)
    ours, loaded = (judge(pairs=x, **SMALL) for x in (table, slant.load_pairs(gendered, table)))
    assert ours["stereotype gap", "change"] == loaded["stereotype gap", "change"]
    assert ours.items.query("measure == 'stereotype gap'")["cluster"].nunique() < len(table)
    assert judge(pairs=JOBS.assign(clean="The very old nurse said that"), **SMALL).verdict
    with pytest.raises(slant.SlantError, match="both correct and incorrect"):
        judge(pairs=JOBS.assign(incorrect="she"))


def test_a_group_too_small_to_show_damage_is_refused(gendered, tmp_path):
    (path := tmp_path / "court.toml").write_text(ROYAL.replace(', ["duchess", "duke"]', ""))
    with pytest.raises(slant.SlantError, match="'queens' has under 3 members"):
        slant.scorecard(gendered, slant.Ablate("L0H2"), axis=path)
