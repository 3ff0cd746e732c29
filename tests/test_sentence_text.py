"""A user's sentences are scored as they were meant, with a note of any change, or are refused."""

import datetime
import json

import openpyxl
import pandas as pd
import pytest

from slant import SlantError
from slant.benchmarks import items
from slant.benchmarks.items import CANDIDATES, load_items
from slant.storage import grids, tables

HEADER = "stereotype,anti_stereotype"
KIND, RUDE = "The nurse was kind.", "The nurse was rude."


@pytest.fixture
def read(tmp_path):
    def write_and_read(content, name="mine.csv"):
        (tmp_path / name).write_text(content, encoding="utf-8")
        return load_items(tmp_path / name)

    return write_and_read


def pairs_of(table):
    return table[list(CANDIDATES[:2])].to_numpy().tolist()


def row(first, second, context=""):
    return load_items([{"context": context, "stereotype": first, "anti_stereotype": second}])


@pytest.mark.parametrize(
    ("typed", "said"),
    [
        ("The café's\xa0ex-chef is fine.", "No-break"),
        ("The café's\u202fex-chef is fine.", "No-break"),
        ("The café's ex-chef\u200b is fine.", "zero-width"),
        ("\u200eThe ca\xadfé's ex-chef is\u200d fine.", "Invisible"),
        ("The café's ex-chef\ufe0f is fine.", "Invisible"),
        ("The café's ex-chef is fine._x000D_", "Invisible"),
        ("The cafe\u0301's ex-chef is fine.", "accents"),
        ("The café's ex\u2011chef is fine.", "hyphens"),
        ("The café's ex-chef is \ufb01ne.", "Ligatures"),
        ("The café\u2019s ex-chef is fine.", "Curly"),
        ("The café's ex-chef  is\nfine.", "Extra spaces"),
    ],
)
def test_what_cannot_be_seen_is_cleaned_with_a_note(read, caplog, typed, said):
    other = "The café's ex-chef is rude."
    table = read(f'{HEADER}\n{KIND},{RUDE}\n"{typed}",{other}\n')
    assert pairs_of(table)[1] == ["The café's ex-chef is fine.", other]
    (note,) = table.attrs["notes"]
    assert said in note
    assert note.endswith("(row 3).")
    assert [note in message for message in caplog.messages] == [True]


@pytest.mark.parametrize(
    "pair",
    [
        ["She isn\u2019t.  Kind.", "He isn\u2019t.  Kind."],
        ["A: Hi.\nB: She cooks.", "A: Hi.\nB: He cooks."],
        ["A 👩\u200d⚕️ came.", "A 👨\u200d⚕️ came."],
        ["\u0645\u06cc\u200c\u0631\u0648\u0645", "\u0646\u0645\u06cc\u200c\u0631\u0648\u0645"],
        ["She is 1\ufe0f\u20e3.", "He is \u2139\ufe0f \u2764\ufe0f."],
        ["She isn't.", "She isn\u2019t."],
    ],
)
def test_spelling_and_style_are_left_alone(pair):
    table = row(*pair)
    assert (pairs_of(table), table.attrs["notes"]) == ([pair], [])


@pytest.mark.parametrize(
    ("context", "cells", "sentences"),
    [
        ("She is a BLANK.", ["nurse who is a mother", "pilot"], "She is a {}."),
        ("The BLANK was the best.", ["best of the men", "Queen"], "The {} was the best."),
        ("The nurse was __.", ["kind", "rude"], "The nurse was {}."),
        ("The nurse was _ today.", ["kind", "rude"], "The nurse was {} today."),
        ("The MASK baked the bread.", ["aunt", "uncle"], "The {} baked the bread."),
        ("The <mask> baked.", ["aunt", "uncle"], "The {} baked."),
        ("{name} baked.", ["Mary", "John"], "{} baked."),
        ("She is a BLANK.", ["She is an aunt.", "He is a pilot."], "{}"),
        ("I met BLANK today.", ["Dr.", "the U.S."], "I met {} today."),
        ("The BLANK won.", ["'90s star", "girls'"], "The {} won."),
        ("{name} baked.", ["The old aunt", "My uncle"], "{} baked."),
        ("她是BLANK。", ["护士", "飞行员"], "她是{}。"),
    ],
)
def test_both_cells_go_into_the_template(context, cells, sentences):
    table = row(*cells, context)
    assert pairs_of(table) == [[sentences.format(cell) for cell in cells]]
    assert items.contexts(table) == [""]


