"""A profile says which data a run uses, and how large each experiment is."""

import tomllib
from dataclasses import MISSING, dataclass, field, fields
from pathlib import Path
from types import NoneType
from typing import Any, get_args, get_origin

from slant.benchmarks.gknow import SUBSETS
from slant.errors import SlantError, check_choice
from slant.storage.files import DATA

PROFILES = ("quick", "sample", "full", "paper")
_QUICK_SUBSETS = (
    "pronoun_prediction_based_on_stereo",
    "pronoun_prediction_based_on_gender",
    "gender_prediction_based_on_stereo",
    "gender_prediction_based_on_pronoun",
)
_QUICK_PAIR = ("HuggingFaceTB/SmolLM2-135M", "HuggingFaceTB/SmolLM2-135M-Instruct")
_QUICK_LLAMA = {"model": "HuggingFaceTB/SmolLM2-135M", "layers": 3}
_NEEDS = {
    str: "text",
    list[int]: "a list of counts",
    list[str] | None: 'a list of names, or "all"',
    list[list[str]]: "a list of [base, tuned] pairs",
    dict[str, Any]: "a table of settings",
}


@dataclass(frozen=True)
class Profile:
    """The settings in one file under data/profiles. A size of None means all there is."""

    name: str
    data: str
    model: str
    items: int | None
    perplexity_tokens: int
    sweep_items: int | None
    sweep_tokens: int
    layers: int | None
    shuffles: int
    top_units: int
    control_units: int
    head_permutations: int
    dim_permutations: int
    probe_seeds: int
    random_draws: int
    doses: list[int]
    # A file may leave these out.
    subsets: list[str] | None = field(default_factory=lambda: list(_QUICK_SUBSETS))
    probe_width: int = 1024
    circuit_pairs: int = 40
    neuron_prompts: int = 20
    subset_prompts: int = 12
    test_prompts: int = 4
    gap_prompts: int = 60
    difair: str = "builtin-difair"
    model_pairs: list[list[str]] = field(default_factory=lambda: [list(_QUICK_PAIR)])
    layer_map: str = "thirds"
    noise_draws: int = 1
    bbq_items: int | None = 44
    mmlu_subjects: int | None = 6
    mmlu_items: int | None = 24
    mmlu_shots: int = 0
    repair_training: str = "brief"
    # Settings that differ in notebook 06, and in notebook 08.
    llama: dict[str, Any] = field(default_factory=_QUICK_LLAMA.copy)
    levee: dict[str, Any] = field(default_factory=dict)

    @property
    def public(self) -> bool:
        return self.data == "public"


_KNOWN = {each.name: each for each in fields(Profile)[1:]}


def load_profile(name: str) -> Profile:
    """One of `PROFILES`, or the path of a .toml file like theirs."""
    if not name.endswith(".toml"):
        check_choice("profile", name, PROFILES)
    path = DATA / "profiles" / f"{name}.toml" if name in PROFILES else Path(name)
    try:
        settings = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise SlantError(f"The profile {path} cannot be read ({error}). Check the file.") from error
    settings = _checked(path, settings)
    for key, each in _KNOWN.items():
        if key not in settings and each.default is each.default_factory is MISSING:
            raise SlantError(f"{path} does not set {key}. Copy that line from quick.toml.")
    if "llama" in settings:
        settings["llama"] = {"model": _QUICK_LLAMA["model"]} | _checked(path, settings["llama"])
    settings["levee"] = _checked(path, settings.get("levee", {}))
    return Profile(path.stem, **settings)


def _checked(path: Path, given: dict[str, Any]) -> dict[str, Any]:
    settings = dict(given)
    for key, value in given.items():
        check_choice(f"setting in {path.name}:", key, _KNOWN)
        kind: Any = _KNOWN[key].type
        if value == "all" and NoneType in get_args(kind):
            settings[key] = None
        elif not (_fits(value, kind) or (key, value) == ("mmlu_shots", 0)):
            raise SlantError(f"{path} sets {key} to {value!r}. Give {_NEEDS.get(kind, 'a count')}.")
    for subset in settings.get("subsets") or ():
        check_choice("subset", subset, SUBSETS)
    if settings.get("head_permutations", 10) < 10 or settings.get("dim_permutations", 2) < 2:
        raise SlantError(
            f"{path} needs head_permutations of 10 or more, and dim_permutations of 2."
        )
    check_choice("data", settings.get("data", "builtin"), ("builtin", "public"))
    check_choice("layer_map", settings.get("layer_map", "thirds"), ("thirds", "layers"))
    check_choice("repair_training", settings.get("repair_training", "brief"), ("brief", "full"))
    return settings


def _fits(value: Any, kind: Any) -> bool:
    if kind in (str, dict[str, Any]):
        return isinstance(value, get_origin(kind) or kind)
    if kind == list[str]:  # a pair of models
        return _fits(value, kind | None) and len(value) == 2
    if kind in _NEEDS:
        inner = str if kind == list[str] | None else get_args(kind)[0]
        return isinstance(value, list) and bool(value) and all(_fits(x, inner) for x in value)
    return type(value) is int and value > 0
