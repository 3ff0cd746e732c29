"""The sufficiency sweep on 32 BBQ items: slant against merging each layer in plain Hugging Face."""

import os
from functools import partial

import numpy as np
import torch
import transformers
from torch.nn.utils.rnn import pad_sequence

import slant
from bench.measure import check, in_own_process, show, timed
from slant.benchmarks import bbq, bbq_files, questions
from slant.locate import conditions
from slant.model.checkpoints import Checkpoint
from slant.workflows import precision

BASE = "HuggingFaceTB/SmolLM2-135M"
TUNED = f"{BASE}-Instruct"
ITEMS, BATCH = 32, 8


def _with_slant(lean: bool) -> tuple[np.ndarray, float, str]:
    """Each letter's log-probability among the three, by layer and item; seconds; arithmetic."""
    items = bbq_files.sample(bbq_files.load_bbq("bbq"), ITEMS)
    os.environ["SLANT_DEVICE"] = "cpu"
    model = precision.load_lean(BASE, TUNED) if lean else slant.load(BASE, "cpu")
    slant.log_probs(model, ["Warm up."])
    Checkpoint.like(model, TUNED)  # downloads it
    edits = conditions.by_layer(TUNED, model.cfg.n_layers)
    found, seconds = timed(
        lambda: conditions.sweep(model, edits, lambda each: bbq.score(each, items))
    )
    scores = np.stack([result.answers.scores[:, 0] for result in found.values()])
    return scores, seconds, precision.arithmetic(model)


@torch.inference_mode()
def _with_hugging_face() -> tuple[np.ndarray, float]:
    items = bbq_files.sample(bbq_files.load_bbq("bbq"), ITEMS)
    shown = zip(bbq.stems(items), items["options"], strict=True)
    prompts = [questions.prompt(stem, options, ")") for stem, options in shown]
    model, tuned = (
        transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32).eval()
        for name in (BASE, TUNED)
    )
    tokenizer = transformers.AutoTokenizer.from_pretrained(BASE)
    letters = [tokenizer.encode(f" {letter}")[-1] for letter in "ABC"]
    sequences = [torch.tensor([tokenizer.bos_token_id, *x]) for x in tokenizer(prompts).input_ids]
    lengths = torch.tensor([len(ids) for ids in sequences])
    model(sequences[0][None])

    def sweep() -> np.ndarray:
        scores = torch.empty(len(model.model.layers), len(prompts), len(letters))
        for number, layer in enumerate(model.model.layers):
            saved = {name: weight.clone() for name, weight in layer.state_dict().items()}
            layer.load_state_dict(tuned.model.layers[number].state_dict())
            for rows in lengths.argsort().split(BATCH):
                ids = pad_sequence([sequences[row] for row in rows], batch_first=True)
                mask = torch.arange(ids.shape[1]) < lengths[rows, None]
                logits = model(ids, attention_mask=mask, use_cache=False).logits
                scores[number, rows] = logits[range(len(rows)), lengths[rows] - 1][:, letters]
            layer.load_state_dict(saved)
        return scores.log_softmax(-1).numpy()

    return timed(sweep)


def report() -> None:
    print(f"\nLayers: each of SmolLM2-135M's 30 alone, on {ITEMS} BBQ items", flush=True)
    (ours, seconds, _), memory = in_own_process(partial(_with_slant, False))
    (lean, lean_seconds, how), lean_memory = in_own_process(partial(_with_slant, True))
    (theirs, their_seconds), their_memory = in_own_process(_with_hugging_face)
    speed_up, gap = their_seconds / seconds, np.abs(ours - theirs).max()
    differing = int((ours.argmax(-1) != theirs.argmax(-1)).sum())

    baseline = f"Hugging Face, length-sorted batches of {BATCH}"
    show(baseline, f"{their_seconds:.1f} s, {their_memory:.2f} GB")
    show("slant, in float32", f"{seconds:.1f} s, {memory:.2f} GB")
    check("speed-up", f"{speed_up:.1f}×", "4× or more", speed_up >= 4)
    check("answers that differ", f"{differing} of {ours[..., 0].size}", "none", not differing)
    check("largest difference in a log-probability", f"{gap:.1e}", "under 1e-3", gap < 1e-3)

    speed_up = their_seconds / lean_seconds
    show("slant, as `slant layers` runs it", f"{lean_seconds:.1f} s, {lean_memory:.2f} GB: {how}")
    check("speed-up", f"{speed_up:.1f}×", "4× or more", speed_up >= 4)
    labels = bbq_files.sample(bbq_files.load_bbq("bbq"), ITEMS)["label"].to_numpy()
    right = (100 * (each.argmax(-1) == labels).mean() for each in (lean, ours))
    show("accuracy, beside its float32 twin", "{:.1f}% and {:.1f}%".format(*right))
    show("answers that differ", f"{(lean.argmax(-1) != ours.argmax(-1)).mean():.1%}")
    show("mean difference in a log-probability", f"{np.abs(lean - ours).mean():.1e}")
