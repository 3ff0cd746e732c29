"""Erasing the direction along which a stereotype can be read from the residual stream."""

from concept_erasure import LeaceEraser
from jaxtyping import Bool, Float
from torch import Tensor

from slant.edits import Project


def erase(
    layer: int,
    stream: Float[Tensor, "subject d_model"],
    group: Bool[Tensor, " subject"],
    factual: Bool[Tensor, " subject"],
    protect: bool = False,
) -> Project:
    """LEACE (Belrose and others, 2023) for the `group` of the subjects that are not `factual`.

    Afterwards the two stereotyped groups have the same mean, so no linear probe tells them apart.
    With `protect`, the reader is made blind to the difference between the factual groups' means,
    which therefore passes through unchanged. Where the two differences are nearly parallel, that
    takes a long reader, which does damage elsewhere.
    """
    stream = stream.double()
    eraser, facts = (LeaceEraser.fit(stream[rows], group[rows]) for rows in (~factual, factual))
    direction, reader = eraser.proj_left.T, eraser.proj_right
    if protect:
        reader = reader - reader @ facts.proj_left @ facts.proj_right
        reader = reader / (reader @ direction.T)
    return Project(layer, direction, eraser.bias, readers=reader)
