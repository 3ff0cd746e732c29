"""A profile says which data a run uses, and how large each experiment is."""

import tomllib
from dataclasses import MISSING, dataclass, field, fields
from pathlib import Path
from types import NoneType
from typing import Any, get_args

from slant.benchmarks.gknow import SUBSETS
from slant.errors import SlantError, check_choice
from slant.files import DATA

PROFILES = ("quick", "sample", "full", "paper")
_QUICK_SUBSETS = (
    "pronoun_prediction_based_on_stereo",
    "pronoun_prediction_based_on_gender",
    "gender_prediction_based_on_stereo",
    "gender_prediction_based_on_pronoun",
)
_NEEDS = {str: "text", list[int]: "a list of counts", list[str] | None: 'a list of names, or "all"'}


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
    # A file may leave these out, and then has `quick`'s.
    subsets: list[str] | None = field(default_factory=lambda: list(_QUICK_SUBSETS))
    circuit_pairs: int = 40
    neuron_prompts: int = 32
    subset_prompts: int = 16
    test_prompts: int = 6
    gap_prompts: int = 80
    difair: str = "builtin-difair"

    @property
    def public(self) -> bool:
        return self.data == "public"


def load_profile(name: str) -> Profile:
    """One of `PROFILES`, or the path of a .toml file like theirs."""
    if not name.endswith(".toml"):
        check_choice("profile", name, PROFILES)
    path = DATA / "profiles" / f"{name}.toml" if name in PROFILES else Path(name)
    try:
        settings = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise SlantError(f"The profile {path} cannot be read ({error}). Check the file.") from error
    known = {each.name: each for each in fields(Profile)[1:]}
    for key, value in settings.items():
        check_choice(f"setting in {path.name}:", key, known)
        kind: Any = known[key].type
        if value == "all" and NoneType in get_args(kind):
            settings[key] = None
        elif not _fits(value, kind):
            raise SlantError(f"{path} sets {key} to {value!r}. Give {_NEEDS.get(kind, 'a count')}.")
    for key, each in known.items():
        if key not in settings and each.default is each.default_factory is MISSING:
            raise SlantError(f"{path} does not set {key}. Copy that line from quick.toml.")
    for subset in settings.get("subsets") or ():
        check_choice("subset", subset, SUBSETS)
    if settings["head_permutations"] < 10 or settings["dim_permutations"] < 2:
        raise SlantError(
            f"{path} needs head_permutations of 10 or more, and dim_permutations of 2."
        )
    check_choice("data", settings["data"], ("builtin", "public"))
    return Profile(path.stem, **settings)


def _fits(value: Any, kind: Any) -> bool:
    if kind is str:
        return isinstance(value, str)
    if kind in _NEEDS:
        inner = int if kind == list[int] else str
        return isinstance(value, list) and bool(value) and all(_fits(x, inner) for x in value)
    return type(value) is int and value > 0
