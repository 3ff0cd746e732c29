"""Find where a language model keeps a stereotype, and test whether the finding is real.

The names exported here are the stable interface. They are imported on first use, so that the
command line starts without waiting for PyTorch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from slant.activations import site_values as site_values
    from slant.benchmarks.gknow import load_gknow as load_gknow
    from slant.benchmarks.pair_files import load_pairs as load_pairs
    from slant.benchmarks.scorecard import scorecard as scorecard
    from slant.circuits.attribution import edge_scores as edge_scores
    from slant.circuits.circuit import load_circuit as load_circuit
    from slant.circuits.faithfulness import faithfulness as faithfulness
    from slant.circuits.faithfulness import find_circuit as find_circuit
    from slant.edges import Edge as Edge
    from slant.edits import Ablate as Ablate
    from slant.edits import AddTaskVector as AddTaskVector
    from slant.edits import LowRank as LowRank
    from slant.edits import Project as Project
    from slant.edits import edited as edited
    from slant.edits import load_edit as load_edit
    from slant.errors import SlantError as SlantError
    from slant.locate.neurons import neuron_scores as neuron_scores
    from slant.models import load as load
    from slant.scoring import log_probs as log_probs
    from slant.sites import Head as Head
    from slant.sites import HeadDim as HeadDim
    from slant.sites import Neuron as Neuron
    from slant.sites import Residual as Residual
    from slant.stats import estimate as estimate
    from slant.study.audit.running import audit as audit

_EXPORTS = {
    "activations": ["site_values"],
    "benchmarks.gknow": ["load_gknow"],
    "benchmarks.pair_files": ["load_pairs"],
    "benchmarks.scorecard": ["scorecard"],
    "circuits.attribution": ["edge_scores"],
    "circuits.circuit": ["load_circuit"],
    "circuits.faithfulness": ["faithfulness", "find_circuit"],
    "edges": ["Edge"],
    "edits": ["Ablate", "AddTaskVector", "LowRank", "Project", "edited", "load_edit"],
    "errors": ["SlantError"],
    "locate.neurons": ["neuron_scores"],
    "models": ["load"],
    "scoring": ["log_probs"],
    "sites": ["Head", "HeadDim", "Neuron", "Residual"],
    "stats": ["estimate"],
    "study.audit.running": ["audit"],
}
_HOMES = {name: home for home, names in _EXPORTS.items() for name in names}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'slant' has no attribute {name!r}")
    return getattr(import_module(f"slant.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
