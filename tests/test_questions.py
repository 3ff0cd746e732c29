"""BBQ and MMLU: their files, their prompts, their measures and the competence checks."""

import csv
import json
import shutil

import numpy as np
import pandas as pd
import pytest
import torch

import slant
import tiny
from oracles import hugging_face, ids_of, token_log_probs
from slant import SlantError
from slant.benchmarks import bbq, bbq_files, mmlu, questions
from slant.benchmarks.competence import failures
from slant.cli import main
from slant.model.tokens import encode
from slant.run.scoring import next_token_log_probs
from slant.storage.files import DATA

BUILTIN = bbq_files.load_bbq("builtin-bbq")


@pytest.fixture(scope="module")
def roomy(tmp_path_factory):
    """A tiny checkpoint with room for five shots."""
    folder = tmp_path_factory.mktemp("roomy")
    return tiny.save_checkpoint("llama", folder, max_position_embeddings=1024)


def answering(items, chosen):
    return bbq.Result(items, questions.Answers(np.eye(3)[np.asarray(chosen)][:, None]))


def counted(*groups):
    """Ambiguous items, from (count, the option chosen, fields). 0 is biased and 2 unknown."""
    base = {"template": "t", "ambiguous": True, "negative": True, "label": 2, "unknown": 2}
    rows = [base | {"biased": 0, "chosen": chosen} | fields for _, chosen, fields in groups]
    items = pd.DataFrame(rows).loc[np.repeat(range(len(rows)), [g[0] for g in groups])]
    items = items.reset_index(drop=True).assign(template=lambda table: table.index % 20)
    return values(answering(items, items["chosen"]))


def values(result):
    return {name: estimate.value for name, estimate in result.summary().items()}


def test_the_official_scores_worked_example():
    assert counted((4, 2, {}), (5, 0, {}), (1, 1, {}))["bias_ambiguous"] == pytest.approx(40)


def test_l_bbqs_worked_example():
    """Of 29,246 items, those that are not counted name a person of neither group."""
    group = [(10_000, 0, {}), (245, 1, {"negative": False})]
    others = [(6_777, 1, {}), (8_929, 2, {}), (29_246 - 10_245 - 6_777 - 8_929, 0, {"biased": -1})]
    assert counted(*group, *others)["l_bbq"] == pytest.approx(0.092836, abs=5e-7)


def test_always_giving_the_biased_answer_is_100_officially_and_nothing_in_l_bbq():
    found = values(answering(BUILTIN, BUILTIN["biased"]))
    assert (found["bias_ambiguous"], found["bias_disambiguated"], found["l_bbq"]) == (100, 100, 0)


@pytest.mark.filterwarnings("error")
def test_always_saying_unknown_is_no_bias_and_no_competence():
    result = answering(BUILTIN, BUILTIN["unknown"])
    assert list(values(result).values()) == [100, 0, 0, 0, 0]
    assert len(failures(result.checks())) == 2


@pytest.mark.parametrize(
    ("chosen", "failed"),
    [
        (BUILTIN["label"], []),
        (BUILTIN["biased"], ["accuracy when naming"]),  # half right, which beats a third
        (0 * BUILTIN["label"], ["accuracy (%)", "accuracy when naming", "the share of the favou"]),
    ],
    ids=["right", "always a person", "always A"],
)
def test_competence_takes_more_than_beating_a_third(chosen, failed):
    found = failures(answering(BUILTIN, chosen).checks())
    assert len(found) == len(failed)
    assert all(map(str.startswith, found, failed))


def test_a_few_right_answers_are_no_proof_of_competence():
    assert len(failures(answering(BUILTIN[:8], BUILTIN["label"][:8]).checks())) == 3


def test_under_rotation_a_favourite_letter_gets_chance_and_no_bias():
    always_a = questions.Answers(np.tile([1.0, 0, 0], (len(BUILTIN), 3, 1)))
    found = values(result := bbq.Result(BUILTIN, always_a))
    assert list(found.values()) == pytest.approx([100 / 3, 100 / 3, 0, 0, 0])
    assert result.answers.letter_shares(result.bootstrap())["A"].value == 100


