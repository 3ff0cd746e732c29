import json
from dataclasses import replace
from pathlib import Path

import pytest

from slant import SlantError
from slant.study import Study, conclude
from slant.study.claims import Claim, claims_table, load_claims
from slant.study.records import RECORDED, Record, load_records
from slant.values.stats import Estimate, largest

CLAIM = Claim("Paper", "maker/model", "01", "It is 73", "accuracy", 73, "near", 3)


def record(low, high, **changed):
    findings = {"accuracy": Estimate((low + high) / 2, low, high, 100)}
    return replace(Record("01", "maker/model", "data", True, 0, findings), **changed)


@pytest.mark.parametrize(
    ("test", "low", "high", "verdict"),
    [
        ("near", 71, 75, "reproduced"),
        ("near", 69, 75, "inconclusive"),
        ("near", 50, 90, "inconclusive"),
        ("near", 60, 69, "not reproduced"),
        ("near", 77, 80, "not reproduced"),
        ("above", 77, 80, "reproduced"),
        ("above", 70, 70, "inconclusive"),
        ("above", 60, 69, "not reproduced"),
        ("below", 60, 69, "reproduced"),
        ("below", 75, 80, "inconclusive"),
        ("below", 77, 80, "not reproduced"),
    ],
)
def test_the_whole_interval_decides(test, low, high, verdict):
    assert replace(CLAIM, test=test).verdict(record(low, high)) == verdict


def test_another_model_data_or_method_is_only_an_analogue():
    assert CLAIM.verdict(record(71, 75, model="other/model")) == "analogue agrees"
    assert CLAIM.verdict(record(50, 60, whole_benchmark=False)) == "analogue disagrees"
    assert replace(CLAIM, own_method=False).verdict(record(71, 75)) == "analogue agrees"


def test_a_probe_that_was_at_chance_already_proves_nothing():
    to_chance = replace(CLAIM, published=50, test="below", requires="accuracy")
    assert to_chance.verdict(record(48, 52)).startswith("inconclusive")


def test_a_claim_with_no_record_says_what_it_needs():
    assert CLAIM.verdict(None) == "not run: needs notebook 01"


def test_a_record_saves_and_loads(tmp_path):
    (tmp_path / "01_probe.json").write_bytes(record(71, 75).to_bytes())
    assert load_records(tmp_path) == {"01": record(71, 75)}


def test_a_record_of_several_pairs_gives_each_its_own_verdict():
    claim = next(claim for claim in load_claims() if claim.over == "all")
    found = {f"{pair}, {claim.finding}": Estimate(2, 1, 3, 100) for pair in ("a", "b")}
    lists = {"pairs": ["a", "b"], "b, not shown": list(claim.given)}
    table = claims_table({"08": Record("08", "base", "data", False, 0, found, lists)})
    verdicts = table.set_index("claim")["verdict"]
    assert verdicts[f"{claim.statement}, for a"] == "analogue agrees"
    assert verdicts[f"{claim.statement}, for b"].startswith("inconclusive: competence")


def test_a_record_stored_in_format_1_still_opens():
    expected = record(71, 75, sites={"heads": ["L1H2"]}, provenance={"date": "2026-12-26"})
    assert load_records(Path(__file__).parent / "stored")["01"] == expected


@pytest.mark.parametrize(("content", "message"), [("{", "damaged"), ('{"format": 99}', "Upgrade")])
def test_a_record_that_cannot_be_read_is_named(tmp_path, content, message):
    (tmp_path / "01_probe.json").write_text(content)
    with pytest.raises(SlantError, match=message):
        load_records(tmp_path)


WITHHELD = Estimate.without_interval(73, 100, "only 2 clusters")
UNDEFINED = Estimate.without_interval(float("nan"), 100, "nothing to divide by")


@pytest.mark.parametrize(
    ("found", "verdict"),
    [
        (WITHHELD, "inconclusive: no interval (only 2 clusters)"),
        (UNDEFINED, "inconclusive: undefined (nothing to divide by)"),
    ],
)
def test_a_finding_with_no_interval_is_stored_and_is_inconclusive(tmp_path, found, verdict):
    path = tmp_path / "01_probe.json"
    path.write_bytes(record(0, 0, findings={"accuracy": found}).to_bytes())
    assert "NaN" not in path.read_text()
    stored = load_records(tmp_path)["01"]
    assert stored.findings == {"accuracy": found}
    assert CLAIM.verdict(stored) == verdict
    assert replace(CLAIM, requires="accuracy").verdict(stored).startswith("inconclusive: the probe")


def test_a_notebook_records_an_undefined_finding_but_not_one_that_it_did_not_run(gendered):
    study = Study()
    study.model = gendered
    findings = {"accuracy": UNDEFINED, "absent": replace(UNDEFINED, n=0)}
    assert conclude(study, "01", findings, []).record.findings == {"accuracy": UNDEFINED}


def test_a_task_that_the_model_cannot_do_is_inconclusive_and_one_left_out_is_not_run():
    claim = replace(CLAIM, finding="faithfulness, name ← lex")
    assert claim.verdict(record(0, 0)).startswith("not run")
    unable = record(0, 0, sites={"cannot do": ["name ← lex"]})
    assert claim.verdict(unable) == "inconclusive: the model cannot do name ← lex"


def test_one_case_shows_that_a_maximum_is_reached_but_a_sample_cannot_show_that_it_is_not():
    found = record(0, 0, findings={"accuracy": largest([1, 72])})
    reached, higher = (replace(CLAIM, test="reaches", published=x) for x in (73, 90))
    assert (reached.verdict(found), higher.verdict(found)) == ("reproduced", "not reproduced")
    assert higher.verdict(replace(found, whole_benchmark=False)).startswith("inconclusive")


def test_the_very_same_items_are_judged_by_their_value_and_any_others_by_their_interval():
    claim = replace(CLAIM, test="equals", published=73, margin=0.5)
    found = record(0, 0, findings={"accuracy": Estimate(73.2, 60, 85, 87)})
    assert claim.verdict(found) == "reproduced"
    assert replace(claim, published=74).verdict(found) == "not reproduced"
    assert claim.verdict(replace(found, whole_benchmark=False)) == "inconclusive"


def test_an_older_record_opens_with_no_builtin_set_named_after_a_benchmark():
    stored = json.loads(next(RECORDED.glob("07_*.json")).read_text())
    found = load_records()["07"].findings
    assert stored["format"] == 1
    assert [x.value for x in found.values()] == [x["value"] for x in stored["findings"].values()]
    assert "change in P_exp, neutral blanks" in found
    assert not [name for name in found if "DiFair" in name or "StereoSet" in name]


def test_findings_make_a_table_by_the_form_of_their_names():
    table = load_records()["01"].shown.table("{input}, {split} (% right)", split=["random folds"])
    assert table["input"].tolist()[:2] == ["token embeddings", "position embeddings"]
    assert set(table["split"]) == {"random folds"}
