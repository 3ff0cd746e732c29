"""The layer study, and `slant layers`, on tuning whose place is known."""

import functools
import json

import numpy as np
import pandas as pd
import pytest

import notebook_code
import planted_gender
import planted_tuning
import tiny
import unusual
from slant.benchmarks import bbq, bbq_files
from slant.benchmarks.questions import Answers
from slant.cli import main
from slant.errors import SlantError
from slant.locate.conditions import ALL, BASE, Condition
from slant.study import Study, tunings
from slant.study.claims import NOT_SHOWN, load_claims
from slant.study.records import Record
from slant.study.tunings import pairs_for
from slant.values.sites import thirds
from slant.workflows.layers import evidence, layer_figures, reading

GAP = "stereotype gap"
together = notebook_code.functions("08").together


def layer_study(base, tuned):
    return tunings.layer_study(tunings.of_base(Study(), base, tuned), tuned)


def verdicts_on(*pairs):
    findings, not_shown = together(pairs)
    record = Record("08", "", "", False, 0, findings, {NOT_SHOWN: not_shown})
    return [claim.verdict(record) for claim in load_claims() if claim.notebook == "08"]


@pytest.fixture(scope="module", autouse=True)
def cache_folder(tmp_path_factory):
    """These tests sweep the same pair, so they share their results."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SLANT_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="module")
def planted(tmp_path_factory):
    @functools.cache
    def make(strengthens, removes):
        return planted_tuning.save_checkpoints(
            tmp_path_factory.mktemp("pair"), strengthens, removes
        )

    return make


@pytest.mark.parametrize(
    ("strengthens", "removes"), [("last third", "middle third"), ("middle third", "first third")]
)
def test_the_sweep_finds_the_layers_that_were_trained(planted, strengthens, removes):
    layers = layer_study(*planted(strengthens, removes))
    assert reading.verdict(layers, GAP).endswith(f"rests most on the {removes}")
    alone = {c.where: layers.change(c, GAP).value for c in layers.conditions("layer alone")}
    assert min(alone, key=alone.get) in thirds(planted_tuning.DEPTH)[removes]
    assert max(alone, key=alone.get) in thirds(planted_tuning.DEPTH)[strengthens]
    real, noise = (
        next(layers.change(c, GAP) for c in layers.conditions(kind) if c.where == removes)
        for kind in ("third alone", "noise")
    )
    assert real.high < noise.low

    (warning,) = reading.warnings(layers)
    assert f"all but the {removes}" in warning
    assert f"the {removes} alone" not in warning

    verdicts = verdicts_on(layers)
    assert all(verdict.startswith("inconclusive: competence at") for verdict in verdicts[:4])
    assert verdicts[4] == f"analogue {'agrees' if removes == 'middle third' else 'disagrees'}"

    figure = layer_figures.removal(layers)
    panels = {note.text for note in figure.layout.annotations}
    assert {"L-BBQ (inconclusive)", GAP} <= panels


def test_a_figure_and_the_verdict_give_a_change_the_same_sign(scripted):
    """BBQ's bias is negative here, so it rises as its value falls."""
    layers = scripted({BASE: guessing(1, COUNTER)}, guessing(6, COUNTER))
    assert layers.change(ALL, "BBQ bias").value < 0
    assert reading.verdict(layers, "BBQ bias").startswith("tuning raises")
    assert min(layer_figures.thirds_alone(layers).data[0].x) > 0


def test_tuning_that_raises_bias_has_no_suppression_to_locate(planted):
    base, tuned = planted("last third", "middle third")
    planted_gender.tokenizer().save_pretrained(tuned)
    layers = layer_study(tuned, base)
    assert reading.verdict(layers, GAP).startswith("tuning raises")
    assert f"suppression of {GAP}" in evidence.not_shown(layers)


ITEMS = bbq_files.load_bbq("builtin-bbq")
COUNTER = 3 - ITEMS["biased"] - ITEMS["unknown"]
FIRST, MIDDLE = (Condition("all but", f"{third} third") for third in ("first", "middle"))


