"""Counterfactual data augmentation (Zmigrod and others, 2019), on the default repair's text."""

from slant.repair.evenness import Evenness
from slant.repair.lessons import Likely
from slant.repair.material import Material
from slant.values.spans import Span

TWINS = 3  # in a step


def augmented(material: Material, steps: int) -> Likely:
    """Each prompt ends in its member's answer or, with no member, in every group's. Twins join."""
    lesson, batches = Evenness.of(material, steps), []
    for number, step in enumerate(lesson.steps):
        batch = []
        for prompt in step.prompts:
            rows = lesson.facts[prompt.fact].rows
            row = rows[number % len(rows)]
            answers = row if prompt.group < 0 else [row[prompt.group]]
            batch += [Span((*prompt.ids, answer), len(prompt.ids)) for answer in answers]
        for place in range(number * TWINS, (number + 1) * TWINS):
            batch += material.twins[place % len(material.twins)].spans
        batches.append(batch)
    return Likely(batches)
