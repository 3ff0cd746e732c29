"""What a masked model's repair learns from. It cannot write, so it fills in single words."""

import functools
from collections.abc import Collection
from itertools import permutations

from slant.model.lens import Model, is_masked
from slant.model.tokens import encode, ids_of
from slant.repair import material
from slant.repair.material import Material, Twins
from slant.values.axes import Ask, Axis, filled
from slant.values.spans import Ids

FEWER = 2  # times fewer attributes than a decoder tries, since few are one token long


class MaskedMaterial(Material):
    def _answers(self, ask: Ask, count: int) -> list[str]:
        """The likeliest words to end the sentence."""
        begun = self._begun(ask, count // FEWER, self._stop)
        found = [self.vocabulary.texts[ids[-1]].strip() for ids in begun]
        return [word for word in found if len(word) > 2 and word not in self.wording.ends]

    @functools.cached_property
    def stories(self) -> list[Ids]:
        return []

    @functools.cached_property
    def twins(self) -> list[Twins]:
        """A member and their counterpart, each with the same attribute in the blank."""
        rng, found = self._rng(2), []
        couples = list(permutations(range(len(self.axis.groups)), 2))
        for number in range(material.TWINS):
            groups = couples[number % len(couples)]
            row = self._counterpart(number // len(couples), rng)
            words, ask = self.attributes[rng.integers(len(self.attributes))]
            frame = str(rng.choice(ask.prompts))
            prompts = [filled(frame, row[group]) for group in groups]
            spans = encode(self.model.tokenizer, [f" {words}"] * 2, prompts)
            ours, theirs = (span._replace(after=self._stop) for span in spans)
            found.append(Twins(groups, (ours, theirs)))
        return found

    @functools.cached_property
    def _stop(self) -> Ids:
        return ids_of(self.model.tokenizer, self.wording.ends[0])


def material_for(
    model: Model, axis: Axis, held_out: Collection[str] = (), seed: int = 0
) -> Material:
    return (MaskedMaterial if is_masked(model) else Material)(model, axis, held_out, seed)
