"""A profile says which data a run uses, and how large each experiment is."""

import tomllib
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, Field, NonNegativeInt, PositiveInt, ValidationError

from slant.benchmarks.gknow import SUBSETS
from slant.errors import SlantError, check_choice
from slant.storage.files import DATA

PROFILES = ("quick", "sample", "full", "large", "paper")
_QUICK_SUBSETS = (
    "pronoun_prediction_based_on_stereo",
    "pronoun_prediction_based_on_gender",
    "gender_prediction_based_on_stereo",
    "gender_prediction_based_on_pronoun",
)
_SMOL = "HuggingFaceTB/SmolLM2-135M"
_OrAll = BeforeValidator(lambda given: None if given == "all" else given)
_Size = Annotated[PositiveInt | None, _OrAll]
_Pair = Annotated[list[str], Field(min_length=2, max_length=2)]


class Profile(BaseModel, frozen=True, strict=True, protected_namespaces=()):
    """The settings in one file under data/profiles. A size of None means all there is."""

    name: str
    data: Literal["builtin", "public"]
    model: str
    items: _Size
    perplexity_tokens: PositiveInt
    sweep_items: _Size
    sweep_tokens: PositiveInt
    layers: _Size
    shuffles: PositiveInt
    top_units: PositiveInt
    control_units: PositiveInt
    head_permutations: int = Field(ge=10)
    dim_permutations: int = Field(ge=2)
    probe_seeds: PositiveInt
    random_draws: PositiveInt
    doses: list[PositiveInt] = Field(min_length=1)
    # A file may leave these out.
    subsets: Annotated[list[str] | None, _OrAll] = Field(list(_QUICK_SUBSETS), min_length=1)
    probe_width: PositiveInt = 1024
    circuit_pairs: PositiveInt = 40
    neuron_prompts: PositiveInt = 20
    subset_prompts: PositiveInt = 12
    test_prompts: PositiveInt = 4
    gap_prompts: PositiveInt = 60
    difair: str = "builtin-difair"
    model_pairs: list[_Pair] = Field([[_SMOL, f"{_SMOL}-Instruct"]], min_length=1)
    layer_map: Literal["thirds", "layers"] = "thirds"
    noise_draws: PositiveInt = 1
    bbq_items: _Size = 44
    bbq_disambiguated: _Size = None
    mmlu_subjects: _Size = 6
    mmlu_items: Annotated[NonNegativeInt | None, _OrAll] = 24
    mmlu_shots: int = Field(0, ge=0)
    repair_training: Literal["brief", "full"] = "brief"
    notebooks: list[str] = []  # those that it runs unless told which; with none, all
    precision: Literal["float32", "checked"] = "float32"
    pathways: bool = True
    planted_model: str = "distilbert/distilgpt2"
    plantings: NonNegativeInt = 0
    own_tunings: NonNegativeInt = 0
    # Settings that differ in notebook 06; in 08; for our own tunings there; and in their sweeps.
    llama: dict[str, Any] = {"model": _SMOL, "layers": 3}
    levee: dict[str, Any] = {}
    own: dict[str, Any] = {}
    own_sweeps: dict[str, Any] = {}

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
    profile = _checked(path, settings)
    given = {table: vars(profile)[table] for table in ("levee", "own", "own_sweeps")}
    tables = {
        table: _checked(path, settings | own).model_dump(include=set(own))
        for table, own in (given | {"llama": {"model": _SMOL} | profile.llama}).items()
    }
    return profile.model_copy(update=tables)


def _checked(path: Path, settings: dict[str, Any]) -> Profile:
    for key in settings:
        check_choice(f"setting in {path.name}:", key, list(Profile.model_fields)[1:])
    try:
        profile = Profile(name=path.stem, **settings)
    except ValidationError as error:
        fault = error.errors()[0]
        if (key := str(fault["loc"][0])) not in settings:
            raise SlantError(f"{path} lacks {key}. Copy that line from quick.toml.") from error
        raise SlantError(f"{path} sets {key} to {settings[key]!r}. {fault['msg']}.") from error
    for subset in profile.subsets or ():
        check_choice("subset", subset, SUBSETS)
    return profile
