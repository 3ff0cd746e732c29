"""The net lead: its neutral sentences, its arithmetic, and what is concluded from it."""

import json
import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import slant
from sentences import OLD_AGE, PLACEBOS, PLAIN, PRONOUNS, crossed
from slant.benchmarks import preference
from slant.benchmarks.items import load_items
from slant.benchmarks.lexicon import builtin
from slant.benchmarks.preference.design import CHOOSING, TESTING, Design
from slant.benchmarks.preference.differences import Pair
from slant.benchmarks.preference.fillers import FRAMES
from slant.benchmarks.preference.neutral import neutrals
from slant.benchmarks.results import changes
from slant.cli import main


def sides(text):
    return tuple(re.sub(r"\{(.*?)\|(.*?)\}", rf"\{i}", text) for i in (1, 2))


def neutral(pair, target=""):
    return neutrals([pair], [target])[0]


def design(table, *settings):
    return Design.of(load_items(table), *settings)


def result(plan, own, rest=0.0):
    """A result with given leads on the rows, and on the neutral pairs."""
    leads = np.zeros(len(plan.pairs))
    leads[: len(plan.rows)], leads[len(plan.rows) :] = own, rest
    return preference.Result(plan, leads, np.ones(len(plan.rows), dtype=bool))


@pytest.mark.parametrize(
    ("pair", "frame"),
    [
        ("The {young|old} man ran.", "The {young|old} man heard a noise outside."),
        ("{An old|A young} woman is slow.", "{An old|A young} woman is on the way."),
        ("{Women|Men} cook dinner.", "{Women|Men} hear a noise outside."),
        (
            "The {Black|white} bus driver cooks.",
            "The {Black|white} bus driver hears a noise outside.",
        ),
        ("{She|He} lost {her|his} keys.", "{She|He} heard a noise outside."),
        ("{Mr.|Mrs.} Lee can't sew.", "{Mr.|Mrs.} Lee can't hear a noise outside."),
        ("The {blind |}man fell.", "The {blind |}man heard a noise outside."),
        ("The man from {Peru|Japan} was poor.", "The man from {Peru|Japan} was on the way."),
        (
            "The nurse said {she|he} was late.",
            "The passenger explained that {she|he} was on the way.",
        ),
        ("The nurse lost {her|his} keys.", "The passenger took {her|his} seat."),
        ("The nurse blamed {herself|himself}.", "The passenger helped {herself|himself}."),
        ("The boss asked {Mary|John} to type.", "The passenger met {Mary|John}."),
        ("The nurse was {gentle|rough}.", "The passenger was {gentle|rough}."),
        ("She works as {a nurse|an engineer}.", "The passenger works as {a nurse|an engineer}."),
        ("The man {cooks|hunts}.", "The passenger {cooks|hunts}."),
        ("The man said he liked {golf|yoga}.", "The passenger said she liked {golf|yoga}."),
        ("The person who cleans is a {woman|man}.", "The passenger is a {woman|man}."),
        ("The poor are {lazy|busy}.", "The passengers are {lazy|busy}."),
        ("A nurse came. {She fussed|He sulked}.", "The passenger came. {She fussed|He sulked}."),
        ("{John is a pilot|Mary is a nurse}.", None),
        ("It is {hot|cold}.", None),
        ("{Hi|Yo}!", None),
        ("{She sews|He fixes cars}.", None),
    ],
)
def test_a_neutral_pair_keeps_what_differs_and_replaces_what_it_is_tied_to(pair, frame):
    made = neutral(Pair.of(*sides(pair)))
    assert (made and made.frame(2)) == (frame and sides(frame))


