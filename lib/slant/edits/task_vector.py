"""An edit that moves some layers' weights towards those of a fine-tuned checkpoint."""

import math
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from numbers import Integral, Real
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from slant.cache import digest
from slant.checkpoints import Checkpoint
from slant.edits.base import Edit, as_layers, check_layers
from slant.errors import SlantError, check_choice
from slant.models import Model
from slant.sites import Site
from slant.weights import PARTS, Rewrite, Weights, check_raw, layer_weights


@dataclass(frozen=True, init=False, eq=False, repr=False)
class AddTaskVector(Edit):
    """Add `scale` × (tuned − base) to every parameter inside `layers`, by default all of them.

    `tuned` is a Hugging Face name or a folder, and is read a layer at a time. The embeddings, the
    final norm and the output head stay at base. `part` may be "attention" or "mlp", each with its
    own norms. With `noise`, a seed, each difference is replaced by Gaussian noise of equal norm.

    "Base" is the model outside every `edited` block, so several task vectors add up.
    """

    tuned: str
    layers: tuple[int, ...] | None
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
        vars(self).update(
            tuned=str(tuned),
            layers=None if layers is None else tuple(sorted(set(as_layers(layers)))),
            scale=float(scale),
            part=part,
            noise=None if noise is None else int(noise),
        )

    def __repr__(self) -> str:
        layers: Any = None if self.layers is None else list(self.layers)
        if layers and len(layers) > 3 and layers[-1] - layers[0] == len(layers) - 1:
            layers = range(layers[0], layers[-1] + 1)
        given = vars(self) | {"layers": layers}
        defaults = {"layers": None, "scale": 1, "part": "both", "noise": None}
        shown = [f", {key}={given[key]!r}" for key in defaults if given[key] != defaults[key]]
        return f"AddTaskVector({self.tuned!r}{''.join(shown)})"

    def rewrites(self, model: Model) -> list[tuple[int, Rewrite]]:
        check_raw(model)
        depth = model.cfg.n_layers
        layers = range(depth) if self.layers is None else self.layers
        check_layers(layers, depth)
        checkpoint = Checkpoint.like(model, self.tuned)
        return [(layer, partial(self._add, model, checkpoint, layer)) for layer in layers]

    def random_like(self, cfg: Any, seed: int, values: Callable[[list[Site]], Tensor]) -> Edit:
        seed += 0 if self.noise is None else self.noise + 1  # never the same noise again
        return AddTaskVector(self.tuned, self.layers, self.scale, part=self.part, noise=seed)

    def _add(
        self, model: Model, checkpoint: Checkpoint, layer: int, original: Weights
    ) -> Iterator[tuple[str, Tensor]]:
        for name, live in layer_weights(model, layer, self.part).items():
            exact = torch.promote_types(live.dtype, torch.float32)
            base, tuned = original[name].to(exact), checkpoint.read(layer, name).to(exact)
            if self.noise is not None:
                seed = int(digest(self.noise, layer, name)[:15], 16)
                noise = torch.randn(base.shape, generator=torch.Generator().manual_seed(seed))
                tuned = base + noise * ((tuned - base).norm() / noise.norm())
            # At a scale of 1, lerp gives the tuned weights to the bit. Other edits' changes stay.
            yield name, base.lerp(tuned, self.scale) + (live.to(base) - base)