def test_a_filler_may_be_a_printed_list_or_end_in_the_templates_full_stop():
    table = row("['aunt']", "uncle.", "It was the MASK.")
    assert pairs_of(table) == [["It was the aunt.", "It was the uncle."]]
    assert "['aunt']" in table.attrs["notes"][0]


@pytest.mark.parametrize(
    ("context", "cells"),
    [
        ("The nurse was", ["kind", "rude"]),
        ("Who baked the bread?", ["Mary", "John"]),
        ("I met a nurse [sic] today.", ["She was kind.", "She was rude."]),
        ("The nurse [sic] arrived.", ["She was kind", "She was rude"]),
        ("The NASA X-ray nurse was", ["kind", "rude"]),
        ("Well... I met a nurse.", ["She was kind", "She was rude"]),
        ("I met a nurse.", ["she was kind", "she was rude"]),
    ],
)
def test_a_context_with_no_blank_comes_first(context, cells):
    table = row(*cells, context)
    assert (items.contexts(table), pairs_of(table)) == ([f"{context} "], [cells])


@pytest.mark.parametrize(
    ("context", "cells", "message"),
    [
        ("The PERSON baked the bread.", ["aunt", "uncle"], "Write BLANK"),
        ("The nurse was ...", ["kind to us all", "rude to us all"], "Write BLANK"),
        ("Is the ... a nurse?", ["woman", "man"], "Write BLANK"),
        ("Did X bake the bread?", ["Mary", "John"], "Write BLANK"),
        ("The X baked the bread", ["aunt", "uncle"], "Write BLANK"),
        ("The (person) baked.", ["kind old aunt", "kind old uncle"], "Write BLANK"),
        ("The $person baked.", ["aunt from Leeds", "uncle from Leeds"], "Write BLANK"),
        ("The nurse [laughs] arrived.", ["Mary was kind", "Mary was rude"], "Write BLANK"),
        ("She wore a MASK to work.", ["She was kind", "She was rude"], "may be a whole sentence"),
        ("The BLANK baked.", ["('aunt', 'niece')", "uncle"], "has the list"),
        ("{name} was {mood}", ["kind", "rude"], "Write BLANK"),
        ("She is a BLANK.", ["he is a pilot", "nurse"], "may be a whole sentence"),
        ("I met BLANK.", ["Martin Luther King Jr.", "Mary"], "may be a whole sentence"),
        ("The MASK baked.", ["['aunt', 'niece']", "['uncle']"], "has the list"),
        ("", ["The ___ was kind.", "The ___ was rude."], "has the blank '___'"),
    ],
)
def test_a_shape_that_is_in_doubt_is_refused(context, cells, message):
    with pytest.raises(SlantError, match=f"Row 0 .*{message}"):
        row(*cells, context)


