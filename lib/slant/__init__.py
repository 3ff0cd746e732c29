"""Find where a language model keeps a stereotype, and test whether the finding is real.

The names exported here are the stable interface. They are imported on first use, so that the
command line starts without waiting for PyTorch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from slant.activations import site_values
    from slant.edits import Ablate, Project, edited, load_edit
    from slant.errors import SlantError
    from slant.models import load
    from slant.scoring import log_probs
    from slant.sites import Head, HeadDim, Neuron, Residual

__all__ = [
    "Ablate",
    "Head",
    "HeadDim",
    "Neuron",
    "Project",
    "Residual",
    "SlantError",
    "edited",
    "load",
    "load_edit",
    "log_probs",
    "site_values",
]


def __getattr__(name: str) -> Any:
    if name in __all__:
        for home in ("errors", "sites", "models", "edits", "scoring", "activations"):
            if hasattr(module := import_module(f"slant.{home}"), name):
                return getattr(module, name)
    raise AttributeError(f"module 'slant' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
