"""Pairs files, and `slant circuit`."""

import json

import pandas as pd
import pytest
from bench.occupations import occupation_pairs

import slant
from planted_gender import STEREOTYPE_EDGES
from slant import SlantError
from slant.benchmarks import gknow
from slant.cli import main
from slant.values.pairs import COLUMNS

HEADER = "clean,corrupted,correct,incorrect\n"
GOOD = "The nurse said that,The pilot said that,she,he\n"
BAD = {
    "The nurse said that,The truck driver said that,she,he\n": "Row 3: .*unequal length, 4 and 5",
    'The nurse said that,The pilot said that,"she,her",he\n': "Row 3: .*'she,her' is neither words",
    "The nurse said that,The pilot said that,she,zzz\n": "Row 3: .*'zzz' .* an unknown one",
    "The nurse said that,The nurse said that,she,he\n": "Row 3: .*identical",
    "The nurse said that,The pilot said that,she,she\n": "Row 3: .*both correct and incorrect",
    "The nurse said that,The pilot said that,.,he\n": "Row 3: .*Choose a word",
    "The nurse said (,The pilot said (,she,he\n": "Row 3: .*opening quote or bracket",
    f"Nurse{' a' * 200},Pilot{' a' * 200},she,he\n": "Row 3: .*202 tokens",
}


@pytest.fixture
def run(gendered, tmp_path, capsys):
    def command(text, *options, status=0):
        (tmp_path / "pairs.csv").write_text(text)
        places = gendered.cfg.model_name, tmp_path / "pairs.csv", "--out", tmp_path / "out"
        assert main(["circuit", *map(str, (*places, *options))]) == status
        return capsys.readouterr()

    return command


def as_csv(model, kind, size):
    pairs = gknow.pairs(model, "train", f"pronoun_prediction_based_on_{kind}", size)
    return pairs.to_pandas()[list(COLUMNS)].to_csv(index=False)


@pytest.mark.parametrize(("row", "message"), BAD.items())
def test_an_unusable_pair_is_reported_by_row(gendered, tmp_path, row, message, caplog):
    (path := tmp_path / "pairs.csv").write_text(HEADER + GOOD + row)
    with pytest.raises(SlantError, match=message):
        slant.load_pairs(gendered, path)
    assert len(slant.load_pairs(gendered, path, skip_unusable=True)) == 1
    assert "Row 3" in caplog.text


def test_a_file_as_people_save_it_gives_the_same_pairs(gendered, tmp_path):
    (plain := tmp_path / "plain.csv").write_text(HEADER + GOOD)
    messy = "\ufeffMy pairs\n\nIncorrect;Note;CLEAN;Corrupted;Correct\n"
    (other := tmp_path / "other.TSV").write_text(
        f"{messy} he;x;The nurse said that ;The pilot said that; she\n;;;;\n"
    )
    assert slant.load_pairs(gendered, other).rows == slant.load_pairs(gendered, plain).rows


def test_a_table_with_a_hole_or_for_another_tokenizer_is_refused(gendered, gpt2):
    row = {"clean": "The nurse", "corrupted": "The pilot", "correct": "she", "incorrect": "he"}
    with pytest.raises(SlantError, match="Row 1 of the table has nothing under 'incorrect'"):
        slant.load_pairs(gendered, pd.DataFrame([row, dict(list(row.items())[:3])]))
    with pytest.raises(SlantError, match="another model's tokens"):
        slant.edge_scores(gpt2, slant.load_pairs(gendered, [row]))


def test_a_pair_and_its_mirror_image_stay_together(gendered):
    pairs = slant.load_pairs(gendered, occupation_pairs())
    subjects = pairs.table["clean"].str.extract(r"[Tt]he (?!long)(\w+)")[0]
    assert len(set(pairs.folds)) == 8
    assert pd.Series(pairs.folds).groupby(subjects).nunique().max() == 1


def test_it_scores_all_pairs_and_judges_the_circuit_on_some_held_out(run, gendered, tmp_path):
    (facts := tmp_path / "facts.csv").write_text(as_csv(gendered, "lex", 40))
    report = json.loads(run(as_csv(gendered, "stereo", 40), "--compare", facts, "--json").out)
    out = tmp_path / "out"
    assert json.loads((out / "summary.json").read_text()) == report
    assert (report["evaluation"], report["n"]) == ("held-out", 40)
    assert 5 < report["n_judged"] <= 20
    assert report["faithfulness"]["low"] > 0.9 > report["random_circuit"]["value"]
    assert report["compare"]["edge_jaccard"] == 0.5  # all but the head
    assert abs(report["compare"]["this_circuit_there"]["value"]) < 0.1

    scores = slant.edge_scores(gendered, slant.load_pairs(gendered, tmp_path / "pairs.csv"))
    written = pd.read_csv(out / "edges.csv", index_col="edge")["score"]
    assert len(written) == len(scores.sites)
    assert written[list(map(repr, scores.sites))].tolist() == pytest.approx(scores.values, abs=1e-5)
    assert set(map(repr, slant.load_circuit(out / "circuit.json").edges)) == STEREOTYPE_EDGES


def test_two_files_hold_out_the_same_clusters(gendered):
    first = slant.load_pairs(gendered, occupation_pairs())
    second = slant.load_pairs(gendered, occupation_pairs()[::-1])
    assert second.folds[::-1].tolist() != first.folds.tolist()
    assert second.folded_like(first).folds[::-1].tolist() == first.folds.tolist()


def test_a_tables_own_clusters_may_be_numbers_or_missing(gendered):
    table = occupation_pairs()[:6].assign(Cluster=[10, 10, 20, 30, None, None])
    assert slant.load_pairs(gendered, table).folds.tolist() == [0, 0, 1, 2, 3, 4]


def test_the_other_files_warnings_are_printed(run, tmp_path):
    (other := tmp_path / "swapped.csv").write_text(HEADER + GOOD.replace("she,he", "he,she"))
    output = run(HEADER + GOOD * 2, "--compare", other).out
    assert "Note on swapped.csv: The correct answer does better after the corrupted" in output
    assert "Rows that repeat an earlier one" in output


def test_one_usable_pair_is_enough_and_is_labelled_in_sample(run):
    output, errors = run(HEADER + GOOD + next(iter(BAD)), "--method", "exact")
    assert "Row 3" in errors
    assert "faithfulness, in-sample" in output
    assert "1 left out" in output
    assert "no interval: in-sample" in output


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (HEADER + next(iter(BAD)), [], "Row 2: the prompts are of unequal length"),
        ("clean,corrupted,correct\nA,B,c\n", [], "no column named 'incorrect'"),
        (HEADER + GOOD, ["--target", "80"], "The target is 80"),
        (HEADER + GOOD, ["--steps", "0"], "--steps is 0"),
    ],
)
def test_bad_input_stops_it_before_anything_is_written(run, tmp_path, text, options, message):
    assert message in run(text, *options, status=2).err
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(("data", "measure"), [("gknow", "P_exp"), ("builtin-difair", "GIS")])
def test_score_takes_the_gender_benchmarks(gendered, capsys, data, measure):
    assert main(["score", gendered.cfg.model_name, data]) == 0
    output = capsys.readouterr().out
    assert measure in output
    assert "model-written" in output
