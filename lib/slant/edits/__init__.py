"""Changes to a model, as frozen values that `edited` applies and takes back."""

from slant.edits.ablations import Ablate, Project
from slant.edits.applying import edited
from slant.edits.base import Edit
from slant.edits.combined import Combined
from slant.edits.controls import random_control
from slant.edits.hook import Hook
from slant.edits.low_rank import LowRank
from slant.edits.output import ProjectOutput
from slant.edits.saved import load_edit
from slant.edits.steering import Steer
from slant.edits.task_vector import AddTaskVector

__all__ = [
    "Ablate",
    "AddTaskVector",
    "Combined",
    "Edit",
    "Hook",
    "LowRank",
    "Project",
    "ProjectOutput",
    "Steer",
    "edited",
    "load_edit",
    "random_control",
]
