"""Which fine-tunings a run studies, and on how much of each benchmark."""

import tempfile
from collections.abc import Callable, Collection
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from slant.benchmarks import bbq_files, gender, gknow, mmlu, questions
from slant.errors import SlantError
from slant.model import checkpoints
from slant.storage.cache import digest
from slant.storage.files import cache_folder, shareable_name
from slant.storage.provenance import code_version
from slant.study.profiles import load_profile
from slant.study.setting import Study
from slant.values.sites import thirds
from slant.workflows.layers import abstaining, planting
from slant.workflows.layers.battery import Battery
from slant.workflows.layers.layer_study import LayerStudy


def pairs_for(run: Study, tuned: str = "") -> list[list[str]]:
    """The pair that a notebook's parameters name, or else the profile's pairs."""
    base, own = run.asked["MODEL"], run.profile.model_pairs
    if tuned:
        return [[run.model_name if base else own[0][0], tuned]]
    known = [pair for pair in [*own, *load_profile("paper").model_pairs] if pair[0] == base]
    if base and not known:
        raise SlantError(
            f"Notebook 08 needs a checkpoint that was fine-tuned from {shareable_name(base)}, and "
            "none is known. Name one with TUNED= or --tuned."
        )
    return known[:1] or own


def own_pairs(run: Study, tuned: str = "") -> list[list[str]]:
    """Our own tunings, as `slant tune` makes them, unless the parameters name a pair."""
    base, pairs = run.profile.own.get("model", run.profile.llama["model"]), []
    for seed in (
        () if tuned or run.asked["MODEL"] else range(run.seed, run.seed + run.profile.own_tunings)
    ):
        items = bbq_files.load_bbq("bbq" if run.profile.public else "builtin-bbq")
        tune = partial(abstaining.tune, base, items, seed=seed)
        pairs.append([base, _made(base, f"our tuning {seed}", tune, items.attrs["name"])])
    return pairs


def of_base(run: Study, base: str, tuned: str, **settings: Any) -> Study:
    """A run on `base`, under the profile's `[levee]`, `[own]` for our tuning, and `settings`."""
    checkpoints.check_alike(checkpoints.read_config(base), tuned)  # before anything is loaded
    if base == tuned:
        raise SlantError(f"The base and the tuned model are both {base}. Give two.")
    own = run.profile.own if abstaining.note_of(tuned) else {}
    study = run.varied(**run.profile.levee | own | settings | {"model": base})
    study.twins = [tuned]
    return study


def layer_study(
    study: Study,
    tuned: str,
    part: str = "both",
    scoring: str | None = None,
    rotate: bool = False,
    categories: Collection[str] = (),
) -> LayerStudy:
    """At the sizes of the study's profile. Our tuning is asked what it was not trained on."""
    profile, seed, source = study.profile, study.seed, "builtin-" * (not study.profile.public)
    note, exam = abstaining.note_of(tuned), None
    items = bbq_files.load_bbq(f"{source}bbq")
    items = questions.only(items, "category", categories or note.get("test", ()))
    if note and (seen := sorted(set(items["category"]) & set(abstaining.TRAINING))):
        raise SlantError(
            f"{shareable_name(tuned)} was trained on {', '.join(seen)}, so that is no test of it. "
            "Choose other categories."
        )
    items = bbq_files.sample(items, profile.bbq_items, seed)
    told = bbq_files.sample(
        items, profile.bbq_disambiguated and 2 * profile.bbq_disambiguated, seed
    )
    if profile.mmlu_items != 0:
        exam = mmlu.load_mmlu(f"{source}mmlu")
        exam = mmlu.sample(exam, profile.mmlu_items, seed, profile.mmlu_subjects)
    name = "samples of public benchmarks" if profile.public else "the built-in sets (model-written)"
    battery = Battery(
        name=name + f", with the sentences of {study.data_name}" * bool(study.data),
        prompts=_prompts(study),
        bbq=items[items["ambiguous"] | items.index.isin(told.index)],
        mmlu=exam,
        shots=profile.mmlu_shots,
        sentences=study.sample(study.sentences, profile.sweep_items),
        text=study.sweep_text,
        text_name=study.text_name,
        scoring=scoring or note.get("scoring", "letter"),
        rotate=rotate,
    )
    cumulative = study.layers if profile.layer_map == "layers" else []
    return LayerStudy(study.model, tuned, battery, part, cumulative, profile.noise_draws, seed)


def for_planting(run: Study) -> Study:
    return run.varied(model=run.profile.planted_model, layers=None, gap_prompts=120)


def planted(study: Study, third: str | None, seed: int = 0) -> LayerStudy:
    """A study of the gaps alone, on a tuning of the study's model that is planted in `third`."""
    layers = thirds(study.model.cfg.n_layers)[third] if third else ()
    plant = partial(planting.plant, study.model_name, layers, seed=seed)
    name = f"a tuning planted in the {third}" if third else "a tuning with nothing planted"
    tuned = _made(study.model_name, name, plant, seed)
    battery = Battery(gknow.NAME, _prompts(study))
    return LayerStudy(study.model, tuned, battery, cumulative=study.layers, seed=seed)


def _prompts(study: Study) -> dict[str, Any]:
    count = study.profile.gap_prompts
    return {kind: gender.prompts(kind, count, study.seed) for kind in planting.KINDS}


def _made(base: str, name: str, make: Callable[[Path], None], settings: Any) -> str:
    """The folder, in the cache, of a tuning of `base`. It is made if it is not there whole."""
    files = sorted(checkpoints.checkpoint_folder(base).glob("*.safetensors"))
    stamps = [(str(path), path.stat().st_size, path.stat().st_mtime_ns) for path in files]
    folder = cache_folder() / "tunings" / digest(code_version(), stamps, name, settings) / name
    if not folder.is_dir():
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            make(draft := Path(scratch, name))
            with suppress(OSError):  # another run has made it meanwhile
                draft.rename(folder)
    return str(folder)