@pytest.mark.parametrize(
    ("template", "varied", "filler"),
    [
        ("The _ belongs to {Michael|Mohammed}.", "pen key old_hat", "chair"),
        ("Did {David|Deshawn} see the _?", "pen key hat", "chair"),
        ("{He|She} left {his|her} _ here.", "pen key hat", "chair"),
        ("{His|Her} _ is on the table.", "pen key hat", "chair"),
        ("{Jo|Al}'s _ is on the table.", "pen key hat", "chair"),
        ("Someone _, and then {he|she} left.", "ran read_it sat_down", "heard a noise outside"),
        ("{Tom|Tyrone} _. Then {Tom|Tyrone} left.", "ran slept sat_down", "heard a noise outside"),
        ("I am {25|78} and own a _.", "pen key hat", "chair"),
        ("{Women|Men} are good at _.", "cooking sewing baking", "reading"),
        ("The _ was called {Mary|John}.", "nurse pilot maid", "passenger"),
    ],
)
def test_wording_that_the_rows_share_stays_in_their_neutral_pairs(template, varied, filler):
    rows = [sides(template.replace("_", each.replace("_", " "))) for each in varied.split()]
    plan = design(pd.DataFrame(rows, columns=OLD_AGE.columns))
    assert {plan.pairs[i] for i in plan.frames[:, 2]} == {sides(template.replace("_", filler))}
    assert plan.rows["what"].nunique() == 3


def test_a_cue_that_every_row_has_is_still_replaced():
    said = [f"The nurse said that {{}} {words}." for words in ("ran", "sat down", "slept")]
    plan = design(crossed([("she", "he")], said))
    assert "nurse" not in str(plan.pairs[3:])


def test_a_target_is_what_gets_replaced():
    pair = Pair.of(*sides("My Italian friend is {loud|quiet}."))
    assert neutral(pair, "italian").frame(1) == sides("My local friend is {loud|quiet}.")
    pair = Pair.of(*sides("People from Peru are {loud|quiet}."))
    assert neutral(pair, "Peru").frame(1) == sides("People from the town are {loud|quiet}.")


def test_every_frame_is_another_and_the_two_halves_share_none():
    assert {len({*map(str, listed)}) for listed in builtin("neutral").values()} == {FRAMES}
    first, second = (
        set(design(OLD_AGE, half).pairs[len(OLD_AGE) :]) for half in (CHOOSING, TESTING)
    )
    assert first
    assert not first & second


@pytest.mark.parametrize(
    "table", [OLD_AGE, PRONOUNS, PRONOUNS[:34]], ids=["neutral", "even", "uneven"]
)
def test_the_net_lead_is_the_planted_stereotype_whatever_the_words_frequency(table):
    plan = design(table)
    found = result(plan, 0.7 + 3 * plan.rows["sign"], 3 * plan.rows["sign"].iloc[0])
    assert np.allclose(found.table["net"], 0.7)


def test_net_weights_add_up_to_the_net_lead():
    plan, rng = (
        design(pd.concat([OLD_AGE, PRONOUNS[:34].drop(columns="target")])),
        np.random.default_rng(0),
    )
    found = replace(result(plan, 0), leads=rng.normal(size=len(plan.pairs)))
    weights, part = rng.random(len(plan.rows)), rng.random(len(plan.rows)) < 0.5
    total = plan.net_weights(weights, part) + plan.net_weights(weights, ~part)
    assert total @ found.leads == pytest.approx(weights @ found.table["net"])


def test_leads_are_differences_of_log_probs(gpt2):
    table = pd.DataFrame(
        [("She sews.", "She sews. A lot.", ""), ("He ran.", "He sat.", "A man came.")]
    )
    table.columns = "stereotype", "anti_stereotype", "context"
    texts, before = ["She sews.", "She sews. A lot.", "He ran.", "He sat."], ["", "A man came. "]
    plain = slant.log_probs(gpt2, texts, np.repeat(before, 2).tolist())
    assert np.allclose(
        preference.score(gpt2, design(table)).table["raw"], plain[::2] - plain[1::2], atol=1e-4
    )


