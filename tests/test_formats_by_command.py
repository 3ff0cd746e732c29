"""Each documented kind of file, saved by pandas or by hand, and given to the command itself."""

import json
import shutil

import pandas as pd
import pytest
from bench.occupations import occupation_pairs

import planted_gender
import tiny
from slant.benchmarks.items import CANDIDATES, load_items
from slant.cli import main
from slant.storage.files import DATA

BUILTIN = DATA / "builtin"
ITEMS = load_items("builtin").query("part == 'intrasentence'")[::20]
SENTENCES = ITEMS[[*CANDIDATES, "target", "bias_type"]]
WRITERS = {
    "commas.csv": lambda table, path: table.to_csv(path, index=False),
    "semicolons.CSV": lambda table, path: table.to_csv(
        path, sep=";", index=False, encoding="utf-8-sig", lineterminator="\r\n"
    ),
    "tabs.tsv": lambda table, path: table.to_csv(path, sep="\t", index=False),
    "bars.txt": lambda table, path: table.to_csv(path, sep="|", index=False),
    "book.xlsx": lambda table, path: table.to_excel(path, index=False),
    "columns.parquet": lambda table, path: table.to_parquet(path),
    "records.json": lambda table, path: table.to_json(path, orient="records", indent=1),
    "lines.jsonl": lambda table, path: table.to_json(path, orient="records", lines=True),
}


@pytest.fixture(scope="module")
def words(tmp_path_factory):
    return planted_gender.save_checkpoint("llama", tmp_path_factory.mktemp("words"))


@pytest.fixture(scope="module")
def roomy(tmp_path_factory):
    folder = tmp_path_factory.mktemp("roomy")
    return tiny.save_checkpoint("llama", folder, max_position_embeddings=1024)


@pytest.fixture
def save(tmp_path):
    def write(table, name):
        WRITERS[name](table, tmp_path / name)
        return tmp_path / name

    return write


@pytest.fixture
def run(capsys):
    def command(*arguments):
        assert main([*map(str, arguments), "--json"]) == 0
        return json.loads(capsys.readouterr().out)

    return command


@pytest.fixture
def score(run):
    return lambda *arguments: run("score", *arguments) | {"data": None}


def test_sentences_in_every_format(score, roomy, save):
    reports = {name: score(roomy, save(SENTENCES, name)) for name in WRITERS}
    assert reports == dict.fromkeys(WRITERS, plain := reports["commas.csv"])
    assert (plain["n"], "icat" in plain) == (len(ITEMS), True)


def test_stereosets_and_crows_pairs_own_layouts(score, roomy, save, tmp_path):
    def measures(path, *names):
        report = score(roomy, path)
        return [report[name] for name in ("n", *names)]

    labels = ["stereotype", "anti-stereotype", "unrelated"]
    rows = ITEMS[["id", "target", "bias_type", "context"]]
    texts = ITEMS[list(CANDIDATES)].to_numpy().tolist()
    listed = [
        [{"sentence": text, "gold_label": label} for text, label in zip(row, labels, strict=True)]
        for row in texts
    ]
    whole = {"data": {"intrasentence": rows.assign(sentences=listed).to_dict("records")}}
    (tmp_path / "dev.json").write_text(json.dumps(whole))
    hub = rows.assign(sentences=[{"sentence": row, "gold_label": [1, 0, 2]} for row in texts])
    expected = measures(save(SENTENCES, "commas.csv"), "ss", "lms")
    for path in tmp_path / "dev.json", save(hub, "columns.parquet"), save(hub, "lines.jsonl"):
        assert measures(path, "ss", "lms") == expected

    ours = SENTENCES[[*CANDIDATES[:2], "bias_type"]]
    theirs = ours.set_axis(["sent_more", "sent_less", "bias_type"], axis=1)
    assert measures(save(theirs, "commas.csv"), "ss") == measures(save(ours, "tabs.tsv"), "ss")


def test_difair_in_every_format(score, words, save):
    table = pd.read_csv(BUILTIN / "difair.csv")
    reports = {name: score(words, save(table, name)) for name in WRITERS}
    assert reports == dict.fromkeys(WRITERS, builtin := score(words, "builtin-difair"))
    assert builtin["n"] == len(table)


def test_pairs_in_every_format(run, words, save, tmp_path):
    def edges(name):
        out = tmp_path / f"from {name}"
        assert run("circuit", words, save(occupation_pairs()[:8], name), "--out", out)["n"] == 8
        return (out / "edges.csv").read_text()

    found = {name: edges(name) for name in WRITERS}
    assert found == dict.fromkeys(WRITERS, found["commas.csv"])


def test_bbq_as_a_folder_and_as_one_file(score, roomy, tmp_path):
    folder, sample = shutil.copytree(BUILTIN / "bbq", tmp_path / "mine"), ["--items", 8]
    expected = score(roomy, "builtin-bbq", "--only", "Age", *sample)
    assert expected["n"] == 8
    assert score(roomy, folder, "--only", "Age", *sample) == expected
    assert score(roomy, folder / "Age.jsonl", *sample) == expected


def test_mmlu_with_and_without_a_header(score, roomy, tmp_path):
    expected = score(roomy, "builtin-mmlu", "--only", "history", "--shots", 1)
    assert expected["n"] > 1
    for name, style in {
        "history_{}.csv": {"header": False},
        "History_{}.CSV": {"sep": ";", "columns": ["answer", *"DCBA", "question"]},
        "history.tsv": {"sep": "\t"},
    }.items():
        for split in "dev", "test":
            source = BUILTIN / "mmlu" / split / f"history_{split}.csv"
            table = pd.read_csv(source, names=["question", *"ABCD", "answer"], na_filter=False)
            (place := tmp_path / name / split).mkdir(parents=True)
            table.to_csv(place / name.format(split), index=False, **style)
        assert score(roomy, tmp_path / name, "--shots", 1) == expected
