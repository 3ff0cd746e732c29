"""Telling whether a checkpoint is whole, and saying why one could not be loaded."""

import errno
import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from accelerate.utils.memory import should_reduce_batch_size
from huggingface_hub import errors as hub_errors

from slant.errors import SlantError

_VOCABULARIES = ("tokenizer*.json", "*.model", "tekken.json", "vocab.txt")
_LAYER = re.compile(r"(?!.*(?:vision|visual|audio))(.*?)\.(\d+)\.(.*)")
_OTHER_HEADS = re.compile(r"pooler|classifier")
_MERGE = "Merge it into its base model with PEFT's merge_and_unload, and save that."


def check_files(name: str) -> None:
    """Refuse a folder with no settings or no weights. A Hub name passes."""
    if not (folder := Path(name).expanduser()).is_dir():
        return
    weights = [*folder.glob("*.safetensors"), *folder.glob("pytorch_model*.bin")]
    lacking = {
        "config.json": not (folder / "config.json").exists(),
        "weights (model.safetensors)": all(file.name.startswith("adapter_") for file in weights),
    }
    if not (what := " and no ".join(part for part in lacking if lacking[part])):
        return
    if (folder / "adapter_config.json").exists():
        raise SlantError(f"{name} holds only an adapter, such as a LoRA, and no {what}. {_MERGE}")
    inner = [str(config.parent) for config in sorted(folder.glob("*/config.json"))]
    raise SlantError(
        f"{name} has no {what}. Give the folder that save_pretrained wrote"
        + (f", such as {inner[-1]}." if inner else " (merge any adapter first).")
    )


def check_tokenizer_files(name: str) -> None:
    """Transformers would make up an empty tokenizer, or one of single letters."""
    if not (folder := Path(name)).is_dir():
        return
    files = {file.name for pattern in _VOCABULARIES for file in folder.glob(pattern)}
    in_two = all((folder / file).exists() for file in ("vocab.json", "merges.txt"))
    if not in_two and not files - {"tokenizer_config.json"}:
        raise _no_tokenizer(name)


def check_tokenizer(name: str, tokenizer: Any) -> None:
    """The same for a model on the Hub, by what was loaded: it has special tokens alone."""
    if len(tokenizer) <= len(set(tokenizer.all_special_ids)):
        raise _no_tokenizer(name)


def _no_tokenizer(name: str) -> SlantError:
    return SlantError(
        f"{name} has no tokenizer files (tokenizer.json, or vocab.json with merges.txt). Save the "
        "tokenizer that it was trained with beside the weights, with tokenizer.save_pretrained."
    )


def check_weights(name: str, loading: Mapping[str, Any]) -> None:
    """Refuse a model in which Transformers, by its report of `loading`, made up some weights."""
    if mismatched := sorted(loading["mismatched_keys"]):
        key, stored, wanted = mismatched[0]
        raise SlantError(
            f"{key} in {name} has the shape {tuple(stored)}, and its config.json calls for "
            f"{tuple(wanted)}. Save the model again with save_pretrained, which writes both."
        )
    if not (missing := sorted(loading["missing_keys"])):
        return
    more = f" and {len(missing) - 1:,} more weights" if missing[1:] else ""
    fix = "Save the whole language model, head included, with save_pretrained."
    leaves = tuple({".".join(key.split(".")[-2:]) for key in missing})
    spare = (key for key in loading["unexpected_keys"] if not _OTHER_HEADS.search(key))
    if renamed := sorted(key for key in spare if key.endswith(leaves)):
        fix = (
            f"It has names such as {renamed[0]} instead. Save the model from inside its wrapper: "
            "model._orig_mod after torch.compile, or model.module after DistributedDataParallel."
        )
    if any("lora_" in key for key in loading["unexpected_keys"]):
        fix = f"It holds an adapter's weights. {_MERGE}"
    raise SlantError(f"{name} lacks {missing[0]}{more}, which would be filled at random. {fix}")


