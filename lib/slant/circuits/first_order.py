"""Every edge's first-order effect, from a few backward passes.

An edge's score is (z_u − z'_u) · ∂L/∂(input of v). Giving each head a copy of the stream, to
take that gradient, would multiply the memory and the work. So gradients are taken at q, k and v,
summed over the steps while they are still small, and carried back to the stream once, by hand.
"""

from collections.abc import Sequence

import torch
from jaxtyping import Float
from torch import Tensor

from slant.circuits.paired import Run, Runs
from slant.run.blocks import Layer, Ports, Stream, Trace

ROWS = 512  # tokens times steps in one backward pass, which sets the peak memory


def first_order(runs: Runs, alphas: Sequence[float]) -> Float[Tensor, "pair edge"]:
    """With the gradient averaged over inputs that are `alphas` of the way to the clean one."""
    at_once = max(1, ROWS // runs.clean_input.shape[1])
    groups = torch.tensor(alphas).to(runs.clean_input).split(at_once)
    return torch.stack([_summed(runs, group) for group in groups]).sum(0) / len(alphas)


def _summed(runs: Runs, alphas: Float[Tensor, " run"]) -> Float[Tensor, "pair edge"]:
    start = torch.lerp(runs.corrupted_input, runs.clean_input, alphas[:, None, None])
    final, traces = runs.runner.traced(start.requires_grad_(), runs.frame)
    inputs = [x for trace in traces for x in (trace.ports, trace.mlp_in)]
    *gradients, at_logits = torch.autograd.grad(runs.metric(final).sum(), [*inputs, final])
    if alphas[0] == 0:  # that was the corrupted run, which need not be made again
        runs.corrupted = Run(
            [Trace(*(x.detach()[:1] for x in t)) for t in traces], final.detach()[:1]
        )

    by_position = runs.differences.transpose(0, 1)

    def scores(gradient: Float[Tensor, "pos reader d_model"], sources: int) -> Tensor:
        return runs.asked.owners @ (gradient @ by_position[:, :sources].mT).flatten(1)

    found, sources = [], 1
    for layer, trace in zip(runs.runner.layers, traces, strict=True):
        at_ports, at_mlp = gradients[2 * layer.number : 2 * layer.number + 2]
        carried = _to_stream(layer, trace.stream.detach(), trace.ports.detach(), at_ports)
        found.append(scores(carried, sources))
        seen = sources if layer.parallel else sources + layer.counts[0]
        found.append(scores(at_mlp.float().sum(0)[:, None], seen))
        sources += layer.counts[0] + 1
    return torch.cat([*found, scores(at_logits.float().sum(0)[:, None], sources)], dim=1)


def _to_stream(
    layer: Layer, stream: Stream, ports: Ports, gradient: Ports
) -> Float[Tensor, "pos port d_model"]:
    """The gradient at each port's own copy of the stream, summed over the runs.

    A port is p = W x̂ + c, where x̂ is the (centred) stream over its size s, and W takes in the
    norm's gain. With g the gradient at p, the stream's is (Wᵀg − x̂ (g · (p − c)) / d_model) / s.
    LayerNorm would centre that too, but the differences that it multiplies are centred already.
    """
    norm, x, g = layer.attn_norm, stream.float(), gradient.float()
    x = x - x.mean(-1, keepdim=True) if norm.centred else x
    inverse = (x.square().mean(-1, keepdim=True) + norm.eps).rsqrt()
    g = g * inverse[..., None]

    shift = torch.zeros_like(norm.weight) if norm.bias is None else norm.bias
    constant = torch.cat([linear(shift) for linear in layer.qkv]).view(-1, layer.d_head)
    radial = (g * (ports - constant)).sum(-1) / x.shape[-1]

    carried = x.new_empty(ports.shape[2], *x.shape[1:])
    summed = g.sum(0).transpose(0, 1).split(layer.counts)
    for linear, part, out in zip(layer.qkv, summed, carried.split(layer.counts), strict=True):
        weight = linear.weight.float() * norm.weight
        torch.bmm(part, weight.unflatten(0, (-1, layer.d_head)), out=out)
    by_position = carried.transpose(0, 1)
    return torch.baddbmm(
        by_position, radial.permute(1, 2, 0), (x * inverse).transpose(0, 1), alpha=-1
    )
