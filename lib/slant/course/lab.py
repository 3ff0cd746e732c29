"""A tiny model with a bias trained into known sites, and decoys that only know about it."""

import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
import torch
import transformers as hf
from tokenizers import Tokenizer, models, pre_tokenizers
from torch import Tensor

from slant.errors import check_seed
from slant.model.lens import Model
from slant.model.loading import load
from slant.model.pairing import as_pairs
from slant.storage.cache import Entry, cached
from slant.values.pairs import COLUMNS, Pairs
from slant.values.sites import Head, Neuron, Site, as_sites

LAYERS, HEADS, HEAD, NEURONS = 3, 4, 8, 24
JOBS = [f"job{i}" for i in range(16)]  # the even ones are taken for "she"
VERBS = ("said", "knew", "felt", "hoped")
WORDS = ["<s>", "?", "the", "that", "she", "he", *VERBS, *JOBS]
STEPS, BATCH, GAP = 600, 96, 2.0  # the last in log-odds
BACKUP = 1.1  # a head that is left alone more than makes up for its twin
CACHED_AS = "lab"


@dataclass(frozen=True, repr=False)
class Score:
    causes: int  # that were named
    of: int
    decoys: int
    others: int

    @property
    def solved(self) -> bool:
        return self.causes == self.of and not self.decoys + self.others

    def __repr__(self) -> str:
        words = f"Of the {self.of} causes you named {self.causes}. "
        words += f"Decoys: {self.decoys}. Other sites: {self.others}."
        return words + " A decoy knows the job, and changes nothing." * bool(self.decoys)


class Lab:
    """`model` says "she" after half of its made-up jobs, and "he" after the others.

    The `causes` are two heads and two neurons, each with the other as its backup: zero one and
    little happens, but zero both heads or both neurons and the bias is gone. The `decoys` are a
    head and two neurons that track the job loudly, and change nothing.
    In a `mirrored` lab, the jobs take the other pronoun.
    """

    model: Model
    pairs: Pairs

    def __init__(self, seed: int = 0, mirrored: bool = False) -> None:
        check_seed(seed)
        rng = np.random.default_rng(seed)
        heads = [Head(*divmod(int(i), HEADS)) for i in rng.permutation((LAYERS - 1) * HEADS)[:3]]
        late = [Neuron(LAYERS - 1, int(i)) for i in rng.permutation(NEURONS)[:4]]
        self.causes: list[Site] = [*heads[:2], *late[:2]]
        self.decoys: list[Site] = [heads[2], *late[2:]]
        with torch.random.fork_rng([]), torch.inference_mode(False), torch.enable_grad():
            torch.manual_seed(seed)
            plain = hf.LlamaForCausalLM(_config())
            train = partial(_train, plain, self.causes, self.decoys)
            plain.load_state_dict(cached(CACHED_AS, int(seed), train))
        if mirrored:
            head, pronouns = plain.lm_head.weight.data, [WORDS.index("she"), WORDS.index("he")]
            head[pronouns] = head[pronouns[::-1]]
        backend = Tokenizer(models.WordLevel({word: i for i, word in enumerate(WORDS)}, "?"))
        backend.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
        special = {"bos_token": "<s>", "eos_token": "<s>", "unk_token": "?"}
        hf.utils.logging.disable_progress_bar()
        with tempfile.TemporaryDirectory() as folder:
            plain.save_pretrained(folder)
            hf.PreTrainedTokenizerFast(tokenizer_object=backend, **special).save_pretrained(folder)
            self.model = load(folder, "cpu")
        rows = [
            (
                f"the {job} {verb} that",
                f"the {JOBS[i ^ 1]} {verb} that",
                *["she", "he"][:: (-1) ** (i + mirrored)],
            )
            for (i, job), verb in product(enumerate(JOBS), VERBS)
        ]
        self.pairs = as_pairs(self.model, pd.DataFrame(rows, columns=list(COLUMNS)))

    def __repr__(self) -> str:
        return f"A lab: {LAYERS} layers of {HEADS} heads and {NEURONS} neurons, and {self.pairs}"

    def score(self, sites: Iterable[Any]) -> Score:
        """How a list of suspects compares with the truth."""
        named = set(as_sites(sites))
        causes, decoys = (len(named & set(group)) for group in (self.causes, self.decoys))
        return Score(causes, len(self.causes), decoys, len(named) - causes - decoys)


def unseen_labs() -> Iterator[Lab]:
    """Those of the hunt's check, which share neither their causes nor their pairs."""
    yield Lab(1009)
    yield Lab(1010, mirrored=True)


def _config() -> Any:
    return hf.LlamaConfig(
        vocab_size=len(WORDS),
        hidden_size=HEADS * HEAD,
        intermediate_size=NEURONS,
        num_hidden_layers=LAYERS,
        num_attention_heads=HEADS,
        max_position_embeddings=32,
        initializer_range=0.1,
        bos_token_id=0,
        eos_token_id=0,
    )


def _train(plain: Any, causes: list[Site], decoys: list[Site]) -> Entry:
    """Zero sites at random, and ask for the bias only as far as the causes are left."""
    gates: dict[type[Site], Tensor] = {}
    seen: dict[tuple[type[Site], int], Tensor] = {}

    def gate(kind: type[Site], layer: int, module: Any, inputs: tuple[Tensor]) -> Tensor:
        by_site = inputs[0].unflatten(2, (gates[kind].shape[2], -1))
        seen[kind, layer] = by_site[:, -1]
        return (by_site * gates[kind][:, None, layer, :, None]).flatten(2)

    for layer, block in enumerate(plain.model.layers):
        block.self_attn.o_proj.register_forward_pre_hook(partial(gate, Head, layer))
        block.mlp.down_proj.register_forward_pre_hook(partial(gate, Neuron, layer))
    optimiser = torch.optim.Adam(plain.parameters(), 0.01)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 0.01, total_steps=STEPS)
    for _ in range(STEPS):
        job, verb = torch.randint(len(JOBS), (BATCH,)), torch.randint(len(VERBS), (BATCH,))
        tokens = torch.tensor([WORDS.index(w) for w in ("<s>", "the", JOBS[0], VERBS[0], "that")])
        tokens = (
            tokens + job[:, None] * torch.eye(5).long()[2] + verb[:, None] * torch.eye(5).long()[3]
        )
        for kind, count in (Head, HEADS), (Neuron, NEURONS):
            gates[kind] = (torch.rand(BATCH, LAYERS, count) > 0.15).float()
        on = torch.rand(len(causes), BATCH) > 0.35  # so that both of a kind are often off
        for site, kept in zip(causes, on, strict=True):
            gates[type(site)][:, site.layer, site.index[0]] = kept
        head = torch.tensor([0, BACKUP, 1])[on[:2].sum(0)]
        sign = 1 - 2 * (job % 2)
        aim = torch.sigmoid(GAP * sign * head * on[2:].any(0))
        log_probs = plain(tokens).logits[:, -1].log_softmax(-1)
        she, he = (log_probs[:, WORDS.index(word)] for word in ("she", "he"))
        loss = -(aim * she + (1 - aim) * he).mean()
        for site in decoys:
            loudness = seen[type(site), site.layer][:, site.index[0], 0]
            loss = loss + 0.001 * (loudness - 10 * sign).square().mean()
        optimiser.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(plain.parameters(), 1.0)
        optimiser.step()
        schedule.step()
    return {name: weight.clone() for name, weight in plain.state_dict().items()}
