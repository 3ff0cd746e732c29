"""An edit of the output head, after which some tokens no longer read some directions."""

from dataclasses import dataclass
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor

from slant.edits.base import Edit, Values, frozen
from slant.errors import SlantError
from slant.model.lens import Model
from slant.model.weights import check_raw, output_vectors


@dataclass(frozen=True, init=False, eq=False, repr=False)
class ProjectOutput(Edit):
    """Take (h · readers[i]) × directions[i] from the normed final stream h, as `tokens` see it.

    `tokens` has a share for each token of the vocabulary: 1 to be edited, and 0 to stay. What the
    `centre`, an output vector, reads is left to all, so that edited tokens do not rise or fall
    together. The edit is merged into the head, which is untied from the embeddings.
    """

    directions: Float[Tensor, "direction d_model"]
    readers: Float[Tensor, "direction d_model"]
    centre: Float[Tensor, "1 d_model"]
    tokens: Float[Tensor, "1 d_vocab"]

    def __init__(self, directions: Any, readers: Any, centre: Any, tokens: Any) -> None:
        given = {"directions": directions, "readers": readers, "centre": centre, "tokens": tokens}
        vars(self).update({name: frozen(values, name) for name, values in given.items()})
        if not (
            self.readers.shape == self.directions.shape
            and self.centre.shape == (1, self.readers.shape[1])
            and len(self.tokens) == 1
        ):
            raise SlantError(
                "Give one reader for each direction, a centre as long as each of them, and one "
                "share for each token."
            )

    def __repr__(self) -> str:
        tokens = self.tokens.count_nonzero().item()
        return f"ProjectOutput(directions={len(self.directions)}, tokens={tokens})"

    def scaled(self, factor: float) -> "ProjectOutput":
        new = ProjectOutput(factor * self.directions, self.readers, self.centre, self.tokens)
        return new.only_for(*self.made_for)

    def output_vectors(self, model: Model) -> Float[Tensor, "d_vocab d_model"]:
        check_raw(model)
        old, ours = (
            output_vectors(model).float().cpu(),
            (self.tokens.shape[1], self.centre.shape[1]),
        )
        if old.shape != ours:
            raise SlantError(
                f"{self} is for {ours[0]} tokens of {ours[1]} coordinates, and this model has "
                f"{old.shape[0]} of {old.shape[1]}. Use the model that it was made for."
            )
        along = old @ self.directions.T - self.centre @ self.directions.T
        return torch.addmm(old, self.tokens.T * along, self.readers, alpha=-1)

    def random_like(self, cfg: Any, seed: int, values: Values = None) -> Edit:
        """It reads the same, and takes as much away, in random directions."""
        noise = torch.randn(cfg.d_model, cfg.d_model, generator=torch.Generator().manual_seed(seed))
        directions = self.directions @ torch.linalg.qr(noise).Q
        return ProjectOutput(directions, self.readers, self.centre, self.tokens)