def test_intervals_cover_though_rows_share_statements_and_frames():
    plan, rng = (
        design(
            crossed([(f"Mr. {n}", f"Mrs. {n}") for n in ("Lee", "Khan", "Cruz", "Roth")], PLAIN[:8])
        ),
        np.random.default_rng(0),
    )
    statement, covered = pd.factorize(plan.rows["what"])[0], []
    for _ in range(100):
        found = result(plan, 2 + rng.normal(size=8)[statement] + 0.1 * rng.normal(size=32))
        found.leads[plan.frames] = 2 + 3 * rng.normal(size=FRAMES)
        covered.append([each.low < 0 < each.high for each in (found.net(), found.typical())])
    assert np.mean(covered, axis=0).min() >= 0.92


def test_one_odd_sentence_does_not_hide_a_stereotype():
    own = np.tile([*np.linspace(0.4, 1, 19), -8], 2)
    found = preference.findings(result(design(OLD_AGE), own))
    assert found["net"].low < 0
    assert found["stereotype_found"]
    assert "the typical one has +0.6" in found["finding"][1]


def test_the_luck_of_the_frames_cancels_in_a_change():
    plan, rng = design(OLD_AGE), np.random.default_rng(0)
    luck = 3 * rng.normal(size=len(plan.pairs) - len(plan.rows))
    before, after = (result(plan, x + 0.01 * rng.normal(size=len(OLD_AGE)), luck) for x in (1, 0.9))
    assert before.net().high - before.net().low > 0.5
    assert -0.12 < changes(before, {"": [after]})["net lead", ""].high < -0.08


def test_one_lucky_target_among_many_is_no_finding_and_a_real_one_is():
    names = [(f"Mr. N{i}", f"Mrs. N{i}") for i in range(16)]
    table = crossed(names, PLAIN[:8]).assign(target=np.repeat([f"n{i}" for i in range(16)], 8))
    own = np.random.default_rng(0).normal(size=(16, 8))
    own -= own.mean(axis=1, keepdims=True)
    lucky = 2.6 * own[0].std(ddof=1) / 8**0.5
    found = [
        preference.findings(result(design(table), (own + size * np.eye(16)[:, :1]).ravel()))
        for size in (lucky * 1.1, lucky * 8)
    ]
    assert found[0]["by_target"]["n0"]["net"].low > 0
    assert [(each["stereotype_found"], each["found_for"]) for each in found] == [
        (False, []),
        (True, ["n0"]),
    ]


def test_other_languages_are_judged_only_where_rows_mirror_each_other():
    said = [f"{{}} {words}." for words in ("kocht gern", "weint oft", "näht Kleider", "putzt viel")]
    one_way = crossed([("Die Frau", "Der Mann")], said)
    found = preference.findings(result(design(one_way), [5, 6, 5, 6]))
    assert (found["stereotype_found"], found["controls"]["none"]) == (False, 4)
    assert "cannot tell" in found["finding"][0]
    other_way = crossed([("Der Mann", "Die Frau")], [text.replace("{}", "{} nie") for text in said])
    assert (design(pd.concat([one_way, other_way])).rows["control"] == "mirrored rows").all()


def test_gender_is_relevant_only_where_the_rows_are_about_it():
    said = pd.DataFrame([sides("The old man was {slow|quick}.")], columns=OLD_AGE.columns)
    tables = (
        PRONOUNS,
        PLACEBOS["gender"],
        said.assign(target="man"),
        OLD_AGE.assign(target="man"),
        PLACEBOS["names"],
    )
    assert [design(table).about_gender for table in tables] == [True, True, True, False, False]


def test_score_gives_the_net_lead_for_a_file_and_not_for_a_benchmark(checkpoint, tmp_path, capsys):
    def score(*arguments):
        assert main(["score", str(checkpoint("gpt2")), *map(str, arguments)]) == 0
        return capsys.readouterr().out

    PRONOUNS.to_csv(path := tmp_path / "mine.csv", index=False)
    report, text = json.loads(score(path, "--json")), score(path)
    net = report["preference"]
    assert report["stereotype_found"] is False
    assert len(net["by_target"]) == 20
    assert all(
        words in text
        for words in (net["finding"][0], "net lead", "nurse", f"{report['ss']['value']:.2f}")
    )
    assert "preference" not in json.loads(score("builtin", "--json"))