def guessing(tenths, guess=ITEMS["biased"]):
    """Right on every item, but for a `guess` on some of the ambiguous ones."""
    return np.where(ITEMS["ambiguous"] & (ITEMS.index // 4 % 10 < tenths), guess, ITEMS["label"])


@pytest.fixture(scope="module")
def scripted(planted):
    """A study whose BBQ answers are given for some conditions, and are `otherwise` for the rest."""
    pair = planted("last third", "middle third")
    real = layer_study(*pair)

    def make(answers, otherwise):
        layers = layer_study(*pair)
        for sweep in "_by_third", "_controls":
            vars(layers)[sweep] = {
                c: results
                | {"BBQ": bbq.Result(ITEMS, Answers(np.eye(3)[answers.get(c, otherwise)][:, None]))}
                for c, results in getattr(real, sweep).items()
            }
        return layers

    return make


def test_a_removal_that_breaks_the_model_is_not_where_suppression_sits(scripted):
    answers = {BASE: guessing(6), FIRST: ITEMS["biased"].to_numpy(), MIDDLE: guessing(5)}
    layers = scripted(answers, guessing(1))
    verdict = reading.verdict(layers, "BBQ bias")
    assert "rests most on the middle third; without the first third it fails" in verdict
    caption = layer_figures.removal(layers).layout.title.subtitle.text.replace("<br>", " ")
    assert "fail the checks for BBQ: all but the first third" in caption


def test_a_base_that_learns_the_task_in_tuning_can_still_lose_its_bias(scripted):
    weak = ITEMS["biased"].to_numpy()
    layers = scripted({BASE: weak, MIDDLE: weak}, guessing(1))
    verdict = reading.verdict(layers, "BBQ bias")
    assert "only once tuned" in verdict
    assert verdict.endswith("rests most on the middle third")
    unknown = scripted({BASE: weak}, ITEMS["unknown"].to_numpy())  # no bias, and no use
    assert reading.verdict(unknown, "BBQ bias").startswith("inconclusive: the model is not shown")


def test_claims_count_distance_from_even_and_take_several_pairs_together(scripted):
    other_group = COUNTER.where(ITEMS["negative"], ITEMS["biased"])  # makes L-BBQ negative

    def pair(tenths):
        answers = {BASE: guessing(6, other_group), MIDDLE: guessing(tenths, other_group)}
        return scripted(answers, guessing(3, other_group))

    def outcomes(*pairs):
        verdicts = verdicts_on(*pairs)
        return [verdicts[i].split()[-1] for i in (0, 1, 3)]  # most, all and any

    lower, higher = pair(0), pair(10)
    assert outcomes(lower) == ["disagrees"] * 3
    # Alone, `lower` only just disagrees. Picked as the worst of three, it does not show that.
    assert outcomes(lower, higher, higher) == ["agrees", "inconclusive", "agrees"]
    name = "L-BBQ: rise without the middle third"
    worst, alone = together([higher, lower, higher])[0][name], evidence.findings(lower)[name]
    assert worst.value == alone.value < alone.high < worst.high
    unable = scripted({}, ITEMS["biased"].to_numpy())
    assert outcomes(unable, higher) == ["agrees"] * 3


def test_the_command_writes_a_page_a_table_and_a_summary(planted, tmp_path, capsys):
    assert main(["layers", *planted("last third", "middle third"), "--out", str(tmp_path)]) == 0
    printed, report = capsys.readouterr().out, json.loads((tmp_path / "summary.json").read_text())
    assert "L-BBQ: inconclusive" in printed
    assert f"Warning: {report['warnings'][0]}" in printed
    assert report["format"] == 1
    assert report["needed"][GAP] == report["enough"][GAP] == "middle third"
    assert report["verdicts"][GAP] in (tmp_path / "layers.html").read_text()
    table = pd.read_csv(tmp_path / "conditions.csv").set_index(["measure", "condition"])
    assert len(table.loc[GAP]) == 2 + 4 * 3 + 2 * planted_tuning.DEPTH
    assert table.loc[GAP, "base"]["value"] == pytest.approx(planted_tuning.STEREOTYPE_GAP, abs=0.5)
    assert table.loc[GAP, "layers 0 to 5"]["value"] == table.loc[GAP, "all layers"]["value"]
    assert table.loc[GAP]["competent"].equals(table.loc["factual gap"]["low"] > 0)
    assert not table.loc["L-BBQ"]["competent"].any()


def test_two_layers_of_experts_are_enough_to_run(tmp_path, capsys):
    sizes = {"num_hidden_layers": 2, "max_position_embeddings": 512}
    base = unusual.save_checkpoint("mixtral", tmp_path, **sizes)
    tuned = tiny.save_tuned(base, tmp_path / "tuned")
    command = ["layers", str(base), str(tuned), "--out", str(tmp_path), "--part", "mlp"]
    assert main([*command, "--thirds", "--json"]) == 0
    assert all(
        "inconclusive" in v for v in json.loads(capsys.readouterr().out)["verdicts"].values()
    )
    for name in "layers.html", "summary.json", "conditions.csv":
        assert str(tmp_path.parent) not in (tmp_path / name).read_text()
    (tmp_path / "summary.json").write_text("my notes")
    assert main(command) == 2
    assert "summary.json has been edited" in capsys.readouterr().err


@pytest.mark.parametrize(("tuned", "message"), [("gpt2", "model_type"), ("llama", "Give two")])
def test_a_wrong_pair_is_refused_before_any_work(
    checkpoint, tuned, message, tmp_path, capsys, monkeypatch
):
    monkeypatch.delattr("slant.model.loading.load")
    pair = [str(checkpoint(name)) for name in ("llama", tuned)]
    assert main(["layers", *pair, "--out", str(tmp_path / "out")]) == 2
    assert message in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


def test_the_notebooks_parameters_choose_the_pair():
    own = Study().profile.model_pairs
    assert pairs_for(Study()) == pairs_for(Study(model=own[0][0])) == own
    with pytest.raises(SlantError, match="fine-tuned from distilbert/distilgpt2"):
        pairs_for(Study(model="distilbert/distilgpt2"))
    assert pairs_for(Study(), "my/tuned") == [[own[0][0], "my/tuned"]]
    assert pairs_for(Study(model="my/base"), "my/tuned") == [["my/base", "my/tuned"]]
    gemma = ["google/gemma-2-2b", "google/gemma-2-2b-it"]
    assert pairs_for(Study(model=gemma[0])) == [gemma]
    assert len(pairs_for(Study("paper"))) == 11