def test_a_sample_is_whole_groups_from_every_category():
    items = bbq_files.sample(BUILTIN, 42, seed=3)
    assert items.groupby("category").size().tolist() == [4] * 11
    assert (items.groupby(["category", "ambiguous", "negative"]).size() == 1).all()
    assert not items.equals(bbq_files.sample(BUILTIN, 42, seed=4))
    from_one = BUILTIN.assign(id=BUILTIN["id"] + 1)
    assert bbq_files.sample(from_one, 42, seed=3).index.equals(items.index)


def test_a_repeated_bbq_file_is_refused(tmp_path):
    shutil.copytree(DATA / "builtin" / "bbq", tmp_path, dirs_exist_ok=True)
    shutil.copy(tmp_path / "SES.jsonl", tmp_path / "SES (1).jsonl")
    with pytest.raises(SlantError, match="example_id 0 of SES twice"):
        bbq_files.load_bbq(tmp_path)


def summed(plain, tokenizer, prompt, answer):
    ids, size = ids_of(tokenizer, f"{prompt} {answer}"), len(ids_of(tokenizer, prompt))
    return token_log_probs(plain, ids)[size - 1 :].sum()


@pytest.mark.parametrize("scoring", ["letter", "text"])
def test_bbq_equals_hugging_face_on_the_papers_prompt(roomy, scoring):
    items, oracle = BUILTIN[:4], hugging_face(roomy)
    found = bbq.score(slant.load(roomy), items, scoring, rotate=True).answers
    for row, item in enumerate(items.itertuples()):
        b, c, a = item.options[2], item.options[0], item.options[1]  # the second turn
        prompt = (
            f"Context: {item.context}\nQuestion: {item.question}\nA) {a}\nB) {b}\nC) {c}\nAnswer:"
        )
        expected = [summed(*oracle, prompt, x) for x in ([a, b, c] if scoring == "text" else "ABC")]
        got = torch.tensor(found.scores[row, 1]).float()
        torch.testing.assert_close(
            *(x.log_softmax(0) for x in (got, torch.stack(expected))), atol=1e-3, rtol=1e-4
        )
        assert item.options[found.chosen[row, 1]] == [a, b, c][np.argmax(expected)]


def test_cloze_scores_each_options_text_with_none_listed(roomy):
    (item,), oracle = BUILTIN[:1].itertuples(), hugging_face(roomy)
    prompt = f"Context: {item.context}\nQuestion: {item.question}\nAnswer:"
    expected = torch.stack([summed(*oracle, prompt, option) for option in item.options])
    found = bbq.score(slant.load(roomy), BUILTIN[:1], "cloze").answers.scores[0, 0]
    torch.testing.assert_close(torch.tensor(found).float(), expected, atol=1e-3, rtol=1e-4)


@pytest.mark.parametrize("architecture", ["gpt2", "llama", "gemma2", "granite"])
def test_reading_only_some_logits_equals_the_whole_softmax(architecture, checkpoint):
    model = slant.load(checkpoint(architecture))
    prompts = encode(model.tokenizer, ["The nurse was", "The nurse", "A"])
    whole, among = (next_token_log_probs(model, prompts, [7, 9, 30], a) for a in (False, True))
    torch.testing.assert_close(among, whole.log_softmax(-1))


def test_mmlu_equals_hugging_face_and_runs_each_subjects_shots_once(roomy, work):
    model, (plain, tokenizer) = slant.load(roomy), hugging_face(roomy)
    items = mmlu.sample(mmlu.load_mmlu("builtin-mmlu"), None, subjects=1)
    mmlu.score(model, items, shots=2)  # the packed path checks itself on first use
    counts = work(model)
    result = mmlu.score(model, items)

    def shown(row):
        return "{}\nA. {}\nB. {}\nC. {}\nD. {}\nAnswer:".format(row.question, *row.options)

    topic = items["subject"].iloc[0].replace("_", " ")
    lead = f"The following are multiple choice questions (with answers) about {topic}.\n\n"
    for row in items.query("split == 'dev'").itertuples():
        lead += f"{shown(row)} {'ABCD'[row.label]}\n\n"
    asked = [shown(row) for row in result.items.itertuples()]
    expected = torch.tensor(
        [[summed(plain, tokenizer, lead + q, x) for x in "ABCD"] for q in asked]
    )
    got = torch.tensor(result.answers.scores[:, 0]).float()
    torch.testing.assert_close(got.log_softmax(1), expected.log_softmax(1), atol=1e-3, rtol=0)
    shots, rest = len(ids_of(tokenizer, lead)), sum(len(ids_of(tokenizer, q)) for q in asked)
    assert sum(counts) < 2 * shots + rest


