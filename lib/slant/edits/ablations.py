"""Edits that change activations as they pass."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias

import torch
from jaxtyping import Float, Int
from torch import Tensor

from slant.edits.base import Edit, Values, frozen
from slant.edits.reference import Reference
from slant.errors import SlantError, check_choice
from slant.model.registry import Change
from slant.values.sites import Residual, Site, as_sites, random_like

Activation: TypeAlias = Float[Tensor, "batch pos column"]
Positions: TypeAlias = Int[Tensor, "#batch pos"]


@dataclass(frozen=True, init=False, eq=False, repr=False)
class Ablate(Edit):
    """Overwrite sites with zero, their mean, or values resampled from other text.

    Zero acts at every position. "mean" and "resample" need `reference`, the sites' values on
    some text (`slant.site_values`), and leave position 0 alone: its activations are huge, and
    attention rests on them. "resample" gives position p the values of the p-th reference row,
    so a text scores the same in any batch; `site_values` shuffles the rows by its seed.

    A reference from `site_values` is matched by site. Any other has its columns in `sites`' order.
    """

    sites: tuple[Site, ...]
    baseline: str
    reference: Float[Tensor, "token column"] | None

    def __init__(
        self, sites: Iterable[Any] | Site, baseline: str = "zero", reference: Any = None
    ) -> None:
        sites = as_sites(sites)
        check_choice("baseline", baseline, ("zero", "mean", "resample"))
        if (baseline == "zero") != (reference is None):
            raise SlantError(
                "'mean' and 'resample' need reference values, and 'zero' takes none: "
                "Ablate(sites, 'mean', slant.site_values(model, sites, texts))."
            )
        if isinstance(reference, Reference):
            vars(self).update(made_for=(reference.architecture,))
            reference = reference.at(sites)
        if reference is not None:
            reference = frozen(reference, "reference")
            reference = reference.mean(0, keepdim=True) if baseline == "mean" else reference
        vars(self).update(sites=sites, baseline=baseline, reference=reference)

    def __repr__(self) -> str:
        more = f", and {len(self.sites) - 6} more" if len(self.sites) > 6 else ""
        return f"Ablate([{', '.join(map(repr, self.sites[:6]))}{more}], {self.baseline!r})"

    def changes(self, cfg: Any) -> list[tuple[Site, Change]]:
        by_hook: dict[str, dict[int, int]] = defaultdict(dict)  # column -> reference column
        width = 0
        for site in self.sites:
            site.check(cfg)
            for column in site.columns(cfg):
                by_hook[site.hook][column] = width
                width += 1
        if self.reference is not None and self.reference.shape[1] != width:
            raise SlantError(
                f"The reference has {self.reference.shape[1]} columns and the sites have {width}. "
                "Take it from slant.site_values, with the same model and sites."
            )
        examples = {site.hook: site for site in self.sites}
        return [(examples[hook], partial(self._overwrite, by_hook[hook])) for hook in by_hook]

    def random_like(
        self,
        cfg: Any,
        seed: int,
        values: Values = None,
        avoid: Sequence[Site] = (),
    ) -> Edit:
        sites = random_like(self.sites, cfg, seed, avoid)
        reference = values(sites) if values and self.reference is not None else None
        return Ablate(sites, self.baseline, reference)

    def _overwrite(self, columns: dict[int, int], x: Activation, at: Positions) -> Activation:
        x, here = x.clone(), list(columns)
        if self.reference is None:
            x[..., here] = 0
        else:
            rows = self.reference[:, list(columns.values())].to(x)
            x[..., here] = torch.where(at[..., None] > 0, rows[at % len(rows)], x[..., here])
        return x


@dataclass(frozen=True, init=False, eq=False, repr=False)
class Project(Edit):
    """Remove directions from the residual stream as it enters `layer`.

    Along them, every token is moved to `centre` (the origin by default). Position 0 is left
    alone, as in `Ablate`. The directions need not be orthogonal, nor of unit length. How far a
    token lies along each is measured by its dot product with `readers`, which by default make the
    projection orthogonal.
    """

    layer: int
    directions: Float[Tensor, "direction d_model"]
    centre: Float[Tensor, " d_model"]
    readers: Float[Tensor, "direction d_model"] | None

    def __init__(
        self, layer: int, directions: Any, centre: Any = None, *, readers: Any = None
    ) -> None:
        directions = frozen(directions, "directions")
        centre = frozen([0] * directions.shape[1] if centre is None else centre, "centre").flatten()
        if len(centre) != directions.shape[1]:
            raise SlantError("The centre must be one vector, as long as each direction.")
        readers = None if readers is None else frozen(readers, "readers")
        if readers is not None and readers.shape != directions.shape:
            raise SlantError("There must be one reader for each direction, and as long as it.")
        vars(self).update(
            layer=Residual(layer, 0).layer, directions=directions, centre=centre, readers=readers
        )

    def __repr__(self) -> str:
        return f"Project(layer={self.layer}, directions={len(self.directions)})"

    def changes(self, cfg: Any) -> list[tuple[Site, Change]]:
        if self.layer >= cfg.n_layers:
            raise SlantError(
                f"{self} is out of range. Choose a layer from 0 to {cfg.n_layers - 1}."
            )
        if len(self.centre) != cfg.d_model:
            raise SlantError(
                f"The directions have {len(self.centre)} coordinates and this model's stream has "
                f"{cfg.d_model}. Fit them on this model."
            )
        # The pseudo-inverse copes with directions that repeat.
        inverse = torch.linalg.pinv(self.directions) if self.readers is None else self.readers.T

        def remove(x: Activation, at: Positions) -> Activation:
            along = (x - self.centre.to(x)) @ inverse.to(x) @ self.directions.to(x)
            return x - along * (at[..., None] > 0)

        return [(Residual(self.layer, 0), remove)]

    def random_like(self, cfg: Any, seed: int, values: Values = None) -> Edit:
        random = torch.randn(self.directions.shape, generator=torch.Generator().manual_seed(seed))
        return Project(self.layer, random, self.centre)
