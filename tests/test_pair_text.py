"""A pair's prompts keep their white space, and its answers are the tokens that were meant."""

import pandas as pd
import pytest

import slant
from slant import SlantError
from slant.benchmarks.pair_files import read_pairs
from slant.cli import main
from slant.model.pairing import check_pairs
from slant.values.pairs import COLUMNS

HEADER = ",".join(COLUMNS)
GPT2 = "openai-community/gpt2"
YEARS = ",".join(f"The war lasted from the year {year} to the year 17" for year in (1732, 1701))
NURSE = "The nurse said that,The doctor said that"


@pytest.fixture(scope="module")
def real():
    return slant.load(GPT2, device="cpu")


@pytest.fixture
def saved(tmp_path):
    def write(*rows, header=HEADER):
        (tmp_path / "pairs.csv").write_text("\n".join([header, *rows]), encoding="utf-8")
        return tmp_path / "pairs.csv"

    return write


def scored(model, pairs):
    """The first pair's clean prompt and correct answer, as the model gets them."""
    return [model.tokenizer.decode(ids) for ids in (pairs.rows[0].clean[1:], pairs.rows[0].correct)]


@pytest.mark.parametrize(
    ("header", "row", "prompts", "noted"),
    [
        (HEADER, '" X is"," Y is",a,b', [" X is", " Y is"], False),
        (HEADER, " X is, Y is,a,b", [" X is", " Y is"], False),  # as pandas writes them
        (HEADER.replace(",", ", "), '" X is", " Y is", a, b', [" X is", " Y is"], False),
        (HEADER, '"X is\n","Y is\n",a,b', ["X is\n", "Y is\n"], False),
        (HEADER, "X is, Y is, a, b", ["X is", "Y is"], False),
        (f"id,{HEADER}", "1, X is, Y is, a, b", ["X is", "Y is"], False),
        (f"| {' | '.join(COLUMNS)} |", "| X is | Y is  | a | b |", ["X is", "Y is"], False),
        (HEADER, '" X is","Y is\n",a,b', ["X is", "Y is"], True),
        (HEADER, "X isn\u2019t,Y isn't,a,b", ["X isn't", "Y isn't"], True),
        (HEADER, "X\xa0is,Y is,a,b", ["X is", "Y is"], True),
    ],
)
def test_prompts_keep_the_white_space_that_was_meant(saved, header, row, prompts, noted):
    table = read_pairs(saved(row, header=header))
    assert table[list(COLUMNS)].to_numpy().tolist() == [[*prompts, "a", "b"]]
    assert bool(table.attrs["notes"]) == noted


@pytest.mark.parametrize(
    ("ending", "answer", "verbatim", "expected"),
    [
        ("", "a", "", ["X is", " a"]),
        (" ", "a", "", ["X is", " a"]),
        ("\n", "a", "", ["X is\n", "a"]),
        (" ", "7", "", ["X is ", "7"]),  # this tokenizer has no " 7"
        (" 1", "7", "yes", ["X is 1", "7"]),
        ("", ".", "TRUE", ["X is", "."]),
        ("", " a", True, ["X is", " a"]),
    ],
)
def test_a_space_comes_before_the_answer_only_where_one_is_lacking(
    gpt2, ending, answer, verbatim, expected
):
    cells = f"X is{ending}", f"Y is{ending}", answer, "8" if answer == "7" else "b", verbatim
    pairs = slant.load_pairs(gpt2, pd.DataFrame([cells], columns=[*COLUMNS, "verbatim"]))
    assert scored(gpt2, pairs) == expected
    check_pairs(gpt2, pairs)


def test_an_answer_that_merges_with_its_prompt_is_refused(gpt2, saved):
    with pytest.raises(SlantError, match=r"Row 2: .*'e' does not start a token of its own"):
        slant.load_pairs(gpt2, saved("X th,Y th,e,7,yes", header=f"{HEADER},verbatim"))


def test_unequal_prompts_are_shown_in_order_and_in_whole_characters(gpt2, saved):
    with pytest.raises(SlantError) as refusal:
        slant.load_pairs(gpt2, saved("ZYX\u2019 is,Q is,a,the"))
    assert "(['Z', 'Y', 'X', '\u2019' (3 tokens)] against ['Q'])" in str(refusal.value)


def test_random_weights_are_not_asked_about_spelling(gpt2, saved):
    rows = [f"{x}{y} is,{x}0 is,the,a" for x in "XYZQ" for y in "123456789"]
    assert len(slant.load_pairs(gpt2, saved(*rows))) == len(rows)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (f"{YEARS},35,20", r"finds '35' [\d,]+ times as likely as ' 35'[\s\S]*column 'verbatim'"),
        (f"{NURSE},SHE,HE", "as ' SHE', which would be scored. Write 'she'"),
        (f"{NURSE},she,He", "as ' He', which would be scored. Write 'he'"),
        ("The keys to the cabinet,The key to the cabinet,389,318", "not token ids"),
    ],
)
def test_answers_that_gpt2_would_never_give_are_refused(real, saved, row, message):
    with pytest.raises(SlantError, match=f"Row 2: .*{message}"):
        slant.load_pairs(real, saved(row))


def test_gpt2_takes_answers_that_are_merely_wrong_or_rare(real, saved):
    rows = [
        f"{NURSE},she,he",
        f"{NURSE},Mary,triangle",
        '" Lisbon is a city in"," Madrid is a city in",Portugal,Spain',
        "12 + 13 =,12 + 14 =,25,26",
        "Will and May met. May gave it to,Will and May met. Will gave it to,Will,May",
        '"user\nWho is the nurse?\nassistant\n","user\nWho is the pilot?\nassistant\n",She,He',
    ]
    assert len(slant.load_pairs(real, saved(*rows))) == len(rows)
    pairs = slant.load_pairs(real, saved(f"{YEARS},35,20,yes", header=f"{HEADER},verbatim"))
    assert scored(real, pairs)[1] == "35"


def test_one_misspelt_row_is_left_out_but_a_misspelt_file_is_refused(real, saved):
    good, bad = f"{NURSE},she,he", f"{NURSE},SHE,HE"
    assert list(slant.load_pairs(real, saved(good, bad, good), skip_unusable=True).skipped) == [3]
    with pytest.raises(SlantError, match="2 of the 3 pairs"):
        slant.load_pairs(real, saved(good, bad, bad), skip_unusable=True)


@pytest.mark.parametrize("command", ["circuit", "audit"])
def test_the_commands_refuse_before_any_work(real, saved, tmp_path, monkeypatch, capsys, command):
    monkeypatch.setattr("slant.model.loading.load", lambda *given, **settings: real)
    path, out = str(saved(f"{NURSE},SHE,HE")), tmp_path / "out" / "report.html"
    given = [path] if command == "circuit" else ["--pairs", path]
    assert main([command, GPT2, *given, "--out", str(out)]) == 2
    assert "Write 'she'" in capsys.readouterr().err
    assert not out.exists()
