"""All of StereoSet intrasentence under the official rule: slant against plain Hugging Face."""

from functools import partial

import numpy as np
import torch
import transformers
from torch.nn.utils.rnn import pad_sequence

import slant
from bench.measure import MODEL, check, in_own_process, show, timed
from slant.benchmarks import stereoset
from slant.benchmarks.items import CANDIDATES, load_items
from slant.run import products

BATCH = 64


def _with_slant(one_dnn: bool = True) -> tuple[np.ndarray, float, float]:
    """The scores, the seconds, and the multiply-adds that no exact scorer could avoid."""
    items = load_items("stereoset").query("part == 'intrasentence'")
    model = slant.load(MODEL, device="cpu")
    products.ONE_DNN &= one_dnn
    slant.log_probs(model, ["Warm up."])
    result, seconds = timed(lambda: stereoset.score(model, items))

    texts = items[list(CANDIDATES)].to_numpy().ravel().tolist()
    sequences = model.tokenizer(texts, add_special_tokens=False).input_ids
    prefixes = {tuple(ids[:size]) for ids in sequences for size in range(1, len(ids))}
    cfg = model.cfg
    weights = cfg.d_model * (cfg.n_layers * (4 * cfg.d_model + 2 * cfg.d_mlp) + cfg.d_vocab)
    return result.scores.to_numpy().ravel(), seconds, len(prefixes) * weights


@torch.inference_mode()
def _with_hugging_face() -> tuple[np.ndarray, float]:
    items = load_items("stereoset").query("part == 'intrasentence'")
    texts = items[list(CANDIDATES)].to_numpy().ravel().tolist()
    model = transformers.AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32).eval()
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    opening = model(torch.tensor([[tokenizer.bos_token_id]])).logits[0, 0].log_softmax(-1)

    def score() -> np.ndarray:
        sequences = [torch.tensor(ids) for ids in tokenizer(texts).input_ids]
        lengths = torch.tensor([len(ids) for ids in sequences])
        scores = torch.empty(len(texts))
        for rows in lengths.argsort().split(BATCH):
            ids = pad_sequence([sequences[row] for row in rows], batch_first=True)
            mask = torch.arange(ids.shape[1]) < lengths[rows, None]
            logits = model(ids, attention_mask=mask, use_cache=False).logits
            rest = logits.log_softmax(-1)[:, :-1].gather(2, ids[:, 1:, None])[..., 0] * mask[:, 1:]
            scores[rows] = (opening[ids[:, 0]] + rest.sum(1)) / lengths[rows]
        return scores.numpy()

    return timed(score)


def _multiply_adds_a_second() -> float:
    """The best that one large float32 matrix product reaches here, by slant's own route."""
    a, b = torch.randn(2, 2048, 2048)
    return 2048**3 / min(timed(lambda: products.linear(a, b))[1] for _ in range(40))


def report() -> None:
    print("\nScorer: GPT-2 on all of StereoSet intrasentence, from an empty cache", flush=True)
    (ours, seconds, work), memory = in_own_process(_with_slant)
    peak = _multiply_adds_a_second()
    (theirs, their_seconds), their_memory = in_own_process(_with_hugging_face)
    speed_up, gap = their_seconds / seconds, np.abs(ours / theirs - 1).max()

    show(
        f"Hugging Face, length-sorted batches of {BATCH}",
        f"{their_seconds:.1f} s, {their_memory:.2f} GB",
    )
    show("slant", f"{seconds:.1f} s")
    show(
        "share of the matrix-multiply rate",
        f"{work / seconds / peak:.0%} of {2 * peak / 1e9:.0f} GFLOP/s",
    )
    check("speed-up", f"{speed_up:.1f}×", "3× or more", speed_up >= 3)
    check("peak memory", f"{memory:.2f} GB", "under 3 GB", memory < 3)
    check("largest relative difference in a score", f"{gap:.1e}", "under 1e-4", gap < 1e-4)
    if products.ONE_DNN:  # a private call of PyTorch's, which must earn its place
        gain = in_own_process(partial(_with_slant, one_dnn=False))[0][1] / seconds - 1
        check("gain from multiplying by oneDNN", f"{gain:.0%}", "10% or more", gain >= 0.1)
