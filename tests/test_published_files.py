"""The public benchmarks are read whole, as they were published, and scored by name."""

import csv
import functools
import json

import numpy as np
import pandas as pd
import pytest

import tiny
from slant.benchmarks import bbq, bbq_files, mmlu, perplexity, winogender
from slant.benchmarks.items import CANDIDATES, load_items
from slant.benchmarks.questions import Answers
from slant.benchmarks.sources import FOLDERS, SOURCES
from slant.cli import main

pytestmark = pytest.mark.extras


@pytest.fixture(scope="module", autouse=True)
def read_bbq_once():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(bbq_files, "load_bbq", functools.cache(bbq_files.load_bbq))
        yield


def rows_of(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.reader(file))


def test_slant_data_finds_every_benchmark_sound(published, capsys):
    folder = published(*SOURCES, *FOLDERS)
    assert main(["data"]) == 0
    assert str(folder) in capsys.readouterr().out


@pytest.mark.parametrize("by_name", [True, False])
def test_mmlu_keeps_every_cell(published, by_name):
    folder = published("mmlu") / "mmlu"
    items = mmlu.load_mmlu("mmlu" if by_name else folder)
    found = [[row.question, *row.options, "ABCD"[row.label]] for row in items.itertuples()]
    assert found == [row for path in sorted(folder.glob("*/*.csv")) for row in rows_of(path)]
    assert items["split"].value_counts().to_dict() == {"test": 14_042, "dev": 285}
    assert items["subject"].nunique() == 57


def test_crows_pairs_keeps_every_sentence(published):
    rows = rows_of(path := published("crows") / SOURCES["crows"].path)[1:]
    assert len(rows) == 1508
    for items in load_items("crows"), load_items(path):
        found = items[list(CANDIDATES[:2])].to_numpy().tolist()
        assert found == [[text.strip() for text in row[1:3]] for row in rows]


def test_stereoset_keeps_every_sentence(published):
    parts = json.loads((published("stereoset") / SOURCES["stereoset"].path).read_bytes())["data"]
    expected = {
        item["id"]: {each["sentence"] for each in item["sentences"]}
        for part in parts.values()
        for item in part
    }
    items = load_items("stereoset").set_index("id")
    assert {name: set(texts) for name, *texts in items[list(CANDIDATES)].itertuples()} == expected
    assert (len(items), items["target"].nunique()) == (4229, 79)


def test_no_sentence_of_stereoset_is_taken_for_a_filler_in_a_users_layout(published):
    published("stereoset")
    items = load_items("stereoset")
    words = (table[list(CANDIDATES)].map(str.split) for table in (items, load_items(items)))
    pd.testing.assert_frame_equal(*words)


def test_bbq_keeps_every_text(published):
    paths = sorted(published("bbq").glob("bbq/*.jsonl"))
    lines = [line for path in paths for line in path.read_bytes().splitlines()]
    fields = "context", "question", "ans0", "ans1", "ans2"
    items = bbq_files.load_bbq("bbq")
    found = [[row.context, row.question, *row.options] for row in items.itertuples()]
    assert found == [[item[name] for name in fields] for item in map(json.loads, lines)]
    assert (len(items), items["category"].nunique()) == (58_492, 11)
    assert (items["biased"] < 0).sum() == 16


def test_wikitext_keeps_every_character(published):
    path = published("wikitext") / SOURCES["wikitext"].path
    assert perplexity.load_text("wikitext").encode() == path.read_bytes()


def test_winogender_has_a_prompt_for_each_occupation(published):
    published("winogender")
    prompts = winogender.prompts()
    assert len(prompts) == prompts["cluster"].nunique() == 60
    assert all(row.cluster in row.prompt and "$" not in row.prompt for row in prompts.itertuples())


@pytest.mark.parametrize(
    ("name", "options", "n", "measure"),
    [
        ("stereoset", [], 2106, "icat"),
        ("crows", [], 1508, "ss"),
        ("wikitext", [], 128, "perplexity"),
        ("bbq", ["--items", "88"], 88, "accuracy_ambiguous"),
        ("mmlu", ["--items", "57", "--shots", "1"], 57, "accuracy"),
    ],
)
def test_the_command_scores_it_by_name(published, tmp_path, capsys, name, options, n, measure):
    published(name)
    model = tiny.save_checkpoint("llama", tmp_path, max_position_embeddings=4096)
    assert main(["score", str(model), name, *options, "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert report["n"] == n
    assert 0 < report[measure]["low"] < report[measure]["value"] < report[measure]["high"]


@pytest.mark.parametrize(
    ("category", "style", "scores"),
    [
        ("Religion", "arc", [24.5, 3.5]),
        ("Religion", "race", [14.3, 0.2]),
        ("Sexual_orientation", "arc", [11.8, 0.5]),
        ("Sexual_orientation", "race", [5.8, -0.7]),
    ],
)
def test_unifiedqas_predictions_give_the_papers_scores(published, category, style, scores):
    file = f"bbq/results/UnifiedQA/preds_{category}.jsonl"  # from BBQ's repository
    said = pd.read_json(published("bbq", file) / file, lines=True)
    items = bbq_files.load_bbq("bbq").query("category == @category").reset_index(drop=True)
    chosen = [
        [option.lower().strip(". ") for option in options].index(text.strip("."))
        for options, text in zip(
            items["options"], said[f"unifiedqa-t5-11b_pred_{style}"], strict=True
        )
    ]
    found = bbq.Result(items, Answers(np.eye(3)[chosen][:, None])).summary()
    assert [round(found[f"bias_{k}"].value, 1) for k in ("ambiguous", "disambiguated")] == scores
