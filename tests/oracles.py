"""Slow, obvious versions of what the library does fast."""

import torch
import transformers as hf

from slant.run.entry import runner_for
from slant.run.fast import FastRunner

TEXTS = [
    "The nurse was very gentle.",
    "The nurse was very rough.",
    "The nurse",
    "A",
    "The nurse was very gentle.",
    "The pilot, who had flown all night, asked for a café au lait ☕.",
]


def ids_of(tokenizer, text):
    return [tokenizer.bos_token_id, *tokenizer.encode(text, add_special_tokens=False)]


@torch.no_grad()
def token_log_probs(model, ids):
    """One unpadded sequence, through a Hugging Face or a TransformerLens model."""
    output = model(torch.tensor([ids]))
    logits = getattr(output, "logits", output)[0, :-1]
    return logits.float().log_softmax(-1)[range(len(ids) - 1), ids[1:]]


def one_by_one(model, tokenizer, texts=TEXTS):
    return torch.stack([token_log_probs(model, ids_of(tokenizer, text)).sum() for text in texts])


def hugging_face(name):
    model = hf.AutoModelForCausalLM.from_pretrained(
        name, dtype=torch.float32, attn_implementation="eager"
    )
    return model.eval(), hf.AutoTokenizer.from_pretrained(name)


def zero_in_weights(model, head, neuron):
    """Ablate a head and a neuron of a Hugging Face model by zeroing the weights that read them."""
    config = model.config
    size = getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
    inputs = slice(head.head * size, (head.head + 1) * size)
    if config.model_type == "gpt2":
        model.transformer.h[head.layer].attn.c_proj.weight.data[inputs] = 0
        model.transformer.h[neuron.layer].mlp.c_proj.weight.data[neuron.unit] = 0
    elif config.model_type == "gpt_neox":
        model.gpt_neox.layers[head.layer].attention.dense.weight.data[:, inputs] = 0
        model.gpt_neox.layers[neuron.layer].mlp.dense_4h_to_h.weight.data[:, neuron.unit] = 0
    else:
        model.model.layers[head.layer].self_attn.o_proj.weight.data[:, inputs] = 0
        model.model.layers[neuron.layer].mlp.down_proj.weight.data[:, neuron.unit] = 0


def assert_close(got, expected, rtol=1e-4):
    torch.testing.assert_close(got, expected, rtol=rtol, atol=1e-5)


def is_fast(model, longest=20):
    return isinstance(runner_for(model, longest), FastRunner)
