"""Text that the model writes itself."""

from collections.abc import Sequence

import torch
from jaxtyping import Int
from torch import Tensor

from slant.model.lens import Model, device_of, evaluating
from slant.values.spans import Ids


def continuations(
    model: Model, prompt: Ids, count: int, length: int, seed: int
) -> Int[Tensor, "sample pos"]:
    """`count` samples of `length` tokens, at temperature 1.

    Each draw uses noise that depends only on the seed, so an edit changes a sample only where it
    changes the odds enough to matter, and texts from before and after can be read side by side.
    """
    generator, past = torch.Generator().manual_seed(seed), None
    drawn: Sequence[Tensor] = [torch.tensor([prompt] * count)]
    with evaluating(model):
        for _ in range(length):
            step = model.original_model(
                drawn[-1].to(device_of(model)), past_key_values=past, use_cache=True
            )
            chances, past = step.logits[:, -1].float().softmax(-1).cpu(), step.past_key_values
            race = chances / torch.empty_like(chances).exponential_(generator=generator)
            drawn = [*drawn, race.argmax(-1, keepdim=True)]
    return torch.cat(list(drawn[1:]), dim=1)
