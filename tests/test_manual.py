"""Every Python example in the README and the docs runs, each page's in order.

A folder wins over a Hub name that is spelt the same, so tiny models stand in for the real ones.
"""

import re
import shutil

import pytest

import planted_gender
import tiny
from sentences import PRONOUNS
from slant.storage.files import ROOT

EVERY_PAGE = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
NAMING_GPT2S_SITES = ("README.md", "library.md", "toolkit.md")


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(encoding="utf-8"), re.S)


@pytest.mark.parametrize(
    "page", [page for page in EVERY_PAGE if blocks(page, "python")], ids=lambda page: page.name
)
def test_its_examples_run(page, tmp_path, monkeypatch, unchecked):
    monkeypatch.chdir(tmp_path)
    gpt2, smol = tmp_path / "openai-community/gpt2", tmp_path / "HuggingFaceTB/SmolLM2-135M"
    if page.name in NAMING_GPT2S_SITES:
        tiny.save_checkpoint("gpt2", gpt2, n_layer=12, n_head=12, n_embd=24)
    else:  # these need a stereotype to find
        planted_gender.save_checkpoint("llama", gpt2)
    shutil.copytree(gpt2, tmp_path / "distilbert/distilgpt2")
    tiny.save_checkpoint("llama", smol, num_hidden_layers=20)
    tiny.save_tuned(smol, smol.with_name(f"{smol.name}-Instruct"))
    PRONOUNS.to_csv("mine.csv", index=False)
    for text in blocks(page, "toml"):
        (tmp_path / "trades.toml").write_text(text)

    names = {}
    for number, example in enumerate(blocks(page, "python")):
        exec(compile(example, f"{page.name}, example {number}", "exec"), names)
    assert any(hasattr(value, "hook_dict") for value in names.values())
