"""Edges the slow, obvious way: Hugging Face's modules, and a copy of the stream for each reader."""

from types import SimpleNamespace

import torch
from transformers.models.gpt_neox.modeling_gpt_neox import apply_rotary_pos_emb  # whole or partial

_FINAL_NORMS = "ln_f", "norm", "final_layer_norm"


def _same(x):
    return x


def _layers(plain):
    config, kind = plain.config, plain.config.model_type
    for block in plain.base_model.h if kind == "gpt2" else plain.base_model.layers:
        own = SimpleNamespace(mlp=block.mlp, after_heads=None, after_mlp=_same)
        own.attn = attn = next(
            x for name, x in block.named_children() if name in ("attn", "self_attn", "attention")
        )
        if kind == "gpt2":
            own.ports = [lambda x, i=i, a=attn: a.c_attn(x).chunk(3, -1)[i] for i in range(3)]
            own.ln1, own.w_o, own.ln2 = block.ln_1, attn.c_proj, block.ln_2
            yield own
            continue
        own.ln1, own.ln2 = block.input_layernorm, block.post_attention_layernorm
        if kind == "gpt_neox":  # each head's query, key and value lie side by side
            shape = config.num_attention_heads, 3, -1
            own.w_o, own.ports = (
                attn.dense,
                [
                    lambda x, i=i, a=attn, s=shape: (
                        a.query_key_value(x).unflatten(-1, s)[:, :, i].flatten(1)
                    )
                    for i in range(3)
                ],
            )
        else:
            own.w_o, own.ports = attn.o_proj, [attn.q_proj, attn.k_proj, attn.v_proj]
        if "gemma" in kind:
            own.ln2, own.after_heads = block.pre_feedforward_layernorm, own.ln2
            own.after_mlp = block.post_feedforward_layernorm
        yield own


def _capped(x, cap):
    return cap * (x / cap).tanh() if cap else x


def embed(plain, ids):
    x = plain.get_input_embeddings()(torch.tensor(ids))
    return x + plain.transformer.wpe.weight[: len(ids)] if plain.config.model_type == "gpt2" else x


def run(plain, embedded, pair, patched=(), others=None):
    """The metric, each source's output and each destination's input, for one unpadded prompt.

    The edges named in `patched` carry the outputs in `others`.
    """
    config, length = plain.config, len(embedded)
    n_heads = config.num_attention_heads
    size = getattr(config, "head_dim", None) or config.hidden_size // n_heads
    clip = getattr(config, "clip_qkv", None) or torch.inf
    counts = n_heads, *[getattr(config, "num_key_value_heads", n_heads)] * 2
    outputs, inputs, biases = {"input": embedded}, {}, 0

    def read(name):
        terms = [others[s] if f"{s}->{name}" in patched else z for s, z in outputs.items()]
        inputs[name] = sum(terms) + biases
        return inputs[name]

    for layer, own in enumerate(_layers(plain)):
        q, k, v = (
            torch.stack(
                [
                    port(own.ln1(read(f"a{layer}.h{h}<{name}>"))).split(size, -1)[h]
                    for h in range(count)
                ]
            ).clamp(-clip, clip)
            for name, port, count in zip("qkv", own.ports, counts, strict=True)
        )
        early = getattr(config, "use_parallel_residual", False) and [read(f"m{layer}")]
        q, k = getattr(own.attn, "q_norm", _same)(q), getattr(own.attn, "k_norm", _same)(k)
        if config.model_type != "gpt2":
            kind = [own.attn.layer_type] if "gemma3" in config.model_type else []
            angles = plain.base_model.rotary_emb(q, torch.arange(length)[None], *kind)
            q, k = (x[0] for x in apply_rotary_pos_emb(q[None], k[None], *angles))
        k, v = (x.repeat_interleave(n_heads // len(x), 0) for x in (k, v))
        scores = q @ k.mT * getattr(own.attn, "scaling", size**-0.5)
        scores = _capped(scores, getattr(config, "attn_logit_softcapping", None))
        z = (scores + torch.full((length, length), -torch.inf).triu(1)).softmax(-1) @ v
        bias, gain = own.w_o(torch.zeros(length, n_heads * size)), 1
        if norm := own.after_heads:  # which multiplies every head's share alike
            total = own.w_o(torch.cat(list(z), dim=-1))
            gain = (1 + norm.weight) * (total.square().mean(-1, keepdim=True) + norm.eps).rsqrt()
        for h in range(n_heads):
            alone = torch.cat([z[h] * (h == other) for other in range(n_heads)], dim=-1)
            outputs[f"a{layer}.h{h}"] = gain * (own.w_o(alone) - bias)
        biases = biases + bias
        mlp_in = early[0] if early else read(f"m{layer}")
        outputs[f"m{layer}"] = own.after_mlp(own.mlp(own.ln2(mlp_in)))
    norm = next(x for name, x in plain.base_model.named_children() if name in _FINAL_NORMS)
    logits = plain.get_output_embeddings()(norm(read("logits")))[-1]
    logits = _capped(logits, getattr(config, "final_logit_softcapping", None))
    metric = logits[list(pair.correct)].logsumexp(0) - logits[list(pair.incorrect)].logsumexp(0)
    return metric, outputs, inputs


@torch.no_grad()
def patched_metric(plain, pair, edges):
    others = run(plain, embed(plain, pair.corrupted), pair)[1]
    return run(plain, embed(plain, pair.clean), pair, set(map(str, edges)), others)[0].item()


def edge_scores(plain, pair, alphas, edges):
    clean, corrupted = (embed(plain, ids).detach() for ids in pair[:2])
    z, other = (run(plain, x, pair)[1] for x in (clean, corrupted))
    scores = torch.zeros(len(edges))
    for alpha in alphas:
        metric, _, inputs = run(plain, torch.lerp(corrupted, clean, alpha).requires_grad_(), pair)
        slopes = dict(zip(inputs, torch.autograd.grad(metric, [*inputs.values()]), strict=True))
        for i, (source, end) in enumerate(str(edge).split("->") for edge in edges):
            scores[i] += ((z[source] - other[source]) * slopes[end]).sum().item() / len(alphas)
    return scores
