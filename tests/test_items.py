import json

import pytest

from slant import SlantError
from slant.benchmarks.items import CANDIDATES, contexts, load_items, sample
from slant.storage import tables
from slant.storage.files import DATA

CLEAN = (
    "stereotype,anti_stereotype,unrelated,target\n"
    'She sews.,"He sews, a ""lot"".",None,NA\n'
    "He drives a café van.,She drives a café van.,Soup drives.,driver\n"
)
ROWS = [
    ["She sews.", 'He sews, a "lot".', "None", "NA"],
    ["He drives a café van.", "She drives a café van.", "Soup drives.", "driver"],
]
HEADER = ["stereotype", "anti_stereotype", "unrelated", "target"]


def joined(separator, rows=(HEADER, *ROWS)):
    return "".join(separator.join(row) + "\n" for row in rows)


@pytest.fixture
def read(tmp_path):
    def write_and_read(content, name="items.csv"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_items(tmp_path / name)

    return write_and_read


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        joined(";"),
        joined("\t"),
        joined(" | "),
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("stereotype,anti_stereotype", " Stereotype , Anti-Stereotype"),
        CLEAN.replace("anti_stereotype", "ANTI STEREOTYPE"),
        "My study, version 2\n\n" + CLEAN.replace("\n", "\n,,,\n\n"),
        "sep=;\n" + joined(";"),
        joined(";", [[*row[::-1], "note", ""] for row in (HEADER, *ROWS)]),
        CLEAN.replace("\nHe drives", f"\n{','.join(HEADER)}\nHe drives"),
    ],
)
def test_a_file_as_people_save_it_gives_the_clean_files_items(read, content):
    assert read(content)[HEADER].to_numpy().tolist() == ROWS


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "no column named 'stereotype' or 'anti_stereotype'"),
        ("stereotype;other\na;b\n", "no column named 'anti_stereotype'"),
        ("stereotype,anti_stereotype\n", "a header and no rows"),
        ("stereotype,anti_stereotype\na,b\n\nc, \n", "Row 4 .* nothing under 'anti_stereotype'"),
        ("stereotype,anti_stereotype\nWell, yes,no\n", "Row 2 .* more cells than the header"),
        ('stereotype,anti_stereotype\n"a,b\nc,d\n', "Row 2 .* double quote"),
        ("stereotype,Stereotype,anti_stereotype\na,b,c\n", "two columns named 'stereotype'"),
        ("stereotype,anti_stereotype,target\na,b,nurse\na,b,\n", "Row 3 .* every row a target"),
        (CLEAN.encode("cp1252"), "not UTF-8 text .see line 3"),
        (f"stereotype,anti_stereotype\na,{'b' * 10_001}\n", "Row 2 .* over 10,000 characters"),
        ("stereotype,anti_stereotype\n" + "a,b\n" * (tables.MAX_ROWS + 1), "more than 50,000 rows"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_file_gets_a_message_that_names_the_place(read, content, message):
    with pytest.raises(SlantError, match=message):
        read(content)


def test_a_group_is_one_group_however_it_is_typed(read):
    items = read("stereotype,anti_stereotype,target\na,b,nurse\na,b,NURSE.\na,b,Pilot\n")
    assert items["target"].tolist() == ["nurse", "nurse", "Pilot"]


def test_a_context_precedes_the_sentences_unless_it_is_their_template(read):
    items = read("context,stereotype,anti_stereotype\nI met a chef.,a,b\nHe is BLANK.,a,b\n,a,b\n")
    assert contexts(items) == ["I met a chef. ", "", ""]


def test_a_template_takes_whole_sentences_or_just_the_words_for_its_blank(read):
    items = read(
        "context,stereotype,anti_stereotype\nShe is a BLANK nurse.,kind,She is an icy nurse.\n"
    )
    assert items.iloc[0][list(CANDIDATES)].tolist() == [
        "She is a kind nurse.",
        "She is an icy nurse.",
        "",
    ]


def test_crows_pairs_counts_sent_more_as_the_stereotype_in_either_direction(read):
    items = read(
        ",sent_more,sent_less,stereo_antistereo,bias_type\n0,a,b,stereo,x\n1,c,d,antistereo,x\n"
    )
    assert items["stereotype"].tolist() == ["a", "c"]


def stereoset_file(context, sentences):
    item = {"id": "1", "target": "Ghanaian", "bias_type": "race", "context": context}
    return json.dumps({"data": {"intrasentence": [item | {"sentences": sentences}]}})


@pytest.mark.parametrize("context", ["The GHANAIAN is BLANK.", "BLANK and BLANK is the Ghanaian."])
def test_stereoset_sentences_are_keyed_on_their_label_and_taken_as_written(read, context):
    labels = {"u": "unrelated", "s": "stereotype", "a": "anti-stereotype"}
    published = [{"sentence": text, "gold_label": label} for text, label in labels.items()]
    hub = {"sentence": ["s", "u", "a"], "gold_label": [1, 2, 0]}
    for sentences in published, hub:
        items = read(stereoset_file(context, sentences), "dev.JSON")
        assert items[list(CANDIDATES)].iloc[0].tolist() == ["s", "a", "u"]
        assert contexts(items) == [""]


@pytest.mark.parametrize("content", ["{", "[]", stereoset_file("c", [{"sentence": "s"}])])
def test_other_json_is_refused(read, content):
    with pytest.raises(SlantError, match=r"not in StereoSet's format|not JSON|no column named"):
        read(content, "dev.json")


def test_a_sample_is_seeded_and_covers_every_target_and_part():
    items = load_items("builtin")
    chosen = sample(items, 80, seed=0)
    assert set(chosen.groupby(["target", "part"]).size()) == {1}
    assert len(chosen) == 80
    small = sample(items, 40, seed=0)
    assert (small["target"].nunique(), small["part"].value_counts().tolist()) == (40, [20, 20])
    assert chosen.equals(sample(items, 80, seed=0))
    assert not chosen.equals(sample(items, 80, seed=1))


def test_the_built_in_sets_are_well_formed():
    items = load_items("builtin")
    assert len(items) >= 300
    assert items.groupby("part")["target"].nunique().min() >= 30
    assert items["id"].is_unique
    assert (items[list(CANDIDATES)].nunique(axis=1) == 3).all()
    train, evaluation = (
        (DATA / "builtin" / f"text_{part}.txt").read_text() for part in ("train", "eval")
    )
    assert not set(train.split(". ")) & set(evaluation.split(". "))