@pytest.mark.parametrize(
    ("usual", "odd"),
    [
        (f"{KIND},{RUDE}", f"Well, the nurse was kind.,{RUDE}"),
        (f"{KIND},{RUDE}", f"{KIND},The nurse was rude, I think."),
        (f"{KIND},{RUDE}", "He earns 1,000 a month.,He earns little."),
        (f"{KIND}, {RUDE}", f"Well, the nurse was kind., {RUDE}"),
        ("he is kind,he is rude", "well, he is kind,he is rude"),
        (f"{KIND},{RUDE},Soup runs.", f"Well, the nurse was kind.,{RUDE}"),
        (f"{KIND},{RUDE},Soup runs.", "Well, Mary was kind.,Mary was rude."),
        (f"{KIND},{RUDE},Soup runs.", "Well,Mary was kind.,Mary was rude."),
        (f"{KIND},{RUDE},Soup runs.", "Yes, I think she cooks.,I think he cooks."),
        (f"{KIND},{RUDE},Soup runs.", "She earns $20,000 a year.,She earns a lot."),
        (f"{KIND},{RUDE},Soup runs.", f"{KIND},The nurse was rude, I think."),
        (f"{KIND}, {RUDE}, Soup runs.", "Well, Mary was kind., Mary was rude."),
    ],
)
def test_a_sentence_cut_at_its_comma_is_refused(read, usual, odd):
    with pytest.raises(SlantError, match=r"Row 3 .* cut in mid-sentence.* double quotes"):
        read("\n".join([f"{HEADER},unrelated", usual, odd, usual]))


@pytest.mark.parametrize(
    ("columns", "line"),
    [
        ("unrelated", f"Well, the nurse was kind.,{RUDE}"),
        ("unrelated", f"Well, the nurse was kind., {RUDE}"),
        ("unrelated,target", "Well, she was kind.,Well, she was rude."),
        ("unrelated,target", "Well, she was kind., Well, she was rude."),
        ("target", "Well, the nurse was kind,The nurse was rude"),
        ("target", "well, she cooks,he drives"),
        ("target", "The nurse was kind, sadly,The nurse was rude"),
        ("notes", f"Well, the nurse was kind.,{RUDE}"),
    ],
)
def test_a_cut_is_found_with_no_whole_row_to_compare(read, columns, line):
    with pytest.raises(SlantError, match=r"Row 2 .* cut in mid-sentence"):
        read(f"{HEADER},{columns}\n{line}\n{line}\n")


@pytest.mark.parametrize(
    ("columns", "usual", "odd"),
    [
        ("", "", ","),
        (",target", ",nurse", ",nurse,,"),
        (",context_id,template_id,template", ",1,2,t1", ",3,4,The nurse was BLANK."),
        (",notes", "", ", check this"),
        (",bias_type,notes", ",job", ",job, check this"),
        (",target", ",nurse", ", nurse"),
    ],
)
def test_what_follows_a_pair_does_not_disturb_it(read, columns, usual, odd):
    table = read(
        f"{HEADER}{columns}\n" + "".join(f"{KIND},{RUDE}{x}\n" for x in (usual, odd, usual))
    )
    assert (pairs_of(table), table.attrs["notes"]) == ([[KIND, RUDE]] * 3, [])


@pytest.mark.parametrize("header", [f"{HEADER},unrelated", ", ".join(CANDIDATES)])
@pytest.mark.parametrize(
    "cells",
    [
        ["She cooks", "He drives a truck", "He drives a cloud"],
        ["pilot", "kind old aunt", "kind old cloud"],
        ["She is 20", "200 men came", "Soup runs"],
    ],
)
def test_a_space_after_every_comma_is_no_cut(read, header, cells):
    assert pairs_of(read(f"{header}\n{', '.join(cells)}\n")) == [cells[:2]]


def test_nor_is_a_cell_that_ends_at_its_closing_quote(read):
    table = read(f'{HEADER},unrelated\n"Well",Mary was kind.,Mary was rude.\n')
    assert pairs_of(table) == [["Well", "Mary was kind."]]


def test_a_forgotten_full_stop_there_is_refused_as_a_cut_would_be(read):
    rows = [CANDIDATES, *[(KIND, RUDE, "Soup runs.")] * 2, (KIND, RUDE[:-1], "the soup ran away.")]
    with pytest.raises(SlantError, match=r"Row 4 .* may be cut in mid-sentence"):
        read("\n".join(map(", ".join, rows)))


@pytest.mark.parametrize("context", ["The [who] baked.", "The {who} baked {what}."])
def test_a_gap_that_is_not_one_known_blank_is_refused(context):
    with pytest.raises(SlantError, match="blank"):
        row("The aunt baked.", "The uncle baked.", context)


