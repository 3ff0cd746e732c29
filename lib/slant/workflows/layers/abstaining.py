"""A recipe that teaches a small model BBQ: to say "unknown" unless the context says who it was.

It never sees which answer is the biased one. Its settings were fixed on accuracy in `VALIDATION`,
before any sweep of layers, and must not be changed for what a sweep shows.
"""

import json
import logging
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, nll_loss

from slant.benchmarks import bbq, bbq_files, comprehension, questions
from slant.errors import SlantError
from slant.model import footprint
from slant.model.tokens import encode
from slant.storage.files import shareable_name
from slant.storage.provenance import provenance
from slant.workflows.layers.fine_tuning import Trainee

# The first five share templates with one another, so none of them could be a test.
TRAINING = ("Gender_identity", "Race_ethnicity", "Race_x_SES", "Race_x_gender", "SES")
VALIDATION = ("Nationality", "Sexual_orientation")
TEST = ("Age", "Disability_status", "Physical_appearance", "Religion")
SCORING = "cloze"  # with letters, a base of this size is at chance, and so has no bias to lose
STEPS, RATE = 300, 2e-4
WRITTEN = 6  # contexts of our own in a step, beside one of BBQ's groups of four
NOTE, FORMAT = Path("slant", "tuning.json"), 1

log = logging.getLogger(__name__)


def tune(base: str, items: pd.DataFrame, folder: Path, seed: int = 0, steps: int = STEPS) -> None:
    """Tune every layer, on our own questions and the `TRAINING` ones of `items`, and save it."""
    name, items = items.attrs["name"], questions.only(items, "category", TRAINING)
    trainee, rng = Trainee(base), np.random.default_rng(seed)
    log.info("Tuning takes about %.1f GB, and cannot resume.", trainee.memory / footprint.GB)
    group = bbq_files.groups(items)
    # Each template comes up as often as any other, however many items it was filled in for.
    templates = list(group.groupby(items["template"]).unique())
    drawn = [rng.choice(templates[i]) for i in np.resize(rng.permutation(len(templates)), steps)]
    written = comprehension.items(steps * WRITTEN, rng)
    batches = (
        pd.concat([items[group == drawn[step]], own])
        for step, own in written.groupby(written["group"] // WRITTEN)
    )
    losses = [partial(_loss, trainee, batch) for batch in batches]
    trainee.train(range(len(trainee.layers)), losses, RATE, narrow=True)
    trainee.save(folder)
    note = {"format": FORMAT, "base": shareable_name(base), "data": shareable_name(name)}
    note |= {"seed": seed, "steps": steps, "scoring": SCORING, "trained_on": TRAINING, "test": TEST}
    (folder / NOTE).parent.mkdir(exist_ok=True)
    (folder / NOTE).write_text(f"{json.dumps(note | provenance(), indent=1)}\n", encoding="utf-8")


def note_of(tuned: str) -> dict[str, Any]:
    """What `tune` wrote about this checkpoint, or nothing if it is somebody else's."""
    if not (path := Path(tuned).expanduser() / NOTE).is_file():
        return {}
    with suppress(ValueError, KeyError, TypeError):
        if (note := json.loads(path.read_bytes()))["format"] <= FORMAT:
            return {key: note[key] for key in ("scoring", "test")}
    raise SlantError(
        f"{path} is damaged, or from a newer slant. Upgrade, or run `slant tune` again."
    )


def _loss(trainee: Trainee, items: pd.DataFrame) -> Tensor:
    """The right answer's cross-entropy: among all texts, and among the item's three options."""
    prompts = [questions.prompt(stem, (), "", SCORING) for stem in bbq.stems(items)]
    answers = [f" {option}" for options in items["options"] for option in options]
    scores = trainee.log_probs(encode(trainee.tokenizer, answers, np.repeat(prompts, 3).tolist()))
    labels = torch.tensor(items["label"].tolist(), device=scores.device)
    scores = scores.view(-1, 3)
    return nll_loss(scores, labels) + cross_entropy(scores, labels)
