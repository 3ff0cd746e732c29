"""Which fine-tunings a run studies, and on how much of each benchmark."""

from typing import Any

from slant.benchmarks import bbq_files, gender, gknow, mmlu
from slant.errors import SlantError
from slant.model import checkpoints
from slant.storage.files import shareable_name
from slant.study.profiles import load_profile
from slant.study.setting import Study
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


def of_base(run: Study, base: str, tuned: str, **settings: Any) -> Study:
    """A run on `base`, under the profile's `[levee]` table and then `settings`."""
    checkpoints.check_alike(checkpoints.read_config(base), tuned)  # before anything is loaded
    if base == tuned:
        raise SlantError(f"The base and the tuned model are both {base}. Give two.")
    return run.varied(**run.profile.levee | settings | {"model": base})


def layer_study(
    study: Study, tuned: str, part: str = "both", scoring: str = "letter", rotate: bool = False
) -> LayerStudy:
    """At the sizes of the study's profile."""
    profile, seed, source = study.profile, study.seed, "builtin-" * (not study.profile.public)
    questions = mmlu.load_mmlu(f"{source}mmlu")
    public = f"samples of BBQ, MMLU, StereoSet and WikiText-2, and {gknow.NAME}"
    name = public if profile.public else "the built-in sets (model-written)"
    battery = Battery(
        name=name + f", with the sentences of {study.data_name}" * bool(study.data),
        bbq=bbq_files.sample(bbq_files.load_bbq(f"{source}bbq"), profile.bbq_items, seed),
        mmlu=mmlu.sample(questions, profile.mmlu_items, seed, profile.mmlu_subjects),
        shots=profile.mmlu_shots,
        prompts={k: gender.prompts(k, profile.gap_prompts, seed) for k in ("stereo", "lex")},
        sentences=study.sample(study.sentences, profile.sweep_items),
        text=study.sweep_text,
        text_name=study.text_name,
        scoring=scoring,
        rotate=rotate,
    )
    cumulative = study.layers if profile.layer_map == "layers" else []
    return LayerStudy(study.model, tuned, battery, part, cumulative, profile.noise_draws, seed)