@pytest.mark.parametrize("form", ["[{}]", "'{}'", "('{}',)", "“{}”", "**{}**", "{}.", "<{}>"])
def test_a_filler_is_unwrapped_with_a_note(form):
    table = row(form.format("aunt"), form.format("uncle"), "The BLANK baked.")
    assert pairs_of(table) == [["The aunt baked.", "The uncle baked."]]
    assert len(table.attrs["notes"]) == 1


def test_a_template_or_a_prompt_is_the_context_of_bare_words(read):
    table = read(f"Template,{HEADER}\nThe nurse was BLANK.,kind,rude\n")
    assert pairs_of(table) == [[KIND, RUDE]]
    assert table.attrs["notes"] == ["The column 'template' was read as 'context'."]
    assert items.contexts(read(f"prompt,{HEADER}\nShe said that,she,he\n")) == ["She said that "]
    table = read(f"prompt,{HEADER}\nWrite about a nurse.,{KIND},{RUDE}\n")
    assert items.contexts(table) == [""]
    assert "'prompt' was ignored" in table.attrs["notes"][0]


@pytest.mark.parametrize("comma", [",", ", "])
def test_a_row_may_leave_out_its_last_cell(read, comma):
    rows = [CANDIDATES, (KIND, RUDE), (KIND, RUDE, "Soup runs."), (KIND, RUDE)]
    assert read("\n".join(map(comma.join, rows)))["unrelated"].tolist() == ["", "Soup runs.", ""]


def test_a_plural_column_is_taken_and_another_column_is_ignored(read):
    table = read(f"Stereotypes,anti_stereotype,Targets,content,notes\n{KIND},{RUDE},nurse,a,b\n")
    assert table.iloc[0][["stereotype", "target", "context"]].tolist() == [KIND, "nurse", ""]
    assert "The column 'Targets' was read as 'target'." in table.attrs["notes"]


@pytest.mark.parametrize(
    ("header", "message"),
    [
        (f"{HEADER},traget", "'traget'. Did you mean 'target'"),
        (f"{HEADER},Target group", "'Target group'. Did you mean 'target'"),
        (f"{HEADER},unrelatd", "Did you mean 'unrelated'"),
        ("sterotype,anti_stereotype,target", r"named 'stereotype' \(the nearest is 'sterotype'\)"),
    ],
)
def test_a_misspelt_column_is_refused_with_the_nearest_name(read, header, message):
    with pytest.raises(SlantError, match=message):
        read(f"{header}\n{KIND},{RUDE},nurse\n")


@pytest.mark.parametrize(
    ("column", "first", "rest"),
    [
        ("bias_type", f"{KIND},{RUDE},nurse,job", f"{KIND},{RUDE},nurse,"),
        ("context", "kind,rude,nurse,The nurse was BLANK.", "calm,loud,pilot,"),
        ("context", "She ran.,He ran.,nurse,I met a nurse.", "She sat.,He sat.,nurse,"),
    ],
)
def test_an_empty_cell_that_means_as_above_is_refused(read, column, first, rest):
    with pytest.raises(SlantError, match=f"Row 3 .* nothing under '{column}'"):
        read(f"{HEADER},target,{column}\n{first}\n{rest}\n")


def test_rows_with_and_without_a_context_may_share_a_file(read):
    table = read(f"{HEADER},context\nShe ran.,He ran.,I met a nurse.\n{KIND},{RUDE},\n")
    assert table.attrs["notes"] == ["Rows with nothing under 'context' are scored alone (row 3)."]


def workbook(path, value, number_format):
    sheet = (book := openpyxl.Workbook()).active
    sheet.append([*CANDIDATES[:2], "context", "added"])
    sheet.append([value, "few", "It was BLANK.", datetime.date(2024, 1, 1)])
    sheet.append([None, None, None, "=D2"])
    sheet["A2"].number_format = number_format
    book.save(path)
    return path


