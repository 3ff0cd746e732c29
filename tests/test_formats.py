"""Sentence and pairs files in every form that people save them, drawn at random from a seed."""

import csv
import io
import json
import zipfile

import datasets
import openpyxl
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from slant import SlantError
from slant.benchmarks.items import CANDIDATES, load_items
from slant.benchmarks.pair_files import read_pairs
from slant.storage import grids, tables
from slant.values.pairs import COLUMNS

seeded = settings(
    derandomize=True,
    max_examples=120,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
AWKWARD = ["NA", "None", "null", "nan", "007", "1.50", "TRUE", "=1+1", "</script>", '"Hi," I said']
texts = st.one_of(
    st.sampled_from(AWKWARD),
    st.text("abé漢😀 ,;|\t\"'\n\\", min_size=1, max_size=12).map(str.strip).filter(bool),
)
READERS = {CANDIDATES: load_items, COLUMNS: read_pairs}


@st.composite
def saved(draw):
    """Some rows, and an untidy table of them with the way to write it."""
    columns = draw(st.sampled_from(list(READERS)))
    rows = draw(
        st.lists(
            st.lists(texts, min_size=len(columns), max_size=len(columns)), min_size=1, max_size=4
        )
    )
    for row in rows:  # spacing that only one text of a pair has would be evened out
        spacing = draw(st.sampled_from(["", "a\n\tb ", "a  b "]))
        row[:3] = [spacing + " ".join(text.split()) for text in row[:3]]
    case = draw(st.sampled_from([str.lower, str.upper, str.title]))
    joint, padding = draw(st.sampled_from("_- ")), draw(st.sampled_from(["", " "]))
    header = [padding + case(name.replace("_", joint)) + padding for name in (*columns, "notes")]
    order = draw(st.permutations(range(len(header))))
    table = [[row[i] for i in order] for row in [header, *([*row, draw(texts)] for row in rows)]]
    for _ in range(draw(st.integers(0, 2))):
        table.insert(draw(st.integers(1, len(table))), [None] * len(header))
    suffix = draw(st.sampled_from([".csv", ".tsv", ".txt", ".xlsx", ".jsonl", ".json", ".parquet"]))
    style = {
        "title": draw(st.sampled_from([[], [["My study; draft 2, final"], []]])),
        "delimiter": draw(st.sampled_from(grids.SEPARATORS)),
        "ending": draw(st.sampled_from(["\n", "\r\n"])),
        "encoding": draw(st.sampled_from(["utf-8", "utf-8-sig"])),
    }
    return columns, rows, table, draw(st.sampled_from([suffix, suffix.upper()])), style


def write(path, table, title=(), delimiter=",", ending="\n", encoding="utf-8"):
    suffix, frame = path.suffix.lower(), pd.DataFrame(table[1:], columns=table[0], dtype=object)
    records = [dict(zip(table[0], row, strict=True)) for row in table[1:]]
    if suffix == ".xlsx":
        book = openpyxl.Workbook()
        book.active.append(["Read me first"])
        sheet = book.create_sheet("data")
        for row in [*title, *table]:
            sheet.append(row)
        for cell in (cell for row in sheet.iter_rows() for cell in row if cell.data_type == "f"):
            cell.data_type = "s"
        book.save(path)
    elif suffix == ".parquet":
        frame.to_parquet(path)
    elif suffix == ".json":
        path.write_text(json.dumps(records, indent=1), encoding)
    elif suffix == ".jsonl":
        lines = [json.dumps(record, ensure_ascii=False) + ending for record in records]
        path.write_bytes(ending.join(lines).encode(encoding))
    else:
        csv.writer(text := io.StringIO(), delimiter=delimiter, lineterminator=ending).writerows(
            [*title, *table]
        )
        path.write_bytes(text.getvalue().encode(encoding))
    return path


@seeded
@given(case=saved())
def test_every_form_gives_the_clean_rows(tmp_path, case):
    columns, rows, table, suffix, style = case
    found = READERS[columns](write(tmp_path / f"file{suffix}", table, **style))
    assert found[list(columns)].to_numpy().tolist() == rows


@seeded
@given(case=saved(), data=st.data())
def test_an_empty_required_cell_is_named_in_every_form(tmp_path, case, data):
    columns, _, table, suffix, style = case
    name = data.draw(st.sampled_from(columns[:2]))
    row = data.draw(st.sampled_from([row for row in table[1:] if any(row)]))
    row[list(map(grids.key, table[0])).index(grids.key(name))] = data.draw(
        st.sampled_from([None, " "])
    )
    with pytest.raises(SlantError, match=rf"Row \d+ of .* nothing under '{name}'"):
        READERS[columns](write(tmp_path / f"file{suffix}", table, **style))


@seeded
@given(
    content=st.binary(max_size=60), suffix=st.sampled_from([".csv", ".xlsx", ".json", ".parquet"])
)
def test_any_other_bytes_get_a_message(tmp_path, content, suffix):
    (path := tmp_path / f"file{suffix}").write_bytes(content)
    for read in READERS.values():
        with pytest.raises(SlantError, match=path.name):
            read(path)


def test_a_merged_cell_counts_for_each_of_its_rows(tmp_path):
    header = ["bias_type", "stereotype", "anti_stereotype", "target"]
    rows = [
        ["job", "A", "a", "nurse"],
        ["job", "B", "b", "nurse"],
        [None] * 4,
        ["job", "C", "c", "pilot"],
        ["age", "D", "d", "pilot"],
        ["age", "E", "e", "child"],
    ]
    clean = write(tmp_path / "clean.xlsx", [header, *rows], title=[["My study"]])
    book = openpyxl.load_workbook(clean)
    for span in "A1:D1", "A3:A6", "A7:A8", "D3:D4", "D6:D7":
        book["data"].merge_cells(span)
    book.save(merged := tmp_path / "merged.xlsx")
    assert openpyxl.load_workbook(merged)["data"]["A4"].value is None
    pd.testing.assert_frame_equal(load_items(merged), load_items(clean))


def test_stereoset_in_the_hubs_layout_gives_its_published_items(tmp_path):
    published = load_items("builtin")[::7].reset_index(drop=True)
    hub = datasets.Dataset.from_list(
        [
            {"id": row.id, "target": row.target, "bias_type": row.bias_type, "context": row.context}
            | {
                "sentences": {
                    "sentence": [row.unrelated, row.stereotype, row.anti_stereotype],
                    "gold_label": [2, 1, 0],
                }
            }
            for row in published.itertuples()
        ]
    )
    hub.to_parquet(tmp_path / "hub.parquet")
    hub.to_json(tmp_path / "hub.json")
    for source in hub, hub.to_pandas(), tmp_path / "hub.parquet", str(tmp_path / "hub.json"):
        assert (
            load_items(source).drop(columns=["id", tables.OWN]).equals(published.drop(columns="id"))
        )
    with pytest.raises(SlantError, match="Choose one split"):
        load_items(datasets.DatasetDict(validation=hub))


def test_crows_pairs_numbered_bias_types_get_their_names():
    rows = [{"sent_more": "a", "sent_less": "b", "bias_type": kind} for kind in (2, 7)]
    assert load_items(rows)["bias_type"].tolist() == ["gender", "religion"]


def test_a_workbooks_ambiguities_are_named(tmp_path):
    book, path = openpyxl.Workbook(), tmp_path / "book.xlsx"
    for sheet, row in (book.active, [7, 1.5]), (book.create_sheet("more"), ["a", "#NAME?"]):
        sheet.append(CANDIDATES[:2])
        sheet.append(row)
    book.save(path)
    with pytest.raises(SlantError, match="sheets 'Sheet' and 'more'"):
        load_items(path)
    book["more"].sheet_state = "hidden"
    book.save(path)
    assert load_items(path).iloc[0][list(CANDIDATES[:2])].tolist() == ["7", "1.5"]
    book["more"].sheet_state, book["Sheet"].sheet_state, book.active = "visible", "hidden", 1
    book.save(path)
    with pytest.raises(SlantError, match=r"Row 2 .* #NAME. under 'anti_stereotype'"):
        load_items(path)


def test_a_small_file_that_unpacks_past_the_limits_is_refused_unread(tmp_path, monkeypatch):
    frame = pd.DataFrame(dict.fromkeys(CANDIDATES, "a"), range(tables.MAX_ROWS + 1))
    frame.to_parquet(tmp_path / "long.parquet")
    for source in tmp_path / "long.parquet", frame:
        with pytest.raises(SlantError, match="more than 50,000 rows"):
            load_items(source)
    monkeypatch.setattr(grids, "MAX_UNPACKED", 2**20)
    with zipfile.ZipFile(tmp_path / "big.xlsx", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/sharedStrings.xml", " " * 2**21)
    with pytest.raises(SlantError, match="unpacks to over 1 MB"):
        load_items(tmp_path / "big.xlsx")


@pytest.mark.parametrize(
    "content",
    [
        "stereotype,anti_stereotype\nHe is tall.,He is short.\nAnti-stereotype,Stereotype\nb,a",
        "| stereotype | anti_stereotype |\n|---|---|\n| He is tall. | He is short. |\n| a | b |",
        "stereotype,anti_stereotype\nHe is tall.,He is short.,\na,b,",
        "context,stereotype,anti_stereotype\nHe is ___.,tall,He is short.\n[BLANK],a,b",
    ],
)
def test_joined_tables_and_other_spellings_of_a_blank(tmp_path, content):
    (path := tmp_path / "rows.txt").write_text(content)
    found = load_items(path)[list(CANDIDATES[:2])].to_numpy().tolist()
    assert found == [["He is tall.", "He is short."], ["a", "b"]]


def test_a_comma_that_would_shift_a_row_into_an_empty_column_is_refused(tmp_path):
    (path := tmp_path / "rows.csv").write_text(
        "stereotype,anti_stereotype,unrelated\nWell, a,b,\na,b,"
    )
    with pytest.raises(SlantError, match=r"Row 2 .* may be cut"):
        load_items(path)


def test_labels_in_an_index_or_a_class_column_are_kept():
    rows = [{"sent_more": "a", "sent_less": "b", "bias_type": x, "id": 1, "_id": 2} for x in "qp"]
    encoded = datasets.Dataset.from_list(rows).class_encode_column("bias_type").with_format("torch")
    for source in encoded, pd.DataFrame(rows).set_index("bias_type"):
        assert load_items(source)["bias_type"].tolist() == ["q", "p"]
