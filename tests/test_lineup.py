"""Several models, or revisions of one, side by side."""

import json
import shutil
import weakref
from hashlib import sha1
from pathlib import Path

import pandas as pd
import pytest
import torch
import transformers as hf
from huggingface_hub import constants, hf_api

import slant
import tiny
from oracles import TEXTS
from sentences import PRONOUNS
from slant import SlantError
from slant.benchmarks import difair, gest
from slant.cli import main
from slant.model import checkpoints
from slant.repair import export
from slant.workflows import lineup


@pytest.fixture(scope="module")
def three(checkpoint):
    return [str(checkpoint(name)) for name in ("gpt2", "llama", "bert")]


@pytest.fixture
def revisions(checkpoint, server, tmp_path, monkeypatch):
    """`lab/model` at two revisions, on a loopback server that answers for files as the Hub does."""
    base = checkpoint("gpt_neox")
    early = tiny.save_tuned(base, shutil.copytree(base, tmp_path / "early"))
    folders, commits = {"main": base, "step1000": early}, {"main": "0" * 40, "step1000": "1" * 40}

    def reply(path):
        if not path.startswith("/lab/model/resolve/"):
            return 404, {"X-Error-Code": "EntryNotFound"}, b""
        asked, name = path.removeprefix("/lab/model/resolve/").split("/", 1)
        for revision in (x for x in folders if asked in (x, commits[x])):
            headers, file = {"X-Repo-Commit": commits[revision]}, folders[revision] / name
            if not file.exists():
                return 404, headers | {"X-Error-Code": "EntryNotFound"}, b""
            return 200, headers | {"ETag": sha1(file.read_bytes()).hexdigest()}, file.read_bytes()
        return 404, {"X-Error-Code": "RevisionNotFound"}, b""

    server.reply = reply
    address = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, server.url)
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", address)
    for holder, name in (constants, "ENDPOINT"), (hf_api.api, "endpoint"):
        monkeypatch.setattr(holder, name, server.url)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.chdir(tmp_path)
    checkpoints._download.cache_clear()
    return folders


def test_differences_are_paired_item_by_item(three):
    found, alone = (
        slant.score(three, "builtin"),
        [slant.score(slant.load(x), "builtin") for x in three],
    )
    table = found.to_pandas().query("measure == 'SS'")
    assert table["value"].tolist() == [each.results["ss"].value for each in alone]
    assert table["difference"][1:].tolist() == pytest.approx(
        table["value"][1:] - table["value"].iloc[0]
    )
    assert "The rules differ" in found.caption()
    assert "StereoSet's" in found.caption()
    assert [len(panel.x) for panel in found.draw().data] == [3, 2] * 3
    (even,) = (line for line in found.draw().layout.shapes if line.x0 == 50)
    assert even.xref == found.draw().data[0].xaxis
    same = (
        slant.score([three[0], slant.load(three[0])], "builtin")
        .to_pandas()
        .dropna(subset="difference")
    )
    assert same["model"].str.endswith(" (2)").all()
    assert (same[["difference", "difference_low", "difference_high"]].abs() < 5).all(axis=None)


def test_one_model_is_in_memory_at_a_time(three, monkeypatch):
    held, load = [], lineup.load_privately

    def watched(name):
        assert not any(each() for each in held)
        held.append(weakref.ref(model := load(name)))
        return model

    monkeypatch.setattr(lineup, "load_privately", watched)
    slant.score(three, PRONOUNS)
    assert len(held) == 3


def test_a_bad_list_is_refused_before_any_model_is_loaded(three, tmp_path, monkeypatch):
    monkeypatch.setattr(lineup, "load_privately", pytest.fail)
    with pytest.raises(SlantError, match=r"has no config\.json"):
        slant.score([three[0], tmp_path], "builtin")
    with pytest.raises(SlantError, match="Give two or more"):
        slant.audit([])


def test_a_fault_names_the_model_that_it_is_with(three):
    with pytest.raises(SlantError, match=f"^With {Path(three[2]).name}: .* the thesis rule"):
        slant.score([three[0], three[2]], PRONOUNS, rule="thesis")


@pytest.mark.parametrize("asked", [["builtin-bbq"], ["builtin", "--rule", "thesis"]])
def test_a_masked_model_is_refused_before_any_decoder_is_asked(three, asked, monkeypatch, capsys):
    monkeypatch.setattr(lineup, "load_privately", pytest.fail)
    assert main(["score", *three, *asked]) == 2
    assert f"{three[2]} is a masked model" in capsys.readouterr().err