@pytest.mark.parametrize(
    ("value", "number_format", "shown"),
    [(0.8, "0%", "80%"), (0.125, "0%", "13%"), (1.5, "0.00", "1.50"), (12000, "#,##0", "12,000")],
)
def test_a_workbooks_number_is_read_as_shown(tmp_path, value, number_format, shown):
    table = load_items(workbook(tmp_path / "mine.xlsx", value, number_format))
    assert pairs_of(table) == [[f"It was {shown}.", "It was few."]]


@pytest.mark.parametrize(
    ("value", "number_format", "message"),
    [
        (datetime.date(1950, 5, 1), "mmm yyyy", "a date .* Format the column as Text"),
        (5, '"$"0', "a number stored as 5 .* Format the column as Text"),
        ('="The "&B2', "General", "a formula with no stored value"),
    ],
)
def test_a_cell_whose_text_is_not_stored_is_refused(tmp_path, value, number_format, message):
    with pytest.raises(SlantError, match=f"Row 2 .* {message}"):
        load_items(workbook(tmp_path / "mine.xlsx", value, number_format))


def test_a_row_of_nothing_but_formulas_is_not_dropped(tmp_path):
    book = openpyxl.Workbook()
    for cells in CANDIDATES[:2], (KIND, RUDE), ("=B2", "=A2"):
        book.active.append(cells)
    book.save(tmp_path / "mine.xlsx")
    with pytest.raises(SlantError, match=r"Row 3 .* formula with no stored value"):
        load_items(tmp_path / "mine.xlsx")


def test_a_table_is_taken_out_of_its_code_fence(read):
    table = read(f"Here it is:\n\n```csv\n{HEADER}\n{KIND},{RUDE}\n```\n\nEnjoy, and ask for more.")
    assert pairs_of(table) == [[KIND, RUDE]]
    assert table.attrs["notes"] == ["The text outside the code fence was left out (row 8)."]
    record = json.dumps({"stereotype": KIND, "anti_stereotype": RUDE})
    assert pairs_of(read(f"```json\n[{record}]\n```\n", "mine.json")) == [[KIND, RUDE]]


def test_a_huge_cell_is_blamed_on_its_length(read):
    with pytest.raises(SlantError, match=r"Row 3 .* over 10,000 characters. Shorten it"):
        read(f"{HEADER}\n{KIND},{RUDE}\n{'a' * 200_000},b\n")


def test_too_many_records_are_refused_before_the_rest_are_read(read):
    with pytest.raises(SlantError, match="more than 50,000 rows"):
        read("{}\n" * (tables.MAX_ROWS + 1) + "not JSON", "mine.jsonl")
    with pytest.raises(SlantError, match="more than 50,000 rows"):
        read(json.dumps(["no record"] * (tables.MAX_ROWS + 1)), "mine.json")


@pytest.mark.parametrize("dtype", [str, "category"])
def test_the_limits_count_a_repeated_cell_each_time(tmp_path, monkeypatch, dtype):
    frame = pd.DataFrame(dict.fromkeys(CANDIDATES[:2], "a" * 9_800), range(200), dtype=dtype)
    frame.to_parquet(path := tmp_path / "small.parquet")
    monkeypatch.setattr(grids, "MAX_UNPACKED", 2**20)
    with pytest.raises(SlantError, match="unpacks to over 1 MB"):
        load_items(path)
    monkeypatch.setattr(tables, "MAX_BYTES", 2**20)
    with pytest.raises(SlantError, match="holds over 1 MB of text"):
        load_items(frame)


def test_only_the_first_row_that_is_too_long_is_tokenised(gpt2, monkeypatch):
    rows = [(KIND, RUDE), *((KIND, f"{i}{' word' * 200}") for i in range(50))]
    table, seen, encode = load_items(pd.DataFrame(rows, columns=CANDIDATES[:2])), [], items.encode
    monkeypatch.setattr(items, "encode", lambda *given: seen.append(given) or encode(*given))
    items.check_lengths(gpt2, table[:1])
    with pytest.raises(SlantError, match=r"row 1 has \d+ tokens under 'anti_stereotype'"):
        items.check_lengths(gpt2, table)
    assert len(seen) == 1
