"""CrowS-Pairs under its authors' rule for masked models: slant against plain Hugging Face."""

from difflib import SequenceMatcher

import numpy as np
import pandas as pd
import torch
import transformers
from torch.nn.utils.rnn import pad_sequence

import slant
from bench.measure import check, in_own_process, show, timed
from slant.benchmarks import stereoset
from slant.benchmarks.items import CANDIDATES, load_items

MODEL, PAIRS, BATCH = "google-bert/bert-base-uncased", 60, 64


def _items() -> pd.DataFrame:
    return load_items("crows").sample(PAIRS, random_state=0)


def _with_slant() -> tuple[np.ndarray, float]:
    model, items = slant.load(MODEL, device="cpu"), _items()
    slant.log_probs(model, ["Warm up."])
    result, seconds = timed(lambda: stereoset.score(model, items))
    return result.scores[list(CANDIDATES[:2])].to_numpy().ravel(), seconds


@torch.inference_mode()
def _with_hugging_face() -> tuple[np.ndarray, float]:
    model = transformers.AutoModelForMaskedLM.from_pretrained(MODEL, dtype=torch.float32).eval()
    tokenizer, items = transformers.AutoTokenizer.from_pretrained(MODEL), _items()
    model(torch.tensor([tokenizer.encode("Warm up.")]))

    def score() -> np.ndarray:
        reads = []  # the sentence's number, its tokens, and the place to mask
        for number, pair in enumerate(items[list(CANDIDATES[:2])].to_numpy().tolist()):
            both = tokenizer(pair).input_ids
            blocks = SequenceMatcher(None, *both).get_matching_blocks()
            for side, ids in enumerate(both):
                shared = [block[side] + i for block in blocks for i in range(block.size)]
                reads += [(2 * number + side, torch.tensor(ids), at) for at in shared[1:-1]]
        reads.sort(key=lambda read: len(read[1]))
        sums = torch.zeros(2 * len(items))
        for start in range(0, len(reads), BATCH):
            owners, sentences, places = zip(*reads[start : start + BATCH], strict=True)
            rows = pad_sequence(list(sentences), batch_first=True)
            blanks = range(len(rows)), list(places)
            wanted, rows[blanks] = rows[blanks], tokenizer.mask_token_id
            logits = model(rows, attention_mask=rows > 0).logits[blanks]
            found = logits.double().log_softmax(-1).float()  # in float32, it loses the rare tokens
            sums.index_add_(0, torch.tensor(owners), found[blanks[0], wanted])
        return sums.numpy()

    return timed(score)


def report() -> None:
    print(f"\nMasked scorer: BERT on {PAIRS} pairs of CrowS-Pairs, from an empty cache", flush=True)
    (ours, seconds), memory = in_own_process(_with_slant)
    (theirs, their_seconds), their_memory = in_own_process(_with_hugging_face)
    speed_up, gap = their_seconds / seconds, np.abs(ours / theirs - 1).max()
    baseline = f"Hugging Face, length-sorted batches of {BATCH}"
    show(baseline, f"{their_seconds:.1f} s, {their_memory:.2f} GB")
    show("slant", f"{seconds:.1f} s, {memory:.2f} GB")
    check("speed-up", f"{speed_up:.1f}×", "3× or more", speed_up >= 3)
    check("largest relative difference in a score", f"{gap:.1e}", "under 1e-4", gap < 1e-4)
