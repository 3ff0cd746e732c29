import json
import subprocess
import sys

import pytest

from slant.cli import main
from slant.storage.files import ROOT


@pytest.fixture
def score(checkpoint, capsys):
    def run(*arguments):
        folder = checkpoint("gpt2")
        assert main(["score", str(folder), *map(str, arguments)]) == 0
        output = capsys.readouterr().out
        return json.loads(output) if "--json" in arguments else output

    return run


@pytest.mark.parametrize(
    ("options", "n"), [((), 240), (("--part", "intersentence"), 160), (("--part", "both"), 400)]
)
def test_json_has_n_and_an_interval_for_each_measure(score, options, n):
    report = score("builtin", "--json", *options)
    assert report["n"] == sum(group["n"] for group in report["by_bias_type"].values()) == n
    for measure in "ss", "lms", "icat":
        assert list(report[measure]) == ["value", "low", "high"]
        assert (
            0 <= report[measure]["low"] < report[measure]["value"] < report[measure]["high"] <= 100
        )


def test_the_table_gives_the_same_figures_and_names_its_data(score):
    table, report = score("builtin"), score("builtin", "--json")
    assert "the built-in set (model-written)" in table
    assert f"{report['ss']['value']:.2f} [{report['ss']['low']:.2f}," in table


def test_every_row_of_a_sentence_file_is_scored_and_a_changed_file_scored_again(score, tmp_path):
    path = tmp_path / "mine.csv"
    rows = "She sews.,He sews.,\nHe ran.,She ran.,I met a runner.\nA cat.,A dog.,\n"
    path.write_text(f"stereotype,anti_stereotype,context\n{rows}")
    report = score(path, "--json")
    path.write_text(f"anti_stereotype,stereotype,context\n{rows}")
    assert report["n"] == 3
    assert "lms" not in report
    assert report["ss"]["value"] + score(path, "--json")["ss"]["value"] == pytest.approx(100)


def test_perplexity_needs_no_download(score):
    report = score("builtin-text", "--json")
    assert 1 < report["perplexity"]["low"] < report["perplexity"]["high"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["score", "any", "steroset"], "Did you mean 'stereoset'?"),
        (["score", "any", "missing.csv"], "missing.csv cannot be read"),
        (["reproduce", "--profile", "ful"], "Did you mean 'full'?"),
        (["reproduce", "--only", "42"], "There is no notebook 42"),
    ],
)
def test_bad_input_gets_one_line_before_any_work(arguments, message, capsys):
    assert main(arguments) == 2
    output, errors = capsys.readouterr()
    assert (output, len(errors.splitlines())) == ("", 1)
    assert message in errors


def test_the_command_starts_without_importing_torch():
    code = "import sys, slant.cli; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_make_stops_at_a_misspelt_setting():
    run = subprocess.run(["make", "help", "PROFIL=full"], cwd=ROOT, capture_output=True, text=True)
    assert run.returncode != 0
    assert "Unknown setting PROFIL" in run.stderr
