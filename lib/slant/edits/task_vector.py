"""An edit that moves a model's weights, or some layers', towards a fine-tuned checkpoint's."""

import math
import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from numbers import Integral, Real
from pathlib import Path
from typing import Any, Literal

import torch
from torch import Tensor

from slant.edits.base import Edit, Values, as_layers, check_layers
from slant.errors import SlantError, check_choice
from slant.model.checkpoints import Checkpoint
from slant.model.lens import Model
from slant.model.weights import (
    OUTER,
    PARTS,
    Rewrite,
    Weights,
    check_raw,
    layer_weights,
    named_weights,
    outer_weights,
)
from slant.storage.cache import digest


@dataclass(frozen=True, init=False, eq=False, repr=False)
class AddTaskVector(Edit):
    """Add `scale` × (tuned − base) to every weight, or only to the parameters inside `layers`.

    `tuned` is a Hugging Face name or a folder, and is read a tensor at a time. With `layers`, which
    may be "all", the embeddings, the final norm and the output head stay at base. So they do if
    `part` is "attention" or "mlp", which takes that from each layer, with its own norms. With
    `noise`, a seed, each difference is replaced by Gaussian noise of equal norm.

    "Base" is the model outside every `edited` block, so several task vectors add up.
    """

    tuned: str
    layers: tuple[int, ...] | Literal["all"] | None
    scale: float
    part: str
    noise: int | None

    def __init__(
        self,
        tuned: Any,
        layers: Any = None,
        scale: Any = 1.0,
        *,
        part: str = "both",
        noise: Any = None,
    ) -> None:
        if not isinstance(tuned, str | os.PathLike) or not str(tuned):
            raise SlantError(
                "`tuned` must be a Hugging Face name or a checkpoint's folder. Save a model that "
                "is in memory with save_pretrained, and give that folder."
            )
        if (folder := Path(tuned).expanduser()).is_dir():
            tuned = folder.absolute()  # so that the edit means the same from any directory
        layers, scale = (x.tolist() if hasattr(x, "tolist") else x for x in (layers, scale))
        if not isinstance(scale, Real) or not math.isfinite(scale):
            raise SlantError(f"The scale is {scale!r}. Give a finite number, such as 1 or -1.")
        if isinstance(noise, bool) or not isinstance(noise, Integral | None):
            raise SlantError(f"`noise` is {noise!r}. Give a whole number as its seed, or None.")
        check_choice("part", part, PARTS)
        if layers not in (None, "all"):
            layers = tuple(sorted(set(as_layers(layers))))
        vars(self).update(
            tuned=str(tuned),
            layers=layers,
            scale=float(scale),
            part=part,
            noise=None if noise is None else int(noise),
        )

    def __repr__(self) -> str:
        layers: Any = list(self.layers) if isinstance(self.layers, tuple) else self.layers
        if (
            isinstance(layers, list)
            and len(layers) > 3
            and layers[-1] - layers[0] == len(layers) - 1
        ):
            layers = range(layers[0], layers[-1] + 1)
        given = vars(self) | {"layers": layers}
        defaults = {"layers": None, "scale": 1, "part": "both", "noise": None}
        shown = [f", {key}={given[key]!r}" for key in defaults if given[key] != defaults[key]]
        return f"AddTaskVector({self.tuned!r}{''.join(shown)})"

    def layers_in(self, depth: int) -> Sequence[int]:
        return self.layers if isinstance(self.layers, tuple) else range(depth)

    def rewrites(self, model: Model) -> list[tuple[int, Rewrite]]:
        check_raw(model)
        check_layers(layers := self.layers_in(model.cfg.n_layers), model.cfg.n_layers)
        whole = self.layers is None and self.part == "both"
        checkpoint = Checkpoint.like(model, self.tuned, whole)
        changed = [OUTER, *layers] if whole else layers
        return [(layer, partial(self._add, model, checkpoint, layer)) for layer in changed]

    def random_like(self, cfg: Any, seed: int, values: Values = None) -> Edit:
        seed += 0 if self.noise is None else self.noise + 1  # never the same noise again
        return AddTaskVector(self.tuned, self.layers, self.scale, part=self.part, noise=seed)

    def _add(
        self, model: Model, checkpoint: Checkpoint, layer: int, original: Weights
    ) -> Iterator[tuple[str, Tensor]]:
        weights = outer_weights(model) if layer == OUTER else layer_weights(model, layer, self.part)
        keys = defaultdict(list)  # a head that is tied to the embeddings has two
        for key, weight in named_weights(model).items():
            if key in checkpoint.sources:
                keys[id(weight)].append(key)
        for name, live in weights.items():
            if id(live) not in keys or not live.is_floating_point() or live.isinf().any():
                continue  # a tied weight's second name, the Bridge's own, a mask or a bound
            exact = torch.promote_types(live.dtype, torch.float32)
            base, tuned = original[name], checkpoint.read(keys.pop(id(live)))
            if self.scale == 1 and self.noise is None and torch.equal(live.to(base), base):
                yield name, tuned
                continue
            base, tuned = base.to(exact), tuned.to(exact)
            if self.noise is not None:
                seed = int(digest(self.noise, layer, name)[:15], 16)
                noise = torch.randn(base.shape, generator=torch.Generator().manual_seed(seed))
                tuned = base + noise * ((tuned - base).norm() / noise.norm())
            # At a scale of 1, lerp gives the tuned weights to the bit. Other edits' changes stay.
            yield name, base.lerp(tuned, self.scale) + (live.to(base) - base)
