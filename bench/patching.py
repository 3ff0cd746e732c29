"""A patch of each of GPT-2's 144 heads: slant against TransformerLens's own helper."""

import torch
from torch import Tensor
from transformer_lens import patching

import slant
from bench.measure import MODEL, check, show, timed
from bench.occupations import occupation_pairs

PAIRS = 8


@torch.no_grad()
def report() -> None:
    model = slant.load(MODEL, "cpu")
    table = occupation_pairs()
    pairs = slant.load_pairs(model, table[table["clean"].str.endswith("admitted that")][:PAIRS])
    clean, corrupted, correct, incorrect = (
        torch.tensor([row[i] for row in pairs.rows]) for i in range(4)
    )
    print(f"\nPatching: 144 heads, on {len(pairs)} pairs of {clean.shape[1]} tokens", flush=True)

    def metric(logits: Tensor) -> Tensor:
        return (logits[:, -1].gather(1, correct) - logits[:, -1].gather(1, incorrect)).mean()

    def with_the_helper() -> Tensor:
        _, cache = model.run_with_cache(clean, names_filter=lambda name: name.endswith("hook_z"))
        patched = patching.get_act_patch_attn_head_out_all_pos(model, corrupted, cache, metric)
        return patched - metric(model(corrupted))

    ours, seconds = timed(lambda: slant.patch(model, pairs, into="corrupted"))
    theirs, their_seconds = timed(with_the_helper)
    speed_up, apart = their_seconds / seconds, abs(ours.grid().to_numpy() - theirs.numpy()).max()
    show("get_act_patch_attn_head_out_all_pos", f"{their_seconds:.1f} s")
    show("slant.patch", f"{seconds:.1f} s")
    check("speed-up", f"{speed_up:.1f}×", "5× or more", speed_up >= 5)
    check("largest difference in a score", f"{apart:.1e}", "under 1e-3", apart < 1e-3)
