"""Opening a saved edit."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import safetensors.torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from slant.edits.ablations import Ablate, Project
from slant.edits.base import FORMAT, Edit
from slant.edits.combined import Combined
from slant.edits.low_rank import LowRank
from slant.edits.output import ProjectOutput
from slant.edits.steering import Steer
from slant.edits.task_vector import AddTaskVector
from slant.errors import SlantError
from slant.values.shapes import Architecture

_KINDS: dict[str, Callable[..., Edit]] = {
    kind.__name__: kind for kind in (Ablate, Project, AddTaskVector, LowRank, ProjectOutput, Steer)
}


def load_edit(path: str | Path) -> Edit:
    """Read an edit that `Edit.save` wrote."""
    path = Path(path).expanduser()
    try:
        with safe_open(path, framework="pt") as file:
            header = file.metadata() or {}
        name = header["edit"]
        if (version := int(header["format"])) > FORMAT:
            raise SlantError(f"{path} was saved by a newer slant. Upgrade slant to open it.")
        fields = json.loads(header["fields"])
        if version == 1:
            fields, header["made_for"] = _from_format_1(name, fields), "[]"
        edit = _built(name, fields, safetensors.torch.load_file(path))
        return edit.only_for(*(Architecture(**each) for each in json.loads(header["made_for"])))
    except (OSError, SafetensorError, KeyError) as error:
        raise SlantError(
            f"{path} is not a saved edit ({error}). Give a file written by an edit's save()."
        ) from error


def _built(name: str, fields: dict[str, Any], tensors: dict[str, Tensor]) -> Edit:
    if name != Combined.__name__:
        return _KINDS[name](**fields, **tensors)
    parts = []
    for number, (kind, own) in enumerate(fields["parts"]):
        its = {k.partition(".")[2]: x for k, x in tensors.items() if k.startswith(f"{number}.")}
        parts.append(_built(kind, own, its))
    return Combined(*parts)


def _from_format_1(name: str, fields: dict[str, Any]) -> dict[str, Any]:
    """There, a task vector with no layers is every layer, and nothing outside them."""
    whole = name == "AddTaskVector" and fields["layers"] is None and fields["part"] == "both"
    return fields | {"layers": "all"} if whole else fields
