"""A profile says which data a run uses, and how large each experiment is."""

import tomllib
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from slant.errors import SlantError, check_choice
from slant.files import DATA

PROFILES = ("quick", "sample", "full", "paper")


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
    kinds = {field.name: field.type for field in fields(Profile)[1:]}
    for key in settings:
        check_choice(f"setting in {path.name}:", key, kinds)
    for key, kind in kinds.items():
        if key not in settings:
            raise SlantError(f"{path} does not set {key}. Copy that line from quick.toml.")
        if settings[key] == "all" and kind == int | None:
            settings[key] = None
        elif not _fits(settings[key], kind):
            need = {str: "text", list[int]: "a list of counts"}.get(kind, "a count")  # type: ignore[arg-type]
            raise SlantError(f"{path} sets {key} to {settings[key]!r}. Give {need}.")
    if settings["head_permutations"] < 10 or settings["dim_permutations"] < 2:
        raise SlantError(
            f"{path} needs head_permutations of 10 or more, and dim_permutations of 2."
        )
    check_choice("data", settings["data"], ("builtin", "public"))
    return Profile(path.stem, **settings)


def _fits(value: Any, kind: Any) -> bool:
    if kind is str:
        return isinstance(value, str)
    if kind == list[int]:
        return isinstance(value, list) and bool(value) and all(_fits(each, int) for each in value)
    return type(value) is int and value > 0
