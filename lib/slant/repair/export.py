"""Saving an edited model as a standard checkpoint."""

from pathlib import Path

import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

from slant.models import Model
from slant.weights import named_weights

EDIT = Path("slant", "edit.safetensors")  # apart, or some loaders would take it for a shard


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
