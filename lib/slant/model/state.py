"""All about a model that can change a result."""

from slant.model.lens import Model, device_of, is_bridge, modules
from slant.storage.cache import describe, digest


def fingerprint(model: Model) -> str:
    """A hash of the live weights and settings. It is never remembered: users edit weights."""
    return fingerprints(model)[-1]


def fingerprints(model: Model) -> list[str]:
    """For each layer, a hash of all that the stream entering it depends on; then the model's."""
    config = model.original_model.config if is_bridge(model) else model.cfg
    named = {"_name_or_path", "model_name", "tokenizer_name", "transformers_version"}
    settings = {key: repr(value) for key, value in config.to_dict().items() if key not in named}
    layers = list(enumerate(model.blocks))[::-1]  # a shared weight counts at its lowest layer
    home = {id(weight): layer for layer, block in layers for weight in block.parameters()}
    tensors = [(home.get(id(x), -1), describe(x)) for x in [*model.parameters(), *model.buffers()]]
    about = type(model).__name__, device_of(model).type, settings
    return [
        digest(*about, [x for at, x in tensors if at < stop]) for stop in range(len(layers) + 1)
    ]


def structure(model: Model) -> str:
    """A hash of the kinds of module in the model, since users also swap those."""
    return digest([type(module).__qualname__ for module in modules(model)])
