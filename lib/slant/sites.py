"""Addresses of the parts of a model. A site is a plain value: it holds no model."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields
from numbers import Integral
from typing import Any, ClassVar

import numpy as np

from slant.errors import SlantError


@dataclass(frozen=True, repr=False)
class Site:
    """A slice of one hook's activation, at every position."""

    layer: int

    _hook: ClassVar[str]  # its name within a block
    _axes: ClassVar[tuple[str, ...]]  # the `model.cfg` size of each coordinate after the layer
    _label: ClassVar[str]

    def __post_init__(self) -> None:
        for field in fields(self):
            value = getattr(self, field.name)
            if not isinstance(value, Integral) or int(value) < 0:
                raise SlantError(
                    f"{type(self).__name__}'s {field.name} is {value!r}. "
                    "Give a whole number, counting from 0."
                )
            object.__setattr__(self, field.name, int(value))

    def __repr__(self) -> str:
        return self._label.format(self.layer, *self.index)

    @property
    def hook(self) -> str:
        """The TransformerLens hook that holds this site."""
        return self.hook_at(self.layer)

    @property
    def index(self) -> tuple[int, ...]:
        """Where the site lies in that hook's activation, after the batch and position axes."""
        return tuple(getattr(self, field.name) for field in fields(self)[1:])

    @property
    def order(self) -> tuple[Any, ...]:
        """The sort key that breaks every tie between sites: earliest layer, then lowest index."""
        return self.layer, type(self).__name__, self.index

    @classmethod
    def hook_at(cls, layer: int) -> str:
        return f"blocks.{layer}.{cls._hook}"

    @classmethod
    def shape(cls, cfg: Any) -> tuple[int, ...]:
        """How many values each coordinate can take in a model, the layer first."""
        return tuple(getattr(cfg, axis) for axis in ("n_layers", *cls._axes))

    @classmethod
    def at(cls, cfg: Any, flat: int) -> "Site":
        """The site at place `flat` when all of this kind are laid out in order."""
        return cls(*map(int, np.unravel_index(flat, cls.shape(cfg))))

    @classmethod
    def every(cls, cfg: Any) -> list["Site"]:
        """All of a model's sites of this kind, in order."""
        return [cls(*index) for index in np.ndindex(cls.shape(cfg))]

    def check(self, cfg: Any) -> None:
        """Raise unless the model with this `cfg` has the site."""
        for field, size in zip(fields(self), self.shape(cfg), strict=True):
            if (value := getattr(self, field.name)) >= size:
                raise SlantError(
                    f"{self} is out of range: its {field.name} is {value}, and this model has "
                    f"{size} {field.name}s there. Choose one from 0 to {size - 1}."
                )

    def columns(self, cfg: Any) -> range:
        """The site's columns once its hook's activation is flattened to one row per token."""
        start = int(np.ravel_multi_index(self.index, self.shape(cfg)[1:]))
        return range(start, start + 1)


@dataclass(frozen=True, repr=False)
class Head(Site):
    """An attention head's output, before `W_O`. Prints as `L10H9`."""

    head: int
    _hook, _axes, _label = "attn.hook_z", ("n_heads",), "L{}H{}"

    def columns(self, cfg: Any) -> range:
        return range(self.head * cfg.d_head, (self.head + 1) * cfg.d_head)


@dataclass(frozen=True, repr=False)
class HeadDim(Site):
    """One dimension of a head's output, before `W_O`. Prints as `L10H9D3`."""

    head: int
    dim: int
    _hook, _axes, _label = "attn.hook_z", ("n_heads", "d_head"), "L{}H{}D{}"


@dataclass(frozen=True, repr=False)
class Neuron(Site):
    """An MLP hidden unit, after the activation function. Prints as `L0N17`."""

    unit: int
    _hook, _axes, _label = "mlp.hook_post", ("d_mlp",), "L{}N{}"


@dataclass(frozen=True, repr=False)
class Residual(Site):
    """One coordinate of the stream entering a layer; at layer 0, of the embedding. `L0R5`."""

    dim: int
    _hook, _axes, _label = "hook_resid_pre", ("d_model",), "L{}R{}"


def parse_site(label: str) -> Site:
    """The site that prints as `label`."""
    for kind in (Head, HeadDim, Neuron, Residual):
        if match := re.fullmatch(kind._label.replace("{}", r"(\d+)"), label.strip().upper()):
            return kind(*map(int, match.groups()))
    raise SlantError(f"{label!r} is not a site. Write one like L10H9, L10H9D3, L0N17 or L0R5.")


def as_sites(given: Any) -> tuple[Site, ...]:
    """One site or several, each a `Site` or its label."""
    several = [given] if isinstance(given, str) or not isinstance(given, Iterable) else given
    sites = tuple(parse_site(site) if isinstance(site, str) else site for site in several)
    for site in sites:
        if not isinstance(site, Site):
            raise SlantError(f"{site!r} is not a site. Give one such as slant.Head(10, 9).")
    return sites


def random_like(sites: Sequence[Site], cfg: Any, seed: int) -> list[Site]:
    """A control for `sites`: as many others, of the same kinds and in the same layers.

    Where a layer has too few others, the draw is from the whole layer.
    """
    rng, taken = np.random.default_rng(seed), set(sites)
    drawn: list[Site] = []
    for (kind, layer), count in Counter((type(site), site.layer) for site in sites).items():
        shape = kind.shape(cfg)[1:]
        places = rng.permutation(math.prod(shape))[: 2 * count]
        pool = [kind(layer, *map(int, np.unravel_index(place, shape))) for place in places]
        others = [site for site in pool if site not in taken]
        drawn += (others if len(others) >= count else pool)[:count]
    return drawn


def thirds(depth: int) -> dict[str, range]:
    """The layers in each third of a model, as LEVEE divides them."""
    return {
        "first third": range(depth // 3),
        "middle third": range(depth // 3, 2 * depth // 3),
        "last third": range(2 * depth // 3, depth),
    }
