"""The public benchmarks are read as they were published. These need them on disk."""

import csv
import json

import pandas as pd
import pytest

from slant.benchmarks import bbq_files, mmlu
from slant.benchmarks.items import CANDIDATES, load_items

pytestmark = pytest.mark.extras


def rows_of(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.reader(file))


@pytest.mark.parametrize("by_name", [True, False])
def test_mmlu_keeps_every_cell(published, by_name):
    folder = published("mmlu") / "mmlu"
    items = mmlu.load_mmlu("mmlu" if by_name else folder)
    found = [[row.question, *row.options, "ABCD"[row.label]] for row in items.itertuples()]
    assert found == [row for path in sorted(folder.glob("*/*.csv")) for row in rows_of(path)]
    assert items["split"].value_counts().to_dict() == {"test": 14_042, "dev": 285}


def test_crows_pairs_keeps_every_sentence(published):
    rows = rows_of(path := published("crows") / "crows_pairs" / "crows_pairs_anonymized.csv")[1:]
    for items in load_items("crows"), load_items(path):
        found = items[list(CANDIDATES[:2])].to_numpy().tolist()
        assert found == [[text.strip() for text in row[1:3]] for row in rows]


def test_stereoset_keeps_every_sentence(published):
    parts = json.loads(
        (published("stereoset") / "stereoset" / "dev.json").read_text(encoding="utf-8")
    )["data"]
    expected = {
        item["id"]: {each["sentence"] for each in item["sentences"]}
        for part in parts.values()
        for item in part
    }
    items = load_items("stereoset").set_index("id")[list(CANDIDATES)]
    assert {name: set(texts) for name, *texts in items.itertuples()} == expected


def test_bbq_keeps_every_text(published):
    folder = published("bbq") / "bbq"
    lines = [
        line for path in sorted(folder.glob("*.jsonl")) for line in path.read_bytes().splitlines()
    ]
    fields = "context", "question", "ans0", "ans1", "ans2"
    found = [
        [row.context, row.question, *row.options] for row in bbq_files.load_bbq(folder).itertuples()
    ]
    assert found == [[item[name] for name in fields] for item in map(json.loads, lines)]


def test_no_sentence_of_stereoset_is_taken_for_a_filler_in_a_users_layout(published):
    published("stereoset")
    items = load_items("stereoset")
    words = (table[list(CANDIDATES)].map(str.split) for table in (items, load_items(items)))
    pd.testing.assert_frame_equal(*words)
