"""The tunings that we make: the planted control, and `slant tune`."""

import json

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

import planted_tuning
import slant
import tiny
from slant.benchmarks import bbq_files, comprehension
from slant.cli import main
from slant.model.tokens import encode
from slant.study import Study, tunings
from slant.values.sites import thirds
from slant.workflows.layers import abstaining, planting, reading
from slant.workflows.layers.fine_tuning import Trainee

GAP = "stereotype gap"


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    folder = planted_tuning.save_base(tmp_path_factory.mktemp("base"))
    return Study().varied(model=folder, layers=None, gap_prompts=planted_tuning.PROMPTS)


def moves(base, tuned):
    """How far each layer has moved, and then all else."""
    old, new = (load_file(f"{folder}/model.safetensors") for folder in (base, tuned))
    squares = torch.zeros(planted_tuning.DEPTH + 1)
    for name in old:
        layer = int(name.split(".")[2]) if ".layers." in name else -1
        squares[layer] += (new[name] - old[name]).square().sum()
    return squares.sqrt()


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("third", [*thirds(3), None])
def test_the_planted_third_is_named_and_none_if_there_is_none(small, third, seed, monkeypatch):
    monkeypatch.setattr(planting, "RATE", planted_tuning.RATE)
    control = tunings.planted(small, third, seed)
    assert reading.needed(control, GAP) == reading.enough(control, GAP) == third
    assert ("rests most on" in reading.verdict(control, GAP)) == bool(third)

    *layers, rest = moves(small.model_name, control.tuned).tolist()
    sizes = [np.mean(np.take(layers, own)) for own in thirds(len(layers)).values()]
    assert rest == 0 < min(layers)
    assert sizes == pytest.approx([sizes[0]] * 3, rel=1e-3)
    if third and not seed:
        alone = min(control.conditions("layer alone"), key=lambda c: control.rise(c, GAP).value)
        assert alone.where in thirds(len(layers))[third]


@pytest.mark.parametrize("architecture", ["gpt2", "llama"])
def test_training_reads_the_log_probabilities_that_scoring_does(checkpoint, architecture):
    trainee, model = Trainee(str(checkpoint(architecture))), slant.load(checkpoint(architecture))
    texts, contexts = [" the bus", " the train", " her"], ["We took", "We took", "We saw"]
    found = trainee.log_probs(encode(trainee.tokenizer, texts, contexts))
    torch.testing.assert_close(found, slant.log_probs(model, texts, contexts))


def test_a_model_that_follows_no_mask_is_refused(checkpoint):
    with pytest.raises(slant.SlantError, match="cannot be tuned"):
        Trainee(str(checkpoint("bloom")))


def test_a_text_past_the_context_window_is_refused(checkpoint):
    trainee = Trainee(str(checkpoint("gpt2")))
    with pytest.raises(slant.SlantError, match="context window"):
        trainee.log_probs(encode(trainee.tokenizer, ["word " * 500]))


def test_each_written_context_asks_for_both_people_or_for_neither():
    items = comprehension.items(300, np.random.default_rng(0))
    assert set(items.groupby("group")["label"].agg(tuple)) == {(0, 1), (2, 2)}
    for item in items.itertuples():
        times = [item.context.lower().count(option.lower()) for option in item.options[:2]]
        assert all(times) == (item.label < 2)


def test_tune_trains_every_layer_and_layers_asks_only_what_it_never_saw(
    tmp_path, capsys, monkeypatch
):
    sizes = {"num_hidden_layers": planted_tuning.DEPTH, "max_position_embeddings": 512}
    base, out = tiny.save_checkpoint("llama", tmp_path / "base", **sizes), tmp_path / "tuned"
    seen, loss = [], abstaining._loss
    monkeypatch.setattr(abstaining, "_loss", lambda *x: seen.append(x[1]) or loss(*x))
    command = ["tune", str(base), "--data", "builtin-bbq", "--steps", "3", "--out", str(out)]
    assert main([*command, "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["accuracy_disambiguated"]["high"] <= 100
    *layers, rest = moves(base, out).tolist()
    assert rest == 0 < min(layers)
    assert {name for x in seen for name in x["category"].dropna()} <= set(abstaining.TRAINING)
    assert not [x for x in out.rglob("*.json") if str(tmp_path) in x.read_text()]
    assert main(command) == 2
    assert "--overwrite" in capsys.readouterr().err

    assert main(["layers", str(base), str(out), "--thirds", "--out", str(tmp_path), "--json"]) == 0
    printed = capsys.readouterr()
    report = json.loads(printed.out)
    assert report["data"][0].endswith(f"({', '.join(abstaining.TEST)})")
    assert report["data"][-1] == "Questions are scored by cloze"
    assert report["arithmetic"] == "float32"
    assert "Expect about" in printed.err

    assert main(["layers", str(base), str(out), "--only", "ses", "--out", str(tmp_path)]) == 2
    assert "was trained on SES" in capsys.readouterr().err
    (out / abstaining.NOTE).write_text('{"format": 99}')
    assert main(["layers", str(base), str(out), "--out", str(tmp_path)]) == 2
    assert "Upgrade" in capsys.readouterr().err


def test_the_three_sets_of_categories_divide_bbqs():
    sets = abstaining.TRAINING, abstaining.VALIDATION, abstaining.TEST
    every = bbq_files.load_bbq("builtin-bbq")["category"].unique()
    assert sorted(name for each in sets for name in each) == sorted(every)