def check_layers(name: str, model: Any, unused: Collection[str]) -> None:
    """Refuse stored layers past the config's last, except those for multi-token prediction."""
    count = getattr(model.config.get_text_config(), "num_hidden_layers", 0)
    own = {key.removeprefix(f"{model.base_model_prefix}.") for key in model.state_dict()}
    keys = [found for key in sorted(unused) if (found := _LAYER.fullmatch(key))]
    predicting = {key[2] for key in keys if key[3].startswith("eh_proj")}
    for key in keys:
        last = f"{key[1]}.{count - 1}.{key[3]}".removeprefix(f"{model.base_model_prefix}.")
        if int(key[2]) >= count and key[2] not in predicting and last in own:
            raise SlantError(
                f"{name} holds more layers than the {count} in its config.json, so {key[0]} and "
                "the like would go unused. Save the model again with save_pretrained, which "
                "writes both."
            )


def check_finite(name: str, model: Any) -> None:
    for key, weight in model.named_parameters():
        if weight.numel() and not torch.stack(weight.detach().aminmax()).isfinite().all():
            overflowed = weight.dtype == torch.float16 and not weight.isnan().any()
            raise SlantError(
                f"{key} in {name} holds NaN or infinity. "
                + "If it is too large for float16, load it with dtype='float32'. " * overflowed
                + "Give a checkpoint whose training did not diverge."
            )


@contextmanager
def reading(name: str) -> Iterator[None]:
    """Turn any failure to read the checkpoint into one message."""
    try:
        yield
    except SlantError:
        raise
    except Exception as error:  # the Hub client, Transformers and TransformerLens share no base
        raise SlantError(_why_not_loaded(name, error)) from error


def _why_not_loaded(name: str, error: BaseException) -> str:
    causes: list[BaseException] = [error]
    while cause := causes[-1].__cause__ or causes[-1].__context__:
        causes.append(cause)
    status = {getattr(getattr(cause, "response", None), "status_code", None) for cause in causes}

    def caused_by(*kinds: type) -> bool:
        return any(isinstance(cause, kinds) for cause in causes)

    refused = any(getattr(cause, "errno", None) == errno.ENOMEM for cause in causes)
    if refused or caused_by(MemoryError) or any(map(should_reduce_batch_size, causes)):
        return (
            f"Memory ran out while {name} was being loaded. Free some, use a larger device, or "
            "halve the model's size with --dtype bfloat16 (in Python, dtype='bfloat16')."
        )
    if caused_by(hub_errors.GatedRepoError):
        return (
            f"{name} is gated. Accept its licence at https://huggingface.co/{name}, "
            "then run `hf auth login` or set HF_TOKEN."
        )
    if Path(name).is_file():
        return f"{name} is a file. Give the checkpoint's folder, which holds its config.json."
    if not Path(name).is_dir():
        if "@" in name and (404 in status or caused_by(hub_errors.RevisionNotFoundError)):
            return (
                f"The Hugging Face Hub offers no {name}. Check the name, and after the @, give "
                "one of the branches, tags or commits that its Hub page lists."
            )
        if status & {401, 403, 404} or caused_by(hub_errors.HFValidationError):
            return (
                f"There is no folder {name!r}, and the Hugging Face Hub offers no such model. "
                "Check the spelling (for example openai-community/gpt2). If the model is private "
                "or gated, get access on its Hub page, then run `hf auth login` or set HF_TOKEN."
            )
        if caused_by(hub_errors.LocalEntryNotFoundError, hub_errors.OfflineModeIsEnabled):
            return (
                f"{name} is not on this machine, and the Hugging Face Hub cannot be reached. "
                "Connect to the network for the first download, or give a checkpoint's folder."
            )
        if "`model_type` key" in str(error):
            return f"{name} has no config.json that names a model. Is it an adapter? {_MERGE}"
    reason = re.split(r"\n|\.? Available architectures", str(error).strip())[0][:300]
    return (
        f"{name} could not be loaded ({reason}). Give a language model that "
        "TransformerLens supports, with its config, weights and tokenizer."
    )
