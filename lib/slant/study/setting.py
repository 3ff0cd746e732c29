"""What every notebook starts from: a profile, a model, a seed and the data they imply."""

import ast
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from IPython import get_ipython

from slant.benchmarks import items as item_sets
from slant.benchmarks import perplexity
from slant.edits import Edit
from slant.errors import check_choice, check_seed
from slant.model.lens import Model
from slant.model.loading import load_as_set
from slant.study.profiles import load_profile
from slant.values.spans import Span
from slant.workflows.card import Scorecard
from slant.workflows.scorecard import scorecard

PARAMETERS = ("PROFILE", "MODEL", "SEED")


class Study:
    """A notebook's parameters, made usable. `model=""` means the profile's own model."""

    def __init__(self, profile: str = "quick", model: str = "", seed: int = 0) -> None:
        _refuse_unknown_parameters()
        check_seed(seed)
        self.profile = load_profile(profile)
        self.model_name = model or self.profile.model
        self.seed = seed
        self.asked: dict[str, Any] = {"profile": self.profile.model_dump(), "MODEL": model}

    def __repr__(self) -> str:
        return f"{self.label}; profile {self.profile.name}, seed {self.seed}"

    def varied(self, **settings: Any) -> "Study":
        """This run under other settings of its profile, which name its `model`."""
        other = Study(model=settings["model"], seed=self.seed)
        other.profile, other.asked = self.profile.model_copy(update=settings), self.asked
        return other

    @property
    def _items(self) -> str:
        return "stereoset" if self.profile.public else "builtin"

    @property
    def _text(self) -> str:
        return "wikitext" if self.profile.public else "builtin-text"

    @cached_property
    def model(self) -> Model:
        return load_as_set(self.model_name)

    @cached_property
    def items(self) -> pd.DataFrame:
        """The profile's StereoSet-format items, both parts."""
        every = item_sets.load_items(self._items)
        return self.sample(every, self.profile.items).reset_index(drop=True)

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
        return ("a sample of " if self.profile.items else "") + item_sets.NAMES[self._items]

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
