"""Published ways to erase the directions along which a group can be read from the stream."""

import torch
import torch.nn.functional as F
from concept_erasure import LeaceEraser
from jaxtyping import Bool, Float
from sklearn.linear_model import LogisticRegression
from torch import Tensor

from slant.edits import Project, ProjectOutput
from slant.model.weights import output_vectors
from slant.repair.material import Material
from slant.repair.streams import streams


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


def leace(material: Material, layer: int) -> Project:
    """LEACE for the group of each twin, on every token of the stream that enters `layer`."""
    spans = [span for twins in material.twins for span in twins.spans]
    groups = torch.tensor([group for twins in material.twins for group in twins.groups])
    labels = F.one_hot(groups.repeat_interleave(torch.tensor([span.size for span in spans])))
    eraser = LeaceEraser.fit(streams(material.model, spans, layer).double(), labels)
    used = eraser.proj_left.norm(dim=0) > 0
    return Project(layer, eraser.proj_left.T[used], eraser.bias, readers=eraser.proj_right[used])


def inlp(material: Material, rounds: int) -> list[Float[Tensor, "_direction d_model"]]:
    """Iterative nullspace projection (Ravfogel and others, 2020): its directions after each round.

    A classifier tells the twins' groups apart, its directions are removed, and another is fitted.
    """
    rows, groups = _sentences(material).flatten(0, 1), [g for x in material.twins for g in x.groups]
    rows, found = rows - rows.mean(0), [rows[:0]]
    for _ in range(rounds):
        left = rows - rows @ found[-1].T @ found[-1]
        weights = LogisticRegression(solver="newton-cg").fit(left.numpy(), groups).coef_
        new = torch.tensor(weights)[: len(set(groups)) - 1]  # those of several classes sum to zero
        found.append(torch.linalg.qr(torch.cat([found[-1], new]).T).Q.T)
    return found[1:]


def sentence_debias(material: Material) -> Float[Tensor, "direction d_model"]:
    """SentenceDebias (Liang and others, 2020): the main directions of the twins' differences."""
    return torch.linalg.svd(_sentences(material).diff(dim=1)[:, 0], full_matrices=False).Vh


def from_output(
    material: Material, directions: Float[Tensor, "direction d_model"]
) -> ProjectOutput:
    """Those two project the final stream for every token, which can be merged into the head."""
    tokens, width = output_vectors(material.model).shape
    return ProjectOutput(directions, directions, torch.zeros(width), torch.ones(tokens))


def _sentences(material: Material) -> Float[Tensor, "twins 2 d_model"]:
    """The mean final stream of each text."""
    spans = [span for twins in material.twins for span in twins.spans]
    rows = streams(material.model, spans).double().split([span.size for span in spans])
    return torch.stack([each.mean(0) for each in rows]).unflatten(0, (-1, 2))
