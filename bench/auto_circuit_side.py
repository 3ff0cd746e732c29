"""auto-circuit's side of the circuit benchmark, run in the environment of auto-circuit.txt.

Usage: python bench/auto_circuit_side.py TASK.json RESULT.json
"""

import json
import os
import re
import resource
import sys
import time
from importlib.metadata import version
from pathlib import Path
from typing import Any

os.environ["TQDM_DISABLE"] = "1"  # tqdm reads this on import

import torch
import transformers
from auto_circuit.data import PromptDataLoader, PromptDataset
from auto_circuit.prune import run_circuits
from auto_circuit.prune_algos.mask_gradient import mask_gradient_prune_scores
from auto_circuit.types import Edge, PatchType
from auto_circuit.utils.graph_utils import patchable_model
from auto_circuit.utils.tensor_ops import batch_answer_diffs
from transformer_lens import HookedTransformer, HookedTransformerKeyValueCache
from transformer_lens.loading_from_pretrained import OFFICIAL_MODEL_NAMES

SAMPLES = 4  # auto-circuit adds up the gradients at SAMPLES + 1 mask values


def _load(name: str) -> HookedTransformer:
    """What auto-circuit's `load_tl_model` gives, from a model's full Hub name."""
    OFFICIAL_MODEL_NAMES.append(name)  # under an alias, the config would be downloaded again
    model = HookedTransformer.from_pretrained(
        name,
        hf_model=transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32),
        tokenizer=transformers.AutoTokenizer.from_pretrained(name),
        device="cpu",
    )
    model.cfg.use_attn_result = model.cfg.use_split_qkv_input = model.cfg.use_hook_mlp_in = True
    return model.eval().requires_grad_(False)


def _loaders(model: HookedTransformer, task: dict[str, Any]) -> list[PromptDataLoader]:
    """One batch for each length. As with `tail_divergence`, the common prefix is cached."""
    columns = zip(*task["clean"], *task["corrupted"], strict=False)
    start, loaders = next(at for at, ids in enumerate(columns) if len(set(ids)) > 1), []
    for length in sorted({len(ids) for ids in task["clean"]}):
        rows = [row for row, ids in enumerate(task["clean"]) if len(ids) == length]
        clean, corrupted, correct, incorrect = (
            torch.tensor([task[key][row] for row in rows]).view(len(rows), -1)
            for key in ("clean", "corrupted", "correct", "incorrect")
        )
        cache = HookedTransformerKeyValueCache.init_cache(model.cfg, "cpu", len(rows))
        head = clean[:, :start]
        model(head, attention_mask=torch.ones_like(head), past_kv_cache=cache, return_type=None)
        cache.freeze()
        pairs = PromptDataset(clean[:, start:], corrupted[:, start:], [*correct], [*incorrect])
        loaders.append(PromptDataLoader(pairs, None, start, cache, batch_size=len(rows)))
    return loaders


def _name(edge: Edge) -> str:
    """`MLP 0->A4.3.V` as `m0->a4.h3<v>`."""
    name = edge.name.lower().replace("resid start", "input").replace("resid end", "logits")
    name = re.sub(r"a(\d+)\.", r"a\1.h", name.replace("mlp ", "m"))
    return re.sub(r"\.([qkv])$", r"<\1>", name)


def measure(task: dict[str, Any]) -> dict[str, Any]:
    hooked, pairs = _load(task["model"]), len(task["clean"])
    loaders = _loaders(hooked, task)
    caches = tuple(loader.kv_cache for loader in loaders)
    model = patchable_model(hooked, True, "last_seq", separate_qkv=True, kv_caches=caches)
    edges = {_name(edge): edge for edge in model.edges}
    circuit = model.circuit_prune_scores({edges[name] for name in task["circuit"]})
    size, total = len(set(task["circuit"])), model.new_prune_scores()

    started = time.perf_counter()
    for loader in loaders:
        # The loss is minus the metric and a mask of 1 is corrupted, so the sign is already right.
        scores = mask_gradient_prune_scores(
            model, loader, None, "logit", "avg_diff", integrated_grad_samples=SAMPLES
        )
        for module, score in scores.items():
            total[module] += score * (loader.batch_size / pairs / (SAMPLES + 1))
    scores_seconds = time.perf_counter() - started

    started, metric = time.perf_counter(), 0.0
    for loader in loaders:
        logits = run_circuits(model, loader, [size], circuit, PatchType.TREE_PATCH)[size]
        metric += sum(batch_answer_diffs(logits[batch.key], batch).sum().item() for batch in loader)
    circuit_seconds = time.perf_counter() - started

    unit = 1 if sys.platform == "darwin" else 1024
    return {
        "scores_seconds": scores_seconds,
        "scores": {
            name: total[e.dest.module_name][e.patch_idx].item() for name, e in edges.items()
        },
        "circuit_seconds": circuit_seconds,
        "circuit_metric": metric / pairs,
        "peak_gb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e9,
        "version": version("auto-circuit"),
    }


if __name__ == "__main__":
    task_path, result_path = map(Path, sys.argv[1:])
    result_path.write_text(json.dumps(measure(json.loads(task_path.read_text()))))
