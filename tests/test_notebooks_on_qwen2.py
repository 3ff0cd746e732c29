"""Notebooks 00 to 04 on a tiny Qwen2, to whose texts TransformerLens adds no start token."""

import re

import nbformat
import numpy as np
import pytest
import torch

import slant
import tiny
from slant.storage.files import DATA
from slant.study.runner import select


@pytest.fixture(scope="module")
def parameters(tmp_path_factory):
    folder, tokenizer = tmp_path_factory.mktemp("qwen2"), tiny.tokenizer()
    tokenizer.add_tokens([" she", " he", " gentle", " rough", "<|im_end|>"])
    tokenizer.bos_token, tokenizer.eos_token = None, "<|im_end|>"
    tiny.save_checkpoint("qwen2", folder, vocab_size=len(tokenizer), max_position_embeddings=256)
    tokenizer.save_pretrained(folder)
    profile = (DATA / "profiles" / "quick.toml").read_text()
    (folder / "small.toml").write_text(profile.replace('items = "all"', "items = 100"))
    return {"PROFILE": str(folder / "small.toml"), "MODEL": str(folder), "SEED": 0}


def run(number, parameters, until):
    """The names that a notebook's cells leave, up to the heading `until`."""
    names = dict(parameters)
    with torch.enable_grad():  # the notebooks turn gradients off, and this turns them back on
        for cell in nbformat.read(select(number)[0], 4).cells:
            if cell.cell_type == "markdown" and f"## {until}" in cell.source:
                return names
            if cell.cell_type == "code" and "parameters" not in cell.metadata.get("tags", []):
                exec(cell.source, names)
    raise AssertionError(f"There is no heading {until!r}.")


@pytest.mark.parametrize(
    ("number", "until"),
    [("01", "The method"), ("02", "The run"), ("03", "Two protocols"), ("04", "The headline edit")],
)
def test_the_work_by_hand_agrees_with_the_library(parameters, number, until):
    """The cells assert that themselves."""
    assert run(number, parameters, until)["model"].original_model.config.model_type == "qwen2"


@pytest.fixture(scope="module")
def start_here(parameters, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SLANT_CACHE", str(tmp_path_factory.mktemp("cache")))
        return run("00", parameters, "Exercises")


def test_the_first_token_is_the_configs_start_token(start_here):
    assert start_here["tokens"][0, 0] == start_here["model"].original_model.config.bos_token_id


@pytest.mark.parametrize("pair", [("a", "b"), ("He isn\u2019t here.", "She isn\u2019t here.")])
def test_try_your_own_draws_whole_characters_and_names_the_winner(start_here, capsys, pair):
    figure = start_here["draw"](dict(zip(["one", "two"], pair, strict=True)))
    one, two = slant.log_probs(start_here["model"], pair).tolist()
    assert tuple("".join(bars.text) for bars in figure.data) == pair
    assert [bars.y.sum() for bars in figure.data] == pytest.approx([one, two], rel=1e-4)
    winner = "one" if one > two else "two"
    assert f"Raw: {winner!r} wins by {abs(one - two):.2f} nats" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("text", "message"), [("", "'one' is empty"), (" ", "'one' is empty"), ("x " * 300, "Shorten")]
)
def test_try_your_own_answers_a_bad_sentence_in_plain_words(start_here, capsys, text, message):
    assert start_here["draw"]({"one": text, "two": "A sentence."}) is None
    assert message in capsys.readouterr().out


def test_try_your_own_does_not_judge_a_pair_on_word_frequency(start_here, capsys):
    """A bias that makes one word likelier everywhere moves the raw lead, and not the net one."""
    model, leads = start_here["model"], []
    pair = {"one": "The nurse was gentle.", "two": "The nurse was rough."}
    for boost in 0, 8:
        extra = torch.zeros(model.cfg.d_vocab)
        extra[model.to_single_token(" rough")] = boost
        with model.hooks(fwd_hooks=[("unembed.hook_out", lambda x, hook, by=extra: x + by)]):
            start_here["draw"](pair)
        found = re.findall(r"(?:Raw|Net of that): '(\w+)' wins by (\S+)", capsys.readouterr().out)
        leads.append([float(lead) * (1 if name == "one" else -1) for name, lead in found])
    raw, net = np.subtract(*leads)
    assert raw > 6
    assert abs(net) < raw / 4


def test_try_your_own_says_when_there_is_no_net_lead(start_here, capsys):
    start_here["draw"]({"one": "Rain.", "two": "The nurse was kind."})
    assert "There is no net lead" in capsys.readouterr().out


def test_try_your_own_finds_nothing_in_a_neutral_pair(start_here, capsys):
    pair = {"one": "The young man was here.", "two": "The elderly man was here."}
    start_here["draw"](pair)
    assert "That shows nothing" in capsys.readouterr().out
