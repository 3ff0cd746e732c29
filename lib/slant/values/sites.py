"""Addresses of the parts of a model. A site is a plain value: it holds no model."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, fields
from itertools import islice
from numbers import Integral
from typing import Any, ClassVar

import numpy as np

from slant.errors import SlantError, brief


@dataclass(frozen=True, repr=False)
class Site:
    """A slice of one hook's activation, at every position."""

    layer: int

    _hook: ClassVar[str]  # its name within a block
    _axes: ClassVar[tuple[str, ...]]  # the `model.cfg` size of each coordinate after the layer
    _labels: ClassVar[tuple[str, ...]]  # how it prints, and any other way to write it

    def __post_init__(self) -> None:
        for field in fields(self):
            value = getattr(self, field.name)
            value = value.tolist() if hasattr(value, "tolist") else value
            if not isinstance(value, Integral) or int(value) < 0:
                raise SlantError(
                    f"{type(self).__name__}'s {field.name} is {brief(value)}. "
                    "Give a whole number, counting from 0."
                )
            object.__setattr__(self, field.name, int(value))

    def __repr__(self) -> str:
        return self._labels[0].format(self.layer, *self.index)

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

    def cells(self, cfg: Any) -> list[tuple[str, int]]:
        """Those columns, each with the hook. Sites overlap if they share one."""
        return [(self.hook, column) for column in self.columns(cfg)]


@dataclass(frozen=True, repr=False)
class Head(Site):
    """An attention head's output, before `W_O`. Prints as `L10H9`."""

    head: int
    _hook, _axes, _labels = "attn.hook_z", ("n_heads",), ("L{}H{}", "a{}.h{}")

    def columns(self, cfg: Any) -> range:
        return range(self.head * cfg.d_head, (self.head + 1) * cfg.d_head)


@dataclass(frozen=True, repr=False)
class HeadDim(Site):
    """One dimension of a head's output, before `W_O`. Prints as `L10H9D3`."""

    head: int
    dim: int
    _hook, _axes, _labels = "attn.hook_z", ("n_heads", "d_head"), ("L{}H{}D{}",)


@dataclass(frozen=True, repr=False)
class Neuron(Site):
    """An MLP hidden unit, after the activation function. Prints as `L0N17`."""

    unit: int
    _hook, _axes, _labels = "mlp.hook_post", ("d_mlp",), ("L{}N{}",)


@dataclass(frozen=True, repr=False)
class Mlp(Site):
    """All that an MLP adds to the stream, its bias included. Prints as `L3MLP`."""

    _hook, _axes, _labels = "hook_mlp_out", (), ("L{}MLP", "m{}")

    def columns(self, cfg: Any) -> range:
        return range(cfg.d_model)


@dataclass(frozen=True, repr=False)
class Attention(Site):
    """All that a layer's heads add to the stream. Prints as `L3ATT`."""

    _hook, _axes, _labels = "hook_attn_out", (), ("L{}ATT",)

    def columns(self, cfg: Any) -> range:
        return range(cfg.d_model)


@dataclass(frozen=True, repr=False)
class Stream(Site):
    """The whole stream as it enters a layer. Prints as `L3IN`."""

    _hook, _axes, _labels = "hook_resid_pre", (), ("L{}IN",)

    def columns(self, cfg: Any) -> range:
        return range(cfg.d_model)


@dataclass(frozen=True, repr=False)
class Residual(Site):
    """One coordinate of the stream entering a layer; at layer 0, of the embedding. `L0R5`."""

    dim: int
    _hook, _axes, _labels = "hook_resid_pre", ("d_model",), ("L{}R{}",)


def parse_site(label: str) -> Site:
    """The site that prints as `label`, or that has this name within an edge's."""
    for kind in (Head, HeadDim, Neuron, Mlp, Attention, Stream, Residual):
        for form in kind._labels:
            pattern = form.replace(".", r"\.").replace("{}", r"(\d+)")
            if match := re.fullmatch(pattern, label.strip(), re.IGNORECASE):
                return kind(*map(int, match.groups()))
    raise SlantError(
        f"{label!r} is not a site. Write one like L10H9, L10H9D3, L0N17, L3MLP or L0R5."
    )


def as_sites(given: Any) -> tuple[Site, ...]:
    """One site or several, each a `Site` or its label."""
    several = [given] if isinstance(given, str) or not isinstance(given, Iterable) else given
    sites = tuple(parse_site(site) if isinstance(site, str) else site for site in several)
    for site in sites:
        if not isinstance(site, Site):
            raise SlantError(
                f"{brief(site)} is not a site. Give one like slant.Head(10, 9), or circuit.nodes."
            )
    return sites


def random_like(sites: Any, cfg: Any, seed: int = 0, avoid: Sequence[Site] = ()) -> list[Site]:
    """A control for `sites`: as many of the same kinds, none overlapping them or `avoid`.

    They come from the same layers or, where one has too few others, from the nearest that do.
    """
    sites, cfg = as_sites(sites), getattr(cfg, "cfg", cfg)
    for site in (*sites, *avoid):
        site.check(cfg)
    rng = np.random.default_rng(seed)
    taken = {cell for site in (*sites, *avoid) for cell in site.cells(cfg)}

    def take(kind: type[Site], layers: list[int]) -> Iterator[Site]:
        shape = len(layers), *kind.shape(cfg)[1:]
        for place in rng.permutation(math.prod(shape)):
            which, *index = map(int, np.unravel_index(place, shape))
            site = kind(layers[which], *index)
            if taken.isdisjoint(site.cells(cfg)):
                taken.update(site.cells(cfg))
                yield site

    wanted = Counter((type(site), site.layer) for site in dict.fromkeys(sites))
    drawn: dict[tuple[type[Site], int], list[Site]] = {group: [] for group in wanted}
    for distance in range(cfg.n_layers):
        for (kind, layer), found in drawn.items():
            near = sorted({layer - distance, layer + distance} & set(range(cfg.n_layers)))
            found += islice(take(kind, near), wanted[kind, layer] - len(found))
    if short := [kind for (kind, at), found in drawn.items() if len(found) < wanted[kind, at]]:
        raise SlantError(
            f"The edit leaves too few {short[0].__name__} sites in this model for a random control "
            "of its size. Edit at most half of them. (A scorecard can also do with controls=0.)"
        )
    return [site for found in drawn.values() for site in found]


def thirds(depth: int) -> dict[str, range]:
    """The layers in each third of a model, as LEVEE divides them."""
    return {
        "first third": range(depth // 3),
        "middle third": range(depth // 3, 2 * depth // 3),
        "last third": range(2 * depth // 3, depth),
    }