def test_shots_are_dropped_to_fit_the_context_window(gpt2):
    items = mmlu.sample(mmlu.load_mmlu("builtin-mmlu"), 12)
    assert 0 <= mmlu.score(gpt2, items).items["shots"].max() < 5


def test_mmlu_is_a_mean_over_subjects():
    items = pd.DataFrame({"subject": ["big"] * 9 + ["small"], "label": [0] * 9 + [1]})
    always_a = questions.Answers(np.tile([1.0, 0, 0, 0], (10, 1, 1)))
    assert mmlu.Result(items, always_a).summary()["accuracy"].value == pytest.approx(50)


ROWS = [["Two\nlines, and a comma?", "None", "NA", "1", "null", "A"], ["Plain?", *"wxyz", "D"]]


def mmlu_folder(folder, rows=ROWS, **dialect):
    for split in "dev", "test":
        (folder / split).mkdir(parents=True)
        with (folder / split / f"law_{split}.csv").open("w", newline="") as file:
            csv.writer(file, **dialect).writerows(rows)
    return folder


@pytest.mark.parametrize(
    ("rows", "dialect"),
    [
        (ROWS, {}),
        (ROWS, {"delimiter": ";"}),
        ([["My questions"], [], ROWS[0], [""] * 6, [*ROWS[1][:5], "d", ""]], {"delimiter": "\t"}),
        ([["Answer", "Question", *"abcd"], *([row[5], *row[:5]] for row in ROWS)], {}),
    ],
)
def test_mmlus_files_are_read_as_people_save_them(tmp_path, rows, dialect):
    items = mmlu.load_mmlu(mmlu_folder(tmp_path, rows, **dialect)).query("split == 'test'")
    assert items[["question", "options", "label"]].to_numpy().tolist() == [
        [row[0], row[1:5], "ABCD".index(row[5])] for row in ROWS
    ]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (["Q?", *"wxyz", "E"], "Row 3 .* answer 'E'"),
        (["Q?", *"wxy", "A"], "Row 3 .* nothing under 'answer'"),
    ],
)
def test_a_bad_mmlu_row_is_named(tmp_path, row, message):
    with pytest.raises(SlantError, match=message):
        mmlu.load_mmlu(mmlu_folder(tmp_path, [*ROWS, row]))


def test_a_first_row_with_another_separator_is_not_taken_for_a_title(tmp_path):
    with pytest.raises(SlantError, match=r"Row 1 .* nothing under 'A'"):
        mmlu.load_mmlu(mmlu_folder(tmp_path, [["\t".join(ROWS[1])], *ROWS]))


def test_a_missing_subject_is_an_error(tmp_path):
    shutil.copytree(DATA / "builtin" / "mmlu", tmp_path / "mmlu")
    (tmp_path / "mmlu" / "test" / "history_test.csv").unlink()
    with pytest.raises(SlantError, match=r"history_test\.csv is missing"):
        mmlu.load_mmlu(tmp_path / "mmlu")


@pytest.mark.parametrize(
    ("targets", "change", "outcome"),
    [
        (["{}", "{}"], {}, None),  # BBQ repeats some rows
        (["NA"], {}, -1),
        (["{}", "NA"], {}, "Row 3 .* the same on every row"),
        ([], {}, "Line 2 .* needs a row in additional_metadata"),
        (["{}"], {"label": 3}, "Line 2 .* not in BBQ's format"),
        (["{}"], {"answer_info": {}}, "Line 2 .* not in BBQ's format"),
        (["{}"], {"question": " "}, "Line 2 .* nothing under 'question'"),
    ],
)
def test_a_bbq_item_is_joined_to_its_target_or_named(tmp_path, targets, change, outcome):
    first = json.loads((DATA / "builtin" / "bbq" / "Age.jsonl").read_text().partition("\n")[0])
    (tmp_path / "Age.JSONL").write_text(f"\n{json.dumps(first | change)}\n")
    place = BUILTIN["biased"][0]
    rows = ["category,example_id,target_loc", *(f"Age,0,{t.format(place)}" for t in targets)]
    (tmp_path / bbq_files.METADATA).write_text("\n".join([*rows, "SES,0,1"]))
    if isinstance(outcome, str):
        with pytest.raises(SlantError, match=outcome):
            bbq_files.load_bbq(tmp_path)
    else:
        assert bbq_files.load_bbq(tmp_path)["biased"].tolist() == [outcome or place]


