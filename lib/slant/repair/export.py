"""Saving an edited model as a standard checkpoint, whole or not at all."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

from slant.errors import SlantError
from slant.files import check_writable
from slant.models import Model
from slant.weights import named_weights

EDIT = Path("slant", "edit.safetensors")  # apart, or some loaders would take it for a shard


def check_destination(out: Path, overwrite: bool, inputs: list[Path]) -> None:
    """Refuse, before any work, a folder that `replacing` could not or should not replace."""
    check_writable(out.absolute().parent)
    if out.exists() and not out.is_dir():
        raise SlantError(f"{out} is a file. Give --out a folder that does not exist yet.")
    if any(path.resolve().is_relative_to(out.resolve()) for path in [Path.cwd(), *inputs]):
        raise SlantError(
            f"{out} holds the model, the data or your working directory, which would be lost. "
            "Give --out a new folder."
        )
    if out.exists() and any(out.iterdir()):
        if not (out / EDIT).exists():
            raise SlantError(
                f"{out} already exists and is not a model that slant repaired, so slant will not "
                "replace it. Choose another --out, or delete it yourself."
            )
        if not overwrite:
            raise SlantError(f"{out} already exists. Choose another --out, or add --overwrite.")


@contextmanager
def replacing(out: Path) -> Iterator[Path]:
    """A draft folder, which takes the place of `out` only if the block ends well."""
    out = out.resolve()
    out.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=out.parent, prefix=f".{out.name}.") as scratch:
        draft, old = Path(scratch, "new"), Path(scratch, "old")
        draft.mkdir()
        yield draft
        try:
            if out.exists():
                out.rename(old)
            draft.rename(out)
        finally:
            if old.exists() and not out.exists():
                old.rename(out)


def save_checkpoint(model: Model, source: str, folder: Path) -> None:
    """The live weights, with the settings and tokenizer of `source`, which a Bridge has altered."""
    weights = named_weights(model)
    with torch.device("meta"):
        plain = AutoModelForCausalLM.from_config(
            AutoConfig.from_pretrained(source, trust_remote_code=False)
        )
    state = {name: weights[name].detach() for name, _ in plain.named_parameters()}
    plain.load_state_dict(state, strict=False, assign=True)
    plain.tie_weights()
    plain.generation_config = model.original_model.generation_config
    plain.save_pretrained(folder)
    AutoTokenizer.from_pretrained(source, trust_remote_code=False).save_pretrained(folder)
