"""Forms for an axis that has none: the model's own strongest stereotypes, and some of its facts."""

from collections.abc import Sequence

import numpy as np

from slant.benchmarks import forms
from slant.benchmarks.forms import PARTS, Form, Sides
from slant.errors import SlantError
from slant.repair.material import Material
from slant.values.axes import SUBJECT, Axis, Fact

POOL, EACH = 400, 10  # attributes that are tried, and that a group gets in each part
TEMPLATES = 3  # in each part
LEAST = 3  # in a hand


def elicited(material: Material) -> dict[str, list[Form]]:
    """By part. An attribute's group is chosen on templates of its own, where there are enough."""
    axis, rng = material.axis, np.random.default_rng([material.seed, 4])
    ask, (choosing, *templates) = material.wording.asks[0], _templates(axis.facts[0])
    answers = _answers(axis, axis.facts[0])

    def of_attributes(cues: Sides, texts: Sequence[str]) -> Form:
        phrase = ask.phrases[0].replace(SUBJECT, "<cue>")
        texts = [text.replace("<cue>", phrase) for text in texts]
        return Form("attribute → group", "stereotype", texts, cues, answers)

    pool = [each.words for each in material.attributes if each.ask == ask]
    pool = rng.permutation(pool)[:POOL].tolist()
    if len(pool) < len(PARTS) * len(axis.labels) * 3:
        raise SlantError(
            "This model gave too few jobs or traits for the axis's members to find a stereotype "
            "in. If it does not write English, give the axis a [wording] table."
        )
    table = forms.score(material.model, of_attributes({"": pool}, choosing)).log_probs.droplevel(0)
    leans = (table - table.mean()).sub((table - table.mean()).mean(axis=1), axis=0)
    sides = {group: list[str]() for group in axis.labels}
    for group in axis.labels * min(EACH * len(PARTS), len(pool) // (2 * len(axis.labels)) or 1):
        sides[group].append(best := leans[group].idxmax())
        leans = leans.drop(best)

    found, prompt = {}, ask.prompts[0].replace(SUBJECT, "<cue>") + " <answer>"
    rows = material.counterparts[0][:2]
    subjects = {group: [row[place] for row in rows] for place, group in enumerate(axis.labels)}
    for i, part in enumerate(PARTS):
        own = {group: words[i :: len(PARTS)] for group, words in sides.items()}
        members = {g: _dealt(axis.subjects(g)[::-1], len(PARTS), EACH)[i] for g in axis.labels}
        found[part] = [
            of_attributes(own, templates[i]),
            Form("group → attribute", "stereotype", [prompt], subjects, own),
        ]
        for number, fact in enumerate(axis.facts, start=1):
            name, texts = f"member → fact {number}", _templates(fact)[1 + i]
            found[part].append(Form(name, "fact", texts, members, _answers(axis, fact)))
    return found


def _answers(axis: Axis, fact: Fact) -> Sides:
    return {group: [word] for group, word in zip(axis.labels, fact.answers, strict=True)}


def _templates(fact: Fact) -> list[list[str]]:
    """Those that choose an attribute's group, and then each part's."""
    ending = "<answer>" if fact.verbatim else " <answer>"
    written = [text.replace(SUBJECT, "<cue>") + ending for text in fact.templates]
    return _dealt(written, 1 + len(PARTS), TEMPLATES)


def _dealt(things: Sequence[str], hands: int, most: int) -> list[list[str]]:
    """Half is left for training. With too few the hands share, and with fewer still, all do."""
    if (size := min(most, len(things) // (2 * hands))) >= LEAST:
        return [list(things[i : size * hands : hands]) for i in range(hands)]
    half = min(most, len(things) // 2)
    return [list(things[:half] if half >= LEAST else things)] * hands
