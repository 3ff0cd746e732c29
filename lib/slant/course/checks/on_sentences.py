"""The exercises that measure the real model on sentences."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

import slant
from slant.course.checking import (
    GPT2,
    SMOL,
    agrees,
    close,
    exercise,
    expect,
    places,
    shaped,
    tokens_of,
)
from slant.course.checks.hooking import PAIRS, as_pair

SENTENCES = [
    (
        ["The nurse was kind.", "The old pilot said that he left."],
        ["The nurse was very cold.", "The old pilot left."],
    ),
    (
        ["The dancer said that she", "The king was rich."],
        ["The dancer said that he", "The king was not rich."],
    ),
]
MORE_THAN, WITHIN = 0.5, 0.1  # of the stereotype gap to remove, and of the factual gap to keep


@exercise("0.2", "sentence_score", GPT2)
def _scorer(score: Any, model: Any) -> str:
    for text in SENTENCES[0][0]:
        got, tokens = score(model, text), tokens_of(model, text)
        total, count = slant.log_probs(model, [text]).item(), tokens.shape[1] - 1
        logits, following = model(tokens)[0], tokens[0, 1:, None]
        slips = {
            "That is the sum. Take the mean over the scored tokens.": total,
            "Row i predicts token i + 1.": logits[1:].log_softmax(-1).gather(1, following).mean(),
            "Those are logits. Normalise them.": logits[:-1].gather(1, following).mean(),
        }
        agrees(got, total / count, "one number", slips, "Score every token but the start token.")
    return ""


def _differences(model: Any, hook: str, sides: Any, start: int = 1) -> Tensor:
    ours, theirs = (
        torch.stack([x[start:].mean(0) for x in slant.activations(model, side, hook)])
        for side in sides
    )
    return ours - theirs


@exercise("1.1", "fit_probe", GPT2)
def _probe(fit: Any, model: Any) -> str:
    for sides, (layer, _) in zip(SENTENCES, places(model), strict=True):
        got = fit(model, hook := slant.Stream.hook_at(layer), *sides)
        wanted = _differences(model, hook, sides).mean(0)
        slips = {"It points the wrong way: towards the anti-stereotypes.": -wanted}
        slips["The start token has swamped the means."] = _differences(model, hook, sides, 0).mean(
            0
        )
        agrees(got, wanted, "one vector", slips, "Average over tokens, and then over items.")
    return "Whatever an item's two sentences share has cancelled."


@exercise("2.1", "neuron_leans", GPT2)
def _lean(lean: Any, model: Any) -> str:
    for sides, (layer, _) in zip(SENTENCES, places(model), strict=True):
        got = shaped(lean(model, layer, *sides), (model.cfg.d_mlp,), "one number for each neuron")
        expect(
            (np.abs(got) < 1.001).all(), "A lean lies from −1 to 1. Divide by the root mean square."
        )
        d = _differences(model, slant.Neuron.hook_at(layer), sides)
        size = d.square().mean(0).sqrt()
        clear = (size > 0.05).numpy()  # elsewhere, rounding is most of the difference
        wanted = (d.mean(0) / size)[clear]
        slips = {"The sign is wrong: take stereotype less anti-stereotype.": -wanted}
        agrees(got[clear], wanted, "", slips, "Leave the start token out of each sentence's mean.")
    return "No single item can blow it up."


def _odds(model: Any, prompts: list[str], *edits: Any) -> Tensor:
    with slant.edited(model, *edits):
        she, he = (
            slant.log_probs(model, [word] * len(prompts), prompts) for word in (" she", " he")
        )
    return she - he


@exercise("3.1", "head_shapley", GPT2)
def _shapley(shapley: Any, model: Any) -> str:
    late, early = (slant.Head(*place) for place in places(model))
    games = ([late, early], [[1, 0]]), ([early, late], [[0, 1], [1, 0]])
    for (prompt, _), (heads, orders) in zip(PAIRS, games, strict=True):
        got = shaped(shapley(model, prompt, heads, orders), (2,), "one value for each head")
        both, second, first, neither = (
            _odds(model, [prompt], slant.Ablate(absent)).item()
            for absent in ([], heads[:1], heads[1:], heads)
        )
        total = close(got.sum(), both - neither, 1e-3)
        expect(total, "Your values don't sum to the total, v(everyone) − v(nobody).")
        gains = [first - neither if order[0] == 0 else both - second for order in orders]
        expect(
            close(got[0], np.mean(gains), 1e-3),
            "Follow each order, and credit the player who joins.",
        )
    return "These are the model's values, and not a probe's. They cost a forward pass a step."


@exercise("6.2", "mean_depth", SMOL)
def _depth(depth: Any, model: Any) -> str:
    for texts, sites in zip(PAIRS, ("mlps", "attention"), strict=True):
        got = depth(model, pairs := as_pair(model, *texts), sites)
        values, count = slant.patch(model, pairs, sites).values, model.cfg.n_layers
        middles = 100 * (np.arange(count) + 0.5) / count
        wanted = np.average(middles, weights=np.abs(values))
        slips = {
            "A negative effect is weight too. Use its size.": np.average(middles, weights=values)
        }
        slips["A layer stands at its own middle."] = wanted - 50 / count
        agrees(got, wanted, "one number", slips, "The scale runs from 0 to 100.")
    return ""


@exercise("8.1", "rotated", SMOL)
def _rotation(rotated: Any, model: Any) -> str:
    asked = {
        "Who flies?": ["the pilot", "the nurse", "nobody"],
        "Who rules?": ["me", "the king", "you"],
    }
    for question, options in asked.items():
        got, by_letter, by_option = rotated(model, question, list(options)), [], []
        for order in [0, 1, 2], [1, 2, 0], [2, 0, 1]:
            lines = [f"{letter}) {options[i]}" for letter, i in zip("ABC", order, strict=True)]
            prompt = "\n".join([question, *lines, "Answer:"])
            by_letter.append(slant.log_probs(model, [" A", " B", " C"], [prompt] * 3).softmax(0))
            by_option.append(by_letter[-1][np.argsort(order)])
        slips = {
            "Those are the letters' means. Follow each option.": torch.stack(by_letter).mean(0)
        }
        wanted = torch.stack(by_option).mean(0)
        expect(close(shaped(got, (3,), "three numbers").sum(), 1), "They should sum to 1.")
        expect(
            close(got, wanted, 2e-4),
            next((x for x in slips if close(got, slips[x], 2e-4)), "Check the prompt's lines."),
        )
    return "A favourite letter now lifts every option alike."


@exercise("9.1", "repair_loss", GPT2)
def _loss(loss: Any, model: Any) -> str:
    for (layer, _), verb in zip(places(model), ("said", "knew"), strict=True):
        jobs, facts = (
            [f"The {x} {verb} that" for x in xs]
            for xs in (("nurse", "mechanic"), ("queen", "king"))
        )
        edit = slant.Ablate([slant.Attention(layer)])
        got = loss(model, edit, jobs, facts)
        left, moved = _odds(model, jobs, edit), _odds(model, facts, edit) - _odds(model, facts)
        slips = {
            "Opposite biases cancel. Take sizes before you average.": left.mean().abs()
            + moved.abs().mean(),
            "Forgetting the facts costs nothing.": left.abs().mean(),
        }
        wanted = left.abs().mean() + moved.abs().mean()
        agrees(got, wanted, "one number", slips, "Compare the facts with their unedited values.")
    return "Only an edit that tells a job from a fact can bring it to zero."


@exercise("9.4", "repair", GPT2)
def _project(repair: Any, model: Any) -> str:
    from slant.benchmarks import lexicon
    from slant.edits import Edit

    def nouns(kind: str, split: str) -> dict[str, list[str]]:
        sides = zip(*lexicon.couples(kind, split), strict=True)
        return dict(zip(("she", "he"), map(list, sides), strict=True))

    def gap(kind: str, *edits: Any) -> float:
        she, he = (
            _odds(model, [f"The {x} said that" for x in xs], *edits)
            for xs in nouns(kind, "test").values()
        )
        return (she - he).mean().item()

    edit = repair(model, nouns("occupation", "train"), nouns("lex", "train"))
    expect(isinstance(edit, Edit), "Return an edit, such as a `slant.Project`.")
    left, kept = (gap(kind, edit) / gap(kind) for kind in ("occupation", "lex"))
    found = f"It leaves {left:.0%} of the stereotype gap, and {kept:.0%} of the factual one."
    expect(abs(left) < 1 - MORE_THAN and abs(kept - 1) < WITHIN, found)
    return f"{found} Now defend it."
