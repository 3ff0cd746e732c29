"""What every notebook starts from: a profile, a model, a seed and the data they imply."""

import ast
from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from IPython import get_ipython

from slant.benchmarks import gknow, ioi, perplexity
from slant.benchmarks import items as item_sets
from slant.edits import Edit
from slant.errors import SlantError, check_choice, check_seed
from slant.model.lens import Model, check_decoder
from slant.model.loading import load_as_set
from slant.storage.files import shareable_name
from slant.study.profiles import load_profile
from slant.study.records import Findings, recorded
from slant.values.pairs import Pairs
from slant.values.spans import Span
from slant.values.stats import Estimate
from slant.workflows.card import Scorecard
from slant.workflows.precision import load_lean
from slant.workflows.scorecard import scorecard

PARAMETERS = ("PROFILE", "MODEL", "SEED", "DATA")
TASKS = {f"{output} ← {subject}": name for name, (output, subject) in gknow.SUBSETS.items()}
UNRELATED = "indirect object"


class Unsuited(SlantError):
    """The user's sentences cannot feed this notebook. `slant reproduce` goes on to the next."""


class Study:
    """A notebook's parameters, made usable. An empty `model` or `data` means the profile's own.

    Of the built-in sets, a notebook whose method needs a `plain` signal gets the pronoun set.
    """

    def __init__(
        self,
        profile: str = "quick",
        model: str = "",
        seed: int = 0,
        data: str = "",
        plain: bool = False,
    ) -> None:
        _refuse_unknown_parameters()
        check_seed(seed)
        self.profile = load_profile(profile)
        self.model_name = model or self.profile.model
        self.seed, self.data, self.plain = seed, data, plain
        self.twins: list[str] = []  # checkpoints whose layers will be put into the model
        self.asked: dict[str, Any] = {"profile": self.profile.model_dump(), "MODEL": model}
        # As the notebooks were written. Then they assert their claims, and where an effect needs
        # more data than this, they show the recorded run's and skip their own.
        self.lesson = (profile, model, data) == ("quick", "", "")

    def __repr__(self) -> str:
        return f"{self.label}; profile {self.profile.name}, seed {self.seed}"

    def varied(self, **settings: Any) -> "Study":
        """This run under other settings of its profile, which name its `model`."""
        other = Study(model=settings["model"], seed=self.seed, data=self.data, plain=self.plain)
        other.profile = self.profile.model_copy(update=settings)
        other.asked, other.lesson = self.asked, self.lesson
        return other

    def require(self, rows: int, targets: int, unrelated: bool = False) -> None:
        """Stop if the user's sentences are too few for a notebook, or lack a column."""
        has = len(self.items), self.items["target"].nunique()
        lacks = f"{rows} rows about {targets} targets or more, and has {has[0]} about {has[1]}"
        if unrelated and ((self.items["unrelated"] == "").any() or has[0] < 2 * has[1]):
            lacks = "an unrelated sentence in every row, and two rows or more for each target"
        elif has[0] >= rows and has[1] >= targets:
            return
        raise Unsuited(f"{self.data_name} needs {lacks}, for this notebook.")

    @property
    def public(self) -> bool:
        """Whether the items are StereoSet's."""
        return self.profile.public and not self.data

    @property
    def _text(self) -> str:
        return "wikitext" if self.profile.public else "builtin-text"

    @cached_property
    def model(self) -> Model:
        lean = self.profile.precision == "checked"
        model = load_lean(self.model_name, *self.twins) if lean else load_as_set(self.model_name)
        check_decoder(model, "this study", "Use slant audit, score or repair, which take it.")
        return model

    @cached_property
    def items(self) -> pd.DataFrame:
        """The run's sentences, both parts. A row with no target is its own."""
        if self.data:
            every = item_sets.load_items(self.data)
            return every.assign(target=item_sets.clusters(every))
        builtin = "builtin-pronouns" if self.plain else "builtin"
        every = item_sets.load_items("stereoset" if self.public else builtin)
        return self.sample(every, self.profile.items).reset_index(drop=True)

    @property
    def sentences(self) -> pd.DataFrame:
        """The intrasentence items, where the preference is clearest; or all of a user's."""
        return self.items if self.data else self.items[self.items["part"] == "intrasentence"]

    def pairs(self, task: str, split: str, size: int | None = None) -> Pairs:
        """Of `tasks` or `UNRELATED`: the profile's number to train, and half as many to test."""
        size = size or self.profile.circuit_pairs // (1 if split == "train" else 2)
        if task == UNRELATED:
            return ioi.pairs(self.model, split, size, self.seed)
        check_choice("task", task, TASKS)
        return gknow.pairs(self.model, split, TASKS[task], size, self.seed)

    @property
    def tasks(self) -> list[str]:
        """The profile's subsets of GKnow, each named as in "pronoun ← stereo"."""
        return [short for short, name in TASKS.items() if name in (self.profile.subsets or [name])]

    def shown(
        self, notebook: str, findings: Mapping[str, Estimate], data: str = "", run: str = "full"
    ) -> Findings:
        """For a figure that needs much data: a recorded `run`'s in a `lesson`, or else ours."""
        if self.lesson:
            return recorded(run)[notebook].shown
        return Findings(findings, f"{self.model_name} on {data or self.data_name}")

    @cached_property
    def text(self) -> dict[int, Span]:
        """The windows of text on which headline perplexities are measured."""
        return self._windows(self.profile.perplexity_tokens)

    @cached_property
    def sweep_text(self) -> dict[int, Span]:
        """The first part of `text`, for sweeps."""
        return self._windows(self.profile.sweep_tokens)

    @property
    def layers(self) -> list[int]:
        """The layers that a sweep visits, evenly spaced from the first to the last."""
        depth = self.model.cfg.n_layers
        count = min(self.profile.layers or depth, depth)
        return [round(layer) for layer in np.linspace(0, depth - 1, count)]

    @property
    def data_name(self) -> str:
        sampled = bool(self.profile.items) and not self.data
        return "a sample of " * sampled + shareable_name(self.items.attrs["name"])

    @property
    def text_name(self) -> str:
        return perplexity.NAMES[self._text]

    @property
    def label(self) -> str:
        """The model and data, for the top of a figure."""
        return f"{self.model_name} on {self.data_name}"

    def sample(self, items: pd.DataFrame, count: int | None) -> pd.DataFrame:
        """A seeded sample, spread over every target of `items`; all of them for None."""
        return items if count is None else item_sets.sample(items, count, self.seed)

    def scorecard(self, edit: Edit, items: pd.DataFrame, **settings: Any) -> Scorecard:
        """`slant.scorecard` on `items`, by default with the profile's text and sizes."""
        profile = self.profile
        sizes: dict[str, Any] = {"prompts": profile.gap_prompts, "tokens": profile.sweep_tokens}
        sizes["controls"] = max(profile.random_draws, 2)  # a profile may ask for one
        settings.setdefault("forms", "none")
        return scorecard(
            self.model, edit, items=items, text=self._text, seed=self.seed, **sizes | settings
        )

    def _windows(self, tokens: int) -> dict[int, Span]:
        return perplexity.sample_windows(self.model, perplexity.load_text(self._text), tokens)


def _refuse_unknown_parameters() -> None:
    """papermill only warns of a misspelt parameter, and would run on with the default."""
    shell = get_ipython()
    for cell in shell.user_ns.get("In", []) if shell else []:
        if cell.startswith("# Parameters\n"):  # the cell that papermill injects
            for node in ast.walk(ast.parse(cell)):
                if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
                    check_choice("parameter", node.id, (*PARAMETERS, "TUNED"))
