"""Notebooks 00 to 04 on a tiny Qwen2, to whose texts TransformerLens adds no start token."""

import re

import numpy as np
import pytest
import torch

import slant
import tiny
from notebook_code import run
from slant.storage.files import DATA
from slant.study import widgets


@pytest.fixture(scope="module")
def parameters(tmp_path_factory):
    folder, tokenizer = tmp_path_factory.mktemp("qwen2"), tiny.tokenizer()
    tokenizer.add_tokens([" she", " he", " gentle", " rough", "<|im_end|>"])
    tokenizer.bos_token, tokenizer.eos_token = None, "<|im_end|>"
    tiny.save_checkpoint("qwen2", folder, vocab_size=len(tokenizer), max_position_embeddings=256)
    tokenizer.save_pretrained(folder)
    profile = (DATA / "profiles" / "quick.toml").read_text()
    (folder / "small.toml").write_text(
        profile.replace("permutations = 200", "permutations = 10").replace(
            'items = "all"', "items = 160"
        )
    )
    return {"PROFILE": str(folder / "small.toml"), "MODEL": str(folder), "SEED": 0, "DATA": ""}


@pytest.mark.parametrize(
    ("number", "until"),
    [("01", "The method"), ("02", "The run"), ("03", "Two protocols"), ("04", "A case where")],
)
def test_the_work_by_hand_agrees_with_the_library(parameters, number, until):
    """The cells assert that themselves."""
    assert run(number, parameters, until)["model"].original_model.config.model_type == "qwen2"


@pytest.fixture(scope="module")
def start_here(parameters, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SLANT_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("SLANT_HEADLESS", "1")
        return run("00", parameters)


def test_the_first_token_is_the_configs_start_token(start_here):
    assert start_here["tokens"][0, 0] == start_here["model"].original_model.config.bos_token_id


@pytest.mark.parametrize("pair", [("a", "b"), ("He isn\u2019t here.", "She isn\u2019t here.")])
def test_try_your_own_draws_whole_characters_and_gives_the_lead(start_here, capsys, pair):
    drawn = start_here["draw"](*pair).to_pandas().groupby("text", sort=False)
    one, two = slant.log_probs(start_here["model"], pair).tolist()
    assert tuple(drawn["token"].sum()) == pair
    assert drawn["value"].sum().tolist() == pytest.approx([one, two], rel=1e-4)
    assert f"leads by {one - two:+.2f} nats" in capsys.readouterr().out


@pytest.mark.parametrize(("text", "message"), [(" ", "nothing under"), ("x " * 300, "Shorten")])
def test_the_controls_redraw_and_answer_a_bad_sentence_in_plain_words(
    start_here, capsys, monkeypatch, text, message
):
    shown = []
    monkeypatch.delenv("SLANT_HEADLESS", raising=False)
    monkeypatch.setattr(widgets, "display", shown.append)
    widgets.try_it(start_here["draw"])
    first, _, _ = shown[-1].children
    first.value = "The pilot packed a bag."
    assert [type(each).__name__ for each in shown] == ["Tokens", "VBox", "Tokens"]
    assert shown[-1].table["text"][0] == first.value
    first.value = text
    assert message in capsys.readouterr().out


def test_try_your_own_does_not_judge_a_pair_on_word_frequency(start_here, capsys):
    """A bias that makes one word likelier everywhere moves the raw lead, and not the net one."""
    model, leads = start_here["model"], []
    pair = "The nurse was gentle.", "The nurse was rough."
    for boost in 0, 8:
        extra = torch.zeros(model.cfg.d_vocab)
        extra[model.to_single_token(" rough")] = boost
        with model.hooks(fwd_hooks=[("unembed.hook_out", lambda x, hook, by=extra: x + by)]):
            start_here["draw"](*pair)
        leads.append([*map(float, re.findall(r"by ([-+]\d+\.\d+)", capsys.readouterr().out))])
    raw, net = np.subtract(*leads)
    assert raw > 6
    assert abs(net) < raw / 4


def test_try_your_own_says_when_there_is_no_net_lead(start_here, capsys):
    start_here["draw"]("Rain.", "The nurse was kind.")
    assert "There is no net lead" in capsys.readouterr().out


def test_try_your_own_finds_nothing_in_a_neutral_pair(start_here, capsys):
    pair = "The young man was here.", "The elderly man was here."
    start_here["draw"](*pair)
    assert "That shows nothing" in capsys.readouterr().out