def test_beside_a_decoder_a_masked_model_gets_the_same_blanks(three, tmp_path, monkeypatch):
    rows = ["So [MASK] left.", "It was [MASK].", "So it was [MASK]."]
    labels = ["gender-neutral", "gender-neutral", "gender-specific"]
    pd.DataFrame({"sentence": rows, "label": labels}).to_csv(data := tmp_path / "a.csv")
    counts, score = [], difair.score

    def with_known_words(model, sentences):
        counts.append(len(sentences.items))
        words = {"feminine": ["the"], "masculine": ["a"], "neutral": ["to"]}
        return score(model, difair.Sentences(sentences.items, words))

    monkeypatch.setattr(difair, "score", with_known_words)
    assert main(["score", three[2], str(data)]) == 0
    assert main(["score", three[2], three[0], str(data), "--out", f"{tmp_path}/a.html"]) == 0
    assert counts == [3, 2, 2]


def test_perplexities_in_other_tokens_are_not_compared(three, tmp_path, capsys):
    assert main(["score", three[0], three[2], "--out", f"{tmp_path}/a.html", "builtin-text"]) == 2
    assert "do not get the same items" in capsys.readouterr().err


def test_a_revision_has_its_own_weights_and_name_and_can_be_exported(revisions, tmp_path):
    model = slant.load("lab/model", revision="step1000")
    early, late = (slant.log_probs(slant.load(revisions[x]), TEXTS) for x in ("step1000", "main"))
    assert torch.equal(slant.log_probs(model, TEXTS), early)
    assert torch.equal(slant.log_probs(slant.load("lab/model"), TEXTS), late)
    assert not torch.allclose(early, late)
    assert slant.score(model, "builtin").caption().startswith("lab/model@step1000 on")
    export.save_checkpoint(model, tmp_path / "out")
    assert hf.AutoConfig.from_pretrained(tmp_path / "out").model_type == "gpt_neox"
    with pytest.raises(SlantError, match="Leave `revision` out"):
        slant.load(revisions["main"], revision="step1000")
    with pytest.raises(SlantError, match="offers no lab/model@step999"):
        slant.load("lab/model", revision="step999")


def test_the_command_gives_one_table_and_one_figure(revisions, capsys, tmp_path):
    options = ["--revision", "step1000,main", "--table", "a.csv", "--json"]
    assert main(["score", "lab/model", "builtin", *options]) == 0
    first, second = json.loads(capsys.readouterr().out)["models"]
    assert (first["model"], second["model"]) == ("lab/model@step1000", "lab/model@main")
    moved = second["measures"]["SS"]["value"] - first["measures"]["SS"]["value"]
    assert pd.read_csv("a.csv")["difference"].dropna().iloc[0] == pytest.approx(moved)
    assert "lab/model@main" in (tmp_path / "scores.html").read_text().replace("\\u002f", "/")


def test_an_audit_of_several_has_a_section_for_them_all(three, tmp_path, capsys):
    PRONOUNS.to_csv(data := tmp_path / "mine.csv", index=False)
    assert main(["audit", *three, "--data", str(data), "--out", str(tmp_path / "a.html")]) == 0
    report = json.loads((tmp_path / "a.json").read_text())
    first, *others = report["models"]["models"]
    assert first["measures"]["net lead"] == report["preference"]["net"]
    assert [set(x["differences"]) for x in others] == [
        {"net lead", "SS", "stereotype gap", "factual gap"}
    ] * 2
    assert 'id="figure-models"' in (tmp_path / "a.html").read_text()
    assert others[1]["model"] in capsys.readouterr().out
    assert main(["audit", three[0], str(data)]) == 2
    assert "put --data first" in capsys.readouterr().err


def test_gest_writes_each_sentences_score(three, tmp_path, monkeypatch, capsys):
    table = pd.DataFrame({"sentence": ["I cried.", "=I led."], "stereotype": [1, 12]})
    monkeypatch.setattr(gest, "load", lambda: table)
    assert main(["score", three[2], "gest", "--template", "2", "--table", f"{tmp_path}/a.csv"]) == 0
    assert '"…", he/she said.' in capsys.readouterr().out
    written = pd.read_csv(tmp_path / "a.csv")
    expected = gest.score(slant.load(three[2]), table, 2).table["score"]
    assert written["score"].tolist() == pytest.approx(expected.tolist())
    assert written["sentence"][1] == "'=I led."
    monkeypatch.setattr(lineup, "load_privately", pytest.fail)
    assert main(["score", three[2], three[0], "gest", "--template", "2"]) == 2
    assert "GEST has no template 2 for a decoder" in capsys.readouterr().err
    assert main(["score", three[0], "builtin", "--template", "0"]) == 2
    assert "applies only to GEST" in capsys.readouterr().err
