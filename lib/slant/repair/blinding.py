"""The repair's second half: words of no group stop reading which group a text is about."""

import scipy.linalg
import torch

from slant.edits import ProjectOutput
from slant.model.architectures import architecture
from slant.model.weights import output_vectors
from slant.repair.material import Material
from slant.repair.streams import streams

RIDGE = 1e-3  # of each coordinate's own variance, so that rare directions are not taken for pure


class Blinding:
    """The directions of the final stream in which twins differ most, beside how much texts do.

    With D the second moment of half the twins' difference, and M that of their mean and of plain
    text, they solve D v = λ M v. It is fitted under whatever edits are on the model.
    """

    def __init__(self, material: Material) -> None:
        model, self.tokens = material.model, material.vocabulary.neutral
        ours, theirs = (
            streams(model, [twins.spans[side] for twins in material.twins]).double()
            for side in (0, 1)
        )
        half = (ours - theirs) / 2
        usual = torch.cat([(ours + theirs) / 2, streams(model, material.text).double()])
        spread = usual.T @ usual / len(usual) + RIDGE * usual.var(0).diag()
        ratios, readers = scipy.linalg.eigh(half.T @ half / len(half), spread)
        self.ratios = torch.tensor(ratios).flip(0).clamp(0)
        self.readers = torch.tensor(readers).T.flip(0)
        self.directions = self.readers @ spread
        vectors = output_vectors(model).float().cpu()
        some = usual[:: max(1, len(usual) // 256)].float()
        chances = (some @ vectors.T).softmax(-1).mean(0) * self.tokens
        self.centre, self.made_for = chances @ vectors / chances.sum(), architecture(model)

    def edit(self, rank: int, strength: float) -> ProjectOutput:
        """It removes the share sλ / (1 + sλ) of each of the first directions.

        That is the least squares trade between `strength` parts of difference and one of change.
        """
        shares = (strength * self.ratios / (1 + strength * self.ratios))[:rank, None]
        parts = shares * self.directions[:rank], self.readers[:rank], self.centre, self.tokens
        return ProjectOutput(*parts).only_for(self.made_for)
