"""Edges on the plain runner: hooks shift what each reader sees."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any, NamedTuple

import torch
from jaxtyping import Float
from torch import Tensor

from slant.circuits.graph import Graph, Mask
from slant.model.registry import Change
from slant.progress import progress
from slant.run.answers import Asked
from slant.run.packing import Batch
from slant.run.parts import Linear, Norm, shares
from slant.values.edges import Edge, Node

# From some destinations, and what the sources before them wrote, to what is added to their input.
Shift = Callable[[slice, Tensor], Tensor]


class Pass(NamedTuple):
    metric: Tensor
    written: Tensor  # by each source, as (source, row, pos, d_model)
    read: list[tuple[int, Tensor]]  # each norm's input, after how many sources it should hold


class Rewired:
    def __init__(self, asked: Asked, graph: Graph) -> None:
        self.asked, self.graph = asked, graph

    @cached_property
    def clean(self) -> Pass:
        return self._run(self.asked.clean)

    @cached_property
    def corrupted(self) -> Pass:
        return self._run(self.asked.corrupted)

    def metrics(self) -> Float[Tensor, "2 pair"]:
        return torch.stack([self.clean.metric, self.corrupted.metric])

    def with_only(self, mask: Mask) -> Float[Tensor, " pair"]:
        return self._patched(mask).metric

    def each_alone(self, edges: Sequence[Edge]) -> Float[Tensor, "pair edge"]:
        masks = (~self.graph.mask([edge]) for edge in progress(edges, "Patching edges"))
        return torch.stack([self.clean.metric - self.with_only(mask) for mask in masks], dim=1)

    def first_order(self, alphas: Sequence[float]) -> Float[Tensor, "pair edge"]:
        moved = (self.clean.written - self.corrupted.written).flatten(1, 2).float()
        slopes = torch.stack([self._slopes(alpha) for alpha in alphas]).mean(0)
        by_slot = torch.einsum("rsd,wsd->srw", slopes.flatten(1, 2).float(), moved)
        return self.asked.owners @ by_slot[:, self.graph.possible]

    def is_exact(self) -> bool:
        """Whether each reader sees the sum of the sources before it, and nothing else moves it."""
        clean, corrupted = self.clean, self.corrupted
        empty, moved = self._patched(self.graph.mask([])), clean.written - corrupted.written
        errors = [empty.written[1:] - corrupted.written[1:]]
        for (count, ours), (_, theirs) in zip(clean.read, corrupted.read, strict=True):
            errors.append(ours - theirs - moved[:count].sum(0))
        tolerance = max(1e-3, 16 * torch.finfo(moved.dtype).eps) * moved.abs().max()
        return all(error.abs().max() <= tolerance for error in errors)

    def _patched(self, mask: Mask) -> Pass:
        cut = torch.as_tensor(~mask & self.graph.possible).to(self.corrupted.written)

        def shift(rows: slice, written: Tensor) -> Tensor:
            back = self.corrupted.written[: len(written)] - written
            return torch.tensordot(cut[rows, : len(written)], back, dims=1)

        return self._run(self.asked.clean, shift)

    def _slopes(self, alpha: float) -> Tensor:
        """The gradient at each destination's input, `alpha` of the way to the clean embedding."""
        leaves: dict[int, Tensor] = {}

        def shift(rows: slice, written: Tensor) -> Tensor:
            shape = rows.stop - rows.start, *written.shape[1:]
            return leaves.setdefault(rows.start, written.new_zeros(shape, requires_grad=True))

        start = torch.lerp(self.corrupted.written[0], self.clean.written[0], alpha)
        total = self._run(self.asked.clean, shift, start).metric.sum()
        return torch.cat(torch.autograd.grad(total, [leaves[row] for row in sorted(leaves)]))

    def _run(self, batch: Batch, shift: Shift | None = None, start: Tensor | None = None) -> Pass:
        model, graph = self.asked.runner.model, self.graph
        written: list[Tensor] = []
        read: list[tuple[int, Tensor]] = []

        def source(x: Tensor, positions: Tensor) -> Tensor:
            x = start if start is not None and not written else x
            written.append(x.detach()[None])
            return x

        def heads(block: Any, z: Tensor, positions: Tensor) -> Tensor:
            out, norm = Linear.of(block.attn.o), Norm.among(block, "ln1_post", model)
            written.append(shares(z.detach().unflatten(-1, (graph.n_heads, -1)), out, norm))
            return z

        def reader(row: int, x: Tensor, positions: Tensor, shifted: bool = True) -> Tensor:
            read.append((int(graph.possible[row].sum()), x))
            return x + shift(slice(row, row + 1), torch.cat(written))[0] if shift and shifted else x

        def port(block: Any, node: Node, x: Tensor, positions: Tensor) -> Tensor:
            if shift is None:
                return x
            norm, linear = (
                part.original_component for part in (block.ln1, getattr(block.attn, node.port))
            )
            count, row, stream = (
                x.shape[-1] // model.cfg.d_head,
                graph.destinations[node],
                read[-1][1],
            )
            own = stream + shift(slice(row, row + count), torch.cat(written))
            moved = (linear(norm(own)) - linear(norm(stream))).unflatten(-1, (count, -1))
            return x + moved.diagonal(dim1=0, dim2=3).mT.flatten(2)

        taps: dict[str, Change] = {"blocks.0.hook_resid_pre": source}
        for layer, block in enumerate(model.blocks):
            q, k, v = (Node(2 * layer + 1, 0, name) for name in "qkv")
            own_taps: dict[str, Change] = {
                "ln1.hook_in": partial(reader, graph.destinations[q], shifted=False),
                **{f"attn.{x.port}.hook_out": partial(port, block, x) for x in (q, k, v)},
                "attn.hook_z": partial(heads, block),
                "ln2.hook_in": partial(reader, graph.destinations[Node(2 * layer + 2)]),
                "hook_mlp_out": source,
            }
            taps |= {f"blocks.{layer}.{hook}": tap for hook, tap in own_taps.items()}
        taps["ln_final.hook_in"] = partial(reader, len(graph.destinations) - 1)
        return Pass(self.asked.run(batch, taps)[0], torch.cat(written), read)
