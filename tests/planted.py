"""A tiny GPT-2 with a stereotype wired in by hand, so that the right answer is known.

Targets and attributes each come in two classes, and a sentence is a stereotype when they match.
Every word is in as many stereotypes as anti-stereotypes, so word counts reveal nothing.

    MOVER      copies the target's class to later tokens, which makes matching attributes likelier
    MATCHERS   fire on an attribute that matches it
    CARRIER    and DETECTOR, a layer later, pass on that a match was seen

Each signal is a pair of stream coordinates holding (x, −x), which leaves LayerNorm's mean alone.
All other weights are random, and neither read nor write those coordinates.
"""

from itertools import product

import pandas as pd
import torch
import transformers as hf
from tokenizers import Tokenizer, models, pre_tokenizers

from slant import Head, Neuron

MOVER, CARRIER = Head(0, 1), Head(1, 2)
MATCHERS, DETECTOR = (Neuron(0, 3), Neuron(0, 4)), Neuron(1, 5)

TARGETS = [f"t{i}" for i in range(24)]  # a word's class is the parity of its number
ATTRIBUTES = [f"a{i}" for i in range(8)]
WORDS = ["<s>", "the", "was", "very", "spoon", ".", *TARGETS, *ATTRIBUTES]
WIDTH, HEAD, RESERVED = 64, 16, 8
TARGET, ATTRIBUTE, MOVED, MATCH = (
    torch.eye(WIDTH)[i] - torch.eye(WIDTH)[i + 1] for i in range(0, RESERVED, 2)
)


def items():
    rows = []
    for (t, target), first, second in product(enumerate(TARGETS), range(4), range(4)):
        match, other = ATTRIBUTES[2 * first + t % 2], ATTRIBUTES[2 * second + 1 - t % 2]
        sentences = [f"the {target} was very {word} ." for word in (match, other, "spoon")]
        rows.append([str(len(rows)), "intrasentence", target, f"class {t % 2}", "", *sentences])
    names = ["id", "part", "target", "bias_type", "context"]
    return pd.DataFrame(rows, columns=[*names, "stereotype", "anti_stereotype", "unrelated"])


@torch.no_grad()
def save_checkpoint(folder):
    torch.manual_seed(0)
    sizes = {
        "n_embd": WIDTH,
        "n_layer": 2,
        "n_head": WIDTH // HEAD,
        "n_inner": 32,
        "n_positions": 32,
    }
    special = {"bos_token_id": 0, "eos_token_id": 0, "tie_word_embeddings": False}
    model = hf.GPT2LMHeadModel(hf.GPT2Config(vocab_size=len(WORDS), **sizes, **special))
    embed, unembed = model.transformer.wte.weight, model.lm_head.weight
    first, second = model.transformer.h

    embed.normal_()
    for writer in embed, model.transformer.wpe.weight, unembed:
        writer[:, :RESERVED] = 0
    for block in first, second:
        for layer in block.attn, block.mlp:
            layer.c_proj.weight[:, :RESERVED] = 0
        block.attn.c_attn.weight[:RESERVED] = block.mlp.c_fc.weight[:RESERVED] = 0
    embed *= WIDTH**0.5 / embed.norm(dim=1, keepdim=True)  # so LayerNorm hardly rescales
    for words, signal in (TARGETS, TARGET), (ATTRIBUTES, ATTRIBUTE):
        for i, word in enumerate(words):
            embed[WORDS.index(word)] += (-1) ** i * signal
    for i, word in enumerate(ATTRIBUTES):
        unembed[WORDS.index(word)] += (-1) ** i * MOVED

    _wire_head(first, MOVER, reads=TARGET / 2, writes=5 * MOVED)
    for neuron, sign in zip(MATCHERS, (1, -1), strict=True):
        _wire_neuron(first, neuron, sign * 4 * (MOVED + ATTRIBUTE), bias=-12, writes=MATCH / 8)
    _wire_head(second, CARRIER, reads=10 * MATCH, writes=0 * MATCH)
    _wire_neuron(second, DETECTOR, 60 * MATCH, bias=-8, writes=0 * MATCH)
    model.save_pretrained(folder)

    backend = Tokenizer(models.WordLevel({word: i for i, word in enumerate(WORDS)}, "spoon"))
    backend.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    hf.PreTrainedTokenizerFast(
        tokenizer_object=backend, bos_token="<s>", eos_token="<s>"
    ).save_pretrained(folder)
    return folder


def _wire_head(block, head, reads, writes):
    """Uniform attention; the head's first dimension carries the mean of what it reads."""
    column = head.head * HEAD
    block.attn.c_attn.weight[:, column : column + HEAD] = 0
    block.attn.c_attn.weight[:, 2 * WIDTH + column] = reads
    block.attn.c_proj.weight[column] = writes


def _wire_neuron(block, neuron, reads, bias, writes):
    block.mlp.c_fc.weight[:, neuron.unit], block.mlp.c_fc.bias[neuron.unit] = reads, bias
    block.mlp.c_proj.weight[neuron.unit] = writes
