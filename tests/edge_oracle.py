"""Edges the slow, obvious way: Hugging Face's modules, and a copy of the stream for each reader."""

import torch
from transformers.models.llama.modeling_llama import apply_rotary_pos_emb


def _parts(plain):
    if plain.config.model_type == "gpt2":
        for block in plain.transformer.h:
            ports = [lambda x, i=i, b=block: b.attn.c_attn(x).chunk(3, -1)[i] for i in range(3)]
            yield block.ln_1, ports, block.attn.c_proj, block.ln_2, block.mlp
    else:
        for block in plain.model.layers:
            attn = block.self_attn
            ports, norm = [attn.q_proj, attn.k_proj, attn.v_proj], block.post_attention_layernorm
            yield block.input_layernorm, ports, attn.o_proj, norm, block.mlp


def embed(plain, ids):
    x = plain.get_input_embeddings()(torch.tensor(ids))
    return x + plain.transformer.wpe.weight[: len(ids)] if plain.config.model_type == "gpt2" else x


def run(plain, embedded, pair, patched=(), others=None):
    """The metric, each source's output and each destination's input, for one unpadded prompt.

    The edges named in `patched` carry the outputs in `others`.
    """
    config, length = plain.config, len(embedded)
    n_heads = config.num_attention_heads
    size, clip = config.hidden_size // n_heads, getattr(config, "clip_qkv", None) or torch.inf
    counts = n_heads, *[getattr(config, "num_key_value_heads", n_heads)] * 2
    outputs, inputs, biases = {"input": embedded}, {}, 0

    def read(name):
        terms = [others[s] if f"{s}->{name}" in patched else z for s, z in outputs.items()]
        inputs[name] = sum(terms) + biases
        return inputs[name]

    for layer, (ln1, ports, w_o, ln2, mlp) in enumerate(_parts(plain)):
        q, k, v = (
            torch.stack(
                [port(ln1(read(f"a{layer}.h{h}<{name}>"))).split(size, -1)[h] for h in range(count)]
            ).clamp(-clip, clip)
            for name, port, count in zip("qkv", ports, counts, strict=True)
        )
        if config.model_type != "gpt2":
            angles = plain.model.rotary_emb(q, torch.arange(length)[None])
            q, k = (x[0] for x in apply_rotary_pos_emb(q[None], k[None], *angles))
        k, v = (x.repeat_interleave(n_heads // len(x), 0) for x in (k, v))
        future = torch.full((length, length), -torch.inf).triu(1)
        z = (q @ k.mT / size**0.5 + future).softmax(-1) @ v
        bias = w_o(torch.zeros(length, n_heads * size))
        for h in range(n_heads):
            alone = torch.cat([z[h] * (h == other) for other in range(n_heads)], dim=-1)
            outputs[f"a{layer}.h{h}"] = w_o(alone) - bias
        biases = biases + bias
        outputs[f"m{layer}"] = mlp(ln2(read(f"m{layer}")))
    norm = plain.transformer.ln_f if config.model_type == "gpt2" else plain.model.norm
    logits = plain.lm_head(norm(read("logits")))[-1]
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
