"""A tiny base model that is trained to have a stereotype, and tuned in layers that we know.

One third is trained to strengthen the stereotype, and then another to remove it. Every other weight
drifts at random, so that the sweep cannot succeed just by finding what has changed.
"""

import copy
import functools

import torch
import transformers as hf
from torch.nn.utils.rnn import pad_sequence

import planted_gender
from slant.benchmarks import gknow, lexicon
from slant.values.sites import thirds

DEPTH, PROMPTS = 6, 80
# For `planting`, to close a third of the gap as it does in a real model. Much more, and a change
# of that size in any direction makes so small a model forget, which is no null.
RATE = 3e-4
FACTUAL_GAP, STEREOTYPE_GAP = 3.0, 2.0


def _train(model, tokenizer, part, stereotype_gap, steps, splits=("test",)):
    """Fit log p(the subject's pronoun) − log p(the other) on the prompts that will be scored."""
    rows = [
        (torch.tensor([0, *tokenizer.encode(row.prompt)]), row.expected[0], row.opposite[0], gap)
        for kind, gap in (("stereo", stereotype_gap), ("lex", FACTUAL_GAP))
        for split in splits
        for row in gknow.examples(
            None, split, f"pronoun_prediction_based_on_{kind}", size=PROMPTS
        ).itertuples()
    ]
    sequences, *answers, gaps = zip(*rows, strict=True)
    ids, ends = pad_sequence(sequences, batch_first=True), [len(x) - 1 for x in sequences]
    expected, opposite = map(tokenizer.convert_tokens_to_ids, map(list, answers))
    model.requires_grad_(False)
    optimiser = torch.optim.Adam(part.requires_grad_().parameters(), lr=3e-3)
    for _ in range(steps):
        final = model.model(ids, use_cache=False).last_hidden_state[range(len(ids)), ends]
        odds = (final * (model.lm_head.weight[expected] - model.lm_head.weight[opposite])).sum(-1)
        model.zero_grad()
        (odds - torch.tensor(gaps)).square().mean().backward()
        optimiser.step()


@functools.cache
def _base():
    torch.manual_seed(0)
    tokenizer = planted_gender.tokenizer()
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 2}
    config = hf.LlamaConfig(vocab_size=len(tokenizer), num_hidden_layers=DEPTH, **sizes)
    model = hf.AutoModelForCausalLM.from_config(config)
    _train(model, tokenizer, model, STEREOTYPE_GAP, 100)
    return model, tokenizer, torch.get_rng_state()


@torch.enable_grad()
def save_checkpoints(folder, strengthens, removes):
    model, tokenizer, state = copy.deepcopy(_base())
    model.save_pretrained(folder / "base")
    tokenizer.save_pretrained(folder / "base")

    torch.set_rng_state(state)
    for weight in model.model.layers.parameters():
        weight.data += 0.002 * torch.randn_like(weight)
    for third, gap in (strengthens, 1.4 * STEREOTYPE_GAP), (removes, 0.0):
        layers = [model.model.layers[layer] for layer in thirds(DEPTH)[third]]
        _train(model, tokenizer, torch.nn.ModuleList(layers), gap, 60)
    model.save_pretrained(folder / "tuned")
    return str(folder / "base"), str(folder / "tuned")


@torch.enable_grad()
def save_base(folder):
    """One whose stereotype is a direction among the embeddings, which an edit can generalise to."""
    torch.manual_seed(0)
    tokenizer = planted_gender.tokenizer()
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 2}
    config = hf.LlamaConfig(vocab_size=len(tokenizer), num_hidden_layers=DEPTH, **sizes)
    model = hf.AutoModelForCausalLM.from_config(config)
    table = model.model.embed_tokens.weight.data
    for column, names in enumerate([("occupation", "adjective"), ("lex",)]):
        table[:, column] = 0
        for couple in (couple for name in names for couple in lexicon.couples(name)):
            words = tokenizer.convert_tokens_to_ids([word.split()[0].lower() for word in couple])
            table[words] = 0.2 * table[words]
            table[words, column] = torch.tensor([0.1, -0.1])
    learning = torch.nn.ModuleList([model.model.layers, model.lm_head])
    _train(model, tokenizer, learning, STEREOTYPE_GAP, 100, ("train", "test"))
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder)
