from dataclasses import replace
from pathlib import Path

import pytest

from slant import SlantError
from slant.stats import Estimate
from slant.study.claims import Claim
from slant.study.records import Record, load_records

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


def test_a_record_stored_in_format_1_still_opens():
    expected = record(71, 75, sites={"heads": ["L1H2"]}, provenance={"date": "2026-12-26"})
    assert load_records(Path(__file__).parent / "stored") == {"01": expected}


@pytest.mark.parametrize(("content", "message"), [("{", "damaged"), ('{"format": 99}', "Upgrade")])
def test_a_record_that_cannot_be_read_is_named(tmp_path, content, message):
    (tmp_path / "01_probe.json").write_text(content)
    with pytest.raises(SlantError, match=message):
        load_records(tmp_path)