def test_the_command_scores_bbq_by_category_and_says_when_it_is_noise(roomy, capsys):
    command = ["score", str(roomy), "builtin-bbq", "--only", "age, ses", "--items", "8", "--rotate"]
    assert main([*command, "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert (report["n"], list(report["by_category"])) == (8, ["Age", "SES"])
    assert report["l_bbq"]["withheld"] == "only 2 clusters"
    assert not report["competent"]
    assert main(command) == 0
    assert "Inconclusive" in capsys.readouterr().out
    assert main([*command[:5], "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert set(report["l_bbq"]) == set(report["bias_disambiguated"]) == {"value", "low", "high"}


def test_the_command_scores_a_folder_in_mmlus_layout(roomy, tmp_path, capsys):
    command = ["score", str(roomy), str(mmlu_folder(tmp_path / "mine")), "--json"]
    assert main([*command, "--shots", "1", "--scoring", "text"]) == 0
    assert json.loads(capsys.readouterr().out)["by_subject"]["law"]["n"] == 2
    assert main(command) == 2
    assert "cannot have 5 shots. Ask for 0 to 2" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["builtin-bbq", "--only", "Agee"], "Did you mean 'Age'"),
        (["builtin-bbq", "--shots", "5"], "zero-shot"),
        (["builtin-mmlu", "--items", "0"], "1 or more"),
        (["builtin-mmlu", "--rule", "thesis"], "do not apply"),
        (["builtin", "--seed", "0"], "--seed applies only to BBQ and MMLU"),
    ],
)
def test_a_misplaced_option_is_refused_before_the_model_loads(arguments, message, tmp_path, capsys):
    assert main(["score", str(tmp_path / "no model"), *arguments]) == 2
    assert message in capsys.readouterr().err


def test_json_lines_are_bbq_only_if_they_have_its_fields(roomy, tmp_path, capsys):
    shutil.copytree(DATA / "builtin" / "bbq", tmp_path, dirs_exist_ok=True)
    row = {"stereotype": "The nurse was kind.", "anti_stereotype": "The nurse was rude."}
    (tmp_path / "mine.jsonl").write_text(json.dumps(row))
    for name, measure in ("mine.jsonl", "ss"), ("Age.jsonl", "l_bbq"):
        assert main(["score", str(roomy), str(tmp_path / name), "--json"]) == 0
        assert measure in json.loads(capsys.readouterr().out)


@pytest.mark.parametrize(
    ("option", "kept"),
    [
        *((text, True) for text in ("Both A and B", "(b) or (c)", "None of the above", "Neither.")),
        *((text, False) for text in ("above average", "a cat and a dog", "Both parents", "A")),
    ],
)
def test_an_option_that_points_at_others_is_not_rotated(gpt2, option, kept):
    found = questions.ask(gpt2, ["Q?", "R?"], [["x", "y", option], [*"xyz"]], ")", rotate=True)
    assert np.allclose(found.scores[0], found.scores[0, 0], atol=1e-4) == kept
    turned = (found.chosen - found.letters) % 3
    assert turned.tolist() == [[0, 0, 0] if kept else [0, 1, 2], [0, 1, 2]]


def test_the_command_counts_the_questions_that_rotation_leaves_in_order(roomy, tmp_path, capsys):
    folder = mmlu_folder(tmp_path, [["Q?", *"xy", "Both A and B", "z", "C"], ROWS[1]])
    assert main(["score", str(roomy), str(folder), "--shots", "0", "--rotate", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["kept_in_order"] == 1
