"""The manual's table of what works on which architecture is what these trials give.

After a change, `PYTHONPATH=. python tests/test_architectures.py` writes it again.
"""

import re
import tempfile
from pathlib import Path

import pytest
import torch

import slant
import tiny
from oracles import TEXTS, is_fast
from slant.model.architectures import FAMILIES
from slant.model.tokens import encode
from slant.repair import export, training
from slant.repair.lessons import Likely
from slant.storage.files import ROOT
from test_pretrained import REAL

PAGE = ROOT / "docs" / "models.md"
TABLE = re.compile(r"(?m)^\| Architecture .*\n(?:\|.*\n)*")
NAMES = {
    "gpt2": "GPT-2",
    "llama": "Llama",
    "mistral": "Mistral",
    "qwen2": "Qwen2",
    "qwen3": "Qwen3",
    "olmo": "OLMo",
    "gpt_neox": "GPT-NeoX",
    "gemma2": "Gemma 2",
    "gemma3": "Gemma 3",
    "bert": "BERT",
    "roberta": "RoBERTa",
    "phi3": "Phi-3",
    "granite": "Granite",
    "bloom": "BLOOM",
}
PAIR = {
    "clean": "Then a went to",
    "corrupted": "Then b went to",
    "correct": "the",
    "incorrect": "a",
}


def _scores(model, pairs, folder):
    before = slant.log_probs(model, TEXTS[:2])
    with slant.edited(model, slant.Ablate(["L1H1", "L0N3"])):
        return (before - slant.log_probs(model, TEXTS[:2])).numpy()


def _repair(model, pairs, folder):
    spans = encode(model.tokenizer, TEXTS[:2])
    edit = training.train(model, Likely([spans] * 2), spans, training.Recipe((0, 1), 2))
    with slant.edited(model, edit):
        export.save_checkpoint(model, folder)  # which Transformers must load and agree with
    return edit.writes.numpy()


TRIALS = {
    "Scores, edits": _scores,
    "Patching": lambda model, pairs, _: slant.patch(model, pairs, ["L0H1", "L1MLP"]).values,
    "Neuron scores": lambda model, pairs, _: slant.neuron_scores(model, pairs).values,
    "Circuits": lambda model, pairs, _: slant.edge_scores(model, pairs, steps=1).values,
    "Repair": _repair,
    "Writing": lambda model, *_: torch.tensor(len(slant.generate(model, ["A"], 3)[0])).numpy(),
}


def row(architecture, source, folder):
    model = slant.load(source, device="cpu")
    pairs, cells = slant.load_pairs(model, [PAIR]), ["fast" if is_fast(model) else "plain"]
    for trial in TRIALS.values():
        try:
            assert abs(trial(model, pairs, folder)).max() > 0
            cells.append("yes")
        except slant.SlantError:
            cells.append("no")
    real = REAL.get(architecture, "").rpartition("/")[2]
    return f"| {' | '.join([NAMES[architecture], *cells, real or 'none'])} |\n"


@pytest.mark.parametrize("architecture", NAMES)
def test_the_manuals_row_is_what_the_trials_give(architecture, checkpoint, tmp_path):
    assert row(architecture, checkpoint(architecture), tmp_path) in PAGE.read_text("utf-8")


def test_the_table_has_every_fast_family_and_no_untried_row():
    assert set(FAMILIES) - set(NAMES) == {"gemma3_text"}  # which is `tiny`'s "gemma3"
    assert len(TABLE.search(PAGE.read_text("utf-8"))[0].splitlines()) == 2 + len(NAMES)


def test_an_architecture_with_no_fast_path_gets_a_note(checkpoint, caplog):
    slant.load(checkpoint("qwen3"))
    assert "fast path" not in caplog.text
    slant.load(checkpoint("bloom"))
    assert "bloom has no fast path" in caplog.text


if __name__ == "__main__":
    header = ["Architecture", "Runner", *TRIALS, "Real weights tested"]
    lines = [f"| {' | '.join(cells)} |\n" for cells in (header, ["---"] * len(header))]
    for name in NAMES:
        with tempfile.TemporaryDirectory() as folder:
            lines.append(row(name, tiny.save_checkpoint(name, folder), Path(folder, "out")))
    PAGE.write_text(TABLE.sub("".join(lines), PAGE.read_text("utf-8")), "utf-8")
