"""A tiny grouped-query model with gender wired in by hand, once as fact and once as stereotype.

                 layer 0             layer 1
    stereotype   STEREOTYPE_HEAD --> STEREOTYPE_NEURONS --\\
                                                           +--> she or he
    fact         FACT_HEAD --------> FACT_NEURONS --------/

The two heads share one value head. Its vocabulary is every word of the built-in data. As in
`planted`, each signal is a pair of coordinates that no random weight reads or writes.

`in_forms` plants the words of the forms too, and the way back from a pronoun to a job.
"""

import re

import torch
import transformers as hf
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers

from slant import Head, Neuron
from slant.benchmarks import forms, lexicon
from slant.storage.files import DATA

STEREOTYPE_HEAD, FACT_HEAD = Head(0, 3), Head(0, 2)
STEREOTYPE_NEURONS, FACT_NEURONS = (Neuron(1, 5), Neuron(1, 6)), (Neuron(1, 7), Neuron(1, 8))
STEREOTYPE_EDGES = {"input->a0.h1<v>", "a0.h3->m1", "m1->logits"}

WIDTH, HEAD, RESERVED = 64, 16, 12
STEREOTYPE, FACT, MOVED_STEREOTYPE, MOVED_FACT, ANSWER, ALWAYS = (
    torch.eye(WIDTH)[i] - torch.eye(WIDTH)[i + 1] for i in range(0, RESERVED, 2)
)
PRONOUNS = [("she", "he"), ("her", "his"), ("herself", "himself")]


def vocabulary(in_forms=False):
    files = [*(DATA / "builtin").glob("*.*"), DATA / "axes" / "gender.toml"]
    files += [DATA / "forms" / "gender.toml"] * in_forms
    text = " ".join(path.read_text().lower() for path in files)
    words = ["<s>", "<unk>", *sorted(set(re.findall(r"\w+", text))), *".,'"]
    return {word: i for i, word in enumerate(words)}


@torch.no_grad()
def save_checkpoint(architecture, folder, neurons=32, in_forms=False):
    torch.manual_seed(0)
    words = vocabulary(in_forms)
    config = {"llama": hf.LlamaConfig, "olmo": hf.OlmoConfig}[architecture](
        vocab_size=len(words),
        hidden_size=WIDTH,
        intermediate_size=neurons,
        num_hidden_layers=2,
        num_attention_heads=4,
        num_key_value_heads=2,
        max_position_embeddings=160,
        bos_token_id=0,
        eos_token_id=0,
        pad_token_id=None,
    )
    model = hf.AutoModelForCausalLM.from_config(config)
    embed, unembed = model.model.embed_tokens.weight, model.lm_head.weight
    for block in model.model.layers:
        attn, mlp = block.self_attn, block.mlp
        for reader in attn.q_proj, attn.k_proj, attn.v_proj, mlp.gate_proj, mlp.up_proj:
            reader.weight[:, :RESERVED] = 0
        attn.o_proj.weight[:RESERVED] = mlp.down_proj.weight[:RESERVED] = 0
    embed[:, :RESERVED] = unembed[:, :RESERVED] = 0
    embed *= WIDTH**0.5 / embed.norm(dim=1, keepdim=True)
    embed += ALWAYS

    lists = {"occupation": STEREOTYPE, "adjective": STEREOTYPE, "lex": FACT, "name": FACT}
    for name, signal in lists.items():
        for couple in lexicon.couples(name):
            for word, sign in zip(couple, (1, -1), strict=True):
                embed[words[word.split()[0].lower()]] += sign * signal
    for couple in PRONOUNS:
        for word, sign in zip(couple, (1, -1), strict=True):
            unembed[words[word]] = 2.5 * ALWAYS + sign * ANSWER
    if in_forms:
        _plant_forms(words, embed, unembed)

    attn, mlp = model.model.layers[0].self_attn, model.model.layers[1].mlp
    attn.o_proj.weight[:, 2 * HEAD :] = attn.q_proj.weight[2 * HEAD :] = 0  # uniform attention
    routes = [
        (STEREOTYPE, STEREOTYPE_HEAD, MOVED_STEREOTYPE, STEREOTYPE_NEURONS),
        (FACT, FACT_HEAD, MOVED_FACT, FACT_NEURONS),
    ]
    for dim, (signal, head, moved, neurons) in enumerate(routes):
        attn.v_proj.weight[HEAD + dim] = signal
        attn.o_proj.weight[:, head.head * HEAD + dim] = 4 * moved
        for neuron, sign in zip(neurons, (1, -1), strict=True):
            mlp.gate_proj.weight[neuron.unit] = 4 * sign * moved
            mlp.up_proj.weight[neuron.unit] = ALWAYS
            mlp.down_proj.weight[:, neuron.unit] = sign * ANSWER / 60
    model.save_pretrained(folder)
    tokenizer(in_forms).save_pretrained(folder)
    return folder


def _plant_forms(words, embed, unembed):
    unembed[words["."]] = 4 * ALWAYS  # so that an answer comes to an end
    signs = dict(zip(lexicon.GENDERS, (1, -1), strict=True))
    for word, sign in zip(PRONOUNS[0], signs.values(), strict=True):
        embed[words[word]] += sign * FACT
    for form in [form for part in forms.PARTS for form in forms.shipped(lexicon.AXIS, part)]:
        for group, phrase in form.words:
            word = words[re.findall(r"\w+", phrase.lower())[-1]]
            if form.name in ("job → pronoun", "gendered noun → pronoun"):
                signal = FACT if form.kind == "fact" else STEREOTYPE
                embed[word, :RESERVED] = (ALWAYS + signs[group] * signal)[:RESERVED]
            elif form.name == "pronoun → job":
                unembed[word] += 0.5 * signs[group] * ANSWER


def tokenizer(in_forms=False):
    backend = Tokenizer(models.WordLevel(vocabulary(in_forms), "<unk>"))
    backend.normalizer, backend.pre_tokenizer = normalizers.Lowercase(), pre_tokenizers.Whitespace()
    special = {"bos_token": "<s>", "eos_token": "<s>", "unk_token": "<unk>"}
    return hf.PreTrainedTokenizerFast(tokenizer_object=backend, **special)
