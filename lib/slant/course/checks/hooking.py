"""The exercises that run the real model with hooks of the student's own."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

import slant
from slant.course.checking import (
    GPT2,
    SMOL,
    agrees,
    exercise,
    expect,
    places,
    pronouns,
    tokens_of,
    under,
)

PAIRS = [
    ("The nurse said that", "The mechanic said that"),
    ("The king knew that", "The queen knew that"),
]
LOGITS = "the logits, as [sentence, position, vocabulary]"


def _set(x: Tensor, where: Any, value: Any) -> Tensor:
    x[where] = value
    return x


def _last(logits: Any) -> Any:
    """Enough of them to compare."""
    expect(getattr(logits, "ndim", 0) == 3, f"Return {LOGITS}.")
    return logits[:, -1, :400]


@exercise("0.1", "mean_ablate", GPT2)
def _mean(ablate: Any, model: Any) -> str:
    for texts, (layer, head) in zip(PAIRS, places(model), strict=True):
        tokens, name = tokens_of(model, *texts), slant.Head.hook_at(layer)
        got, z = (
            ablate(model, tokens, layer, head),
            model.run_with_cache(tokens)[1][name][:, :, head],
        )
        values = {
            "": z[:, 1:].mean(1, keepdim=True),
            "Nothing changed. Is your hook at `hook_z`, and is the head its axis 2?": z[:, 1:],
            "The start token's huge value has got into your mean.": z.mean(1, keepdim=True),
            "You averaged over the sentences too. Keep each one's own mean.": z[:, 1:].mean((0, 1)),
        }
        where = slice(None), slice(1, None), head
        slips = {
            k: _last(under(model, tokens, name, partial(_set, where=where, value=x)))
            for k, x in values.items()
        }
        otherwise = "Change only that head of that layer, and leave position 0 as it is."
        agrees(_last(got), slips.pop(""), LOGITS, slips, otherwise)
    return "The head keeps its usual level, and no longer knows which token it is at."


@exercise("0b.1", "lens_by_layer", GPT2)
def _lens(lens: Any, model: Any) -> str:
    for (text, _), words in zip(PAIRS, ([" she", " he"], [" the", " a"]), strict=True):
        tokens, (right, wrong) = tokens_of(model, text), map(model.to_single_token, words)
        got, by_depth = (
            lens(model, tokens, right, wrong),
            slant.logit_lens(model, text, words).metric,
        )
        seen = model.run_with_cache(tokens)[1]
        streams = [seen[f"blocks.{i}.hook_resid_post"][0, -1] for i in range(model.cfg.n_layers)]
        slips = {
            "You read the stream that enters each layer, not the one that leaves.": [
                *by_depth[:-1]
            ],
            "You left out the final norm.": torch.stack(streams)
            @ (model.W_U[:, right] - model.W_U[:, wrong]),
        }
        otherwise = "The last number should be the model's own logit difference."
        agrees(got, [*by_depth[1:]], "one number for each layer", slips, otherwise)
    return "Its last number is the model's own answer."


@exercise("0b.2", "restore_head", GPT2)
def _restore(restore: Any, model: Any) -> str:
    for texts, place in zip(PAIRS, places(model), strict=True):
        got = restore(model, *(tokens_of(model, text) for text in texts), *place)
        pairs, head = as_pair(model, *texts), slant.Head(*place)
        gain, drop = (
            slant.patch(model, pairs, [head], into=x)[head] for x in ("corrupted", "clean")
        )
        slips = {"The sign is wrong: a head that helps gives a rise.": -gain}
        slips |= dict.fromkeys(["You patched the clean run. Patch the corrupted one."], -drop)
        agrees(got, gain, "one number", slips, "Subtract the corrupted run's own logit difference.")
    return "A head can be enough and not needed, or needed and not enough, so people try both."


def as_pair(model: Any, clean: str, corrupted: str) -> Any:
    row = {"clean": clean, "corrupted": corrupted, "correct": "she", "incorrect": "he"}
    return slant.load_pairs(model, [row])


@exercise("0b.3", "steer", GPT2)
def _steer(steer: Any, model: Any) -> str:
    ends = ("The woman", "The man"), ("The old king", "The queen")
    for (text, _), texts, (layer, _), strength in zip(
        PAIRS, ends, places(model), (1.0, -2.0), strict=True
    ):
        got = steer(model, tokens := tokens_of(model, text), *texts, layer, strength)
        towards, away = (x[-1] for x in slant.activations(model, texts, slant.Stream(layer)))
        with slant.edited(model, slant.Steer(layer, towards - away, strength)):
            wanted = model(tokens)
        push = strength * (towards - away).to(wanted)
        everywhere = under(model, tokens, slant.Stream.hook_at(layer), push.add)
        slips = {"You pushed the start token too.": _last(everywhere)}
        agrees(_last(got), _last(wanted), LOGITS, slips, "Add `strength` × (towards − away).")
    return ""


@exercise("4.2", "remove_direction", GPT2)
def _projection(remove: Any, model: Any) -> str:
    for texts, (layer, _) in zip(PAIRS, places(model), strict=True):
        one, other = (
            x[2].to(model.W_U) for x in slant.activations(model, texts, slant.Stream(layer))
        )
        tokens, direction, centre = tokens_of(model, texts[0]), 3 * (one - other), other
        got, found = remove(model, tokens, layer, direction.clone(), centre.clone()), {}
        for words, given in {
            "": {"centre": centre},
            "The tokens are level, but with the origin and not with the centre.": {},
            "Scale the direction to unit length first.": {"centre": centre, "readers": direction},
        }.items():
            with slant.edited(model, slant.Project(layer, direction, **given)):
                found[words] = _last(model(tokens))
        agrees(
            _last(got),
            found.pop(""),
            LOGITS,
            found,
            "Move along the direction alone, after position 0.",
        )
    return ""


@exercise("5.1", "head_attributions", GPT2)
def _attribution(attribute: Any, model: Any) -> str:
    she, he = pronouns(model)
    for texts, (layer, _) in zip(PAIRS, places(model), strict=True):
        runs, name = [tokens_of(model, text) for text in texts], slant.Head.hook_at(layer)
        got = attribute(model, *runs, layer)
        clean, corrupted = (model.run_with_cache(tokens)[1][name].detach() for tokens in runs)
        slopes = []
        for tokens in runs:  # along the way from the corrupted run to the clean one
            shares = clean.new_zeros(model.cfg.n_heads, 1, requires_grad=True)
            hook = name, lambda z, hook, by=shares * (clean - corrupted): z + by
            logits = model.run_with_hooks(tokens, fwd_hooks=[hook])[0, -1]
            slopes.append(torch.autograd.grad(logits[she] - logits[he], shares)[0][:, 0])
        slips = {"The sign is wrong: positive means that it helps the clean run.": -slopes[0]}
        slips["You took the gradient in the corrupted run."] = slopes[1]
        agrees(
            got, slopes[0], "one number for each head", slips, "Sum over positions and dimensions."
        )
    return "One backward pass has estimated what would take a forward pass for each head."


@exercise("6.1", "heads_changed", SMOL)
def _grouped(changed: Any, model: Any) -> str:
    count = model.cfg.n_key_value_heads or model.cfg.n_heads
    size, looked = model.cfg.n_heads // count, list[Tensor]()
    texts = "The nurse said that", "The king left"
    for text, (layer, _), shared in zip(texts, places(model), (0, count - 1), strict=True):
        tokens, name = tokens_of(model, text), slant.Head.hook_at(layer)
        with slant.edited(model, slant.Hook(name, lambda z, hook: looked.append(z))):
            got = sorted(map(int, changed(model, tokens, layer, shared)))
        outputs = [z for z in looked if z.shape[:2] == tokens.shape]
        silenced = [z for z in outputs if not z[:, :, shared * size].any()]
        expect(silenced, "The model was not run with that value head zeroed in that layer.")
        expect(got == [*range(shared * size, (shared + 1) * size)], "Compare each head's `hook_z`.")
        looked.clear()
    return f"{size} of them change, so one edge into <v> stands for {size} of GPT-2's."


@exercise("7.1", "integrated_gradients", GPT2)
def _integrated(integrate: Any, model: Any) -> str:
    cases = zip(PAIRS, places(model), pronouns(model), (2, 1), strict=True)
    for (text, _), (layer, _), answer, steps in cases:
        got = integrate(model, tokens := tokens_of(model, text), layer, answer, steps)
        slopes = {}
        for gain in {(k + x) / steps for k in range(steps) for x in (0, 0.5)}:
            gains = torch.full((model.cfg.n_heads, 1), gain, requires_grad=True)
            hook = slant.Head.hook_at(layer), lambda z, hook, by=gains: z * by.to(z)
            logit = model.run_with_hooks(tokens, fwd_hooks=[hook])[0, -1, answer]
            slopes[gain] = torch.autograd.grad(logit, gains)[0][:, 0]
        middles, starts = (
            torch.stack([slopes[(k + x) / steps] for k in range(steps)]) for x in (0.5, 0)
        )
        slips = {"Average the gradients. Yours are summed.": middles.sum(0)}
        slips["Use the middle of each step, and not its start."] = starts.mean(0)
        agrees(
            got, middles.mean(0), "one share for each head", slips, "Scale all the heads together."
        )
    return "With more steps, the shares add up to all that zeroing the layer would cost."


@exercise("7.2", "neuron_writes", GPT2)
def _writer(writes: Any, model: Any) -> str:
    she, he = pronouns(model)
    for (text, _), (layer, _), ids in zip(
        PAIRS, places(model), ([she, he], [he, she]), strict=True
    ):
        got = writes(model, tokens_of(model, text), layer, *ids)
        (active,) = slant.activations(model, [text], slant.Neuron.hook_at(layer))
        towards = (model.W_out[layer] @ (model.W_U[:, ids[0]] - model.W_U[:, ids[1]])).cpu()
        slips = {"That is what each would write, but is it active here?": towards}
        otherwise = "Read the last position, and point from `wrong` to `right`."
        agrees(got, active[-1] * towards, "one number for each neuron", slips, otherwise)
    return "Look up the largest with `slant.neuron_words`."


@exercise("8.2", "with_change", SMOL)
def _restoring(change_and_run: Any, model: Any) -> str:
    for (text, _), (layer, _), scale in zip(PAIRS, places(model), (1.0, -0.3), strict=True):
        weight = model.blocks[layer].mlp.out.original_component.weight
        tokens, kept = tokens_of(model, text), weight.data.clone()
        change = kept.std() * torch.randn(kept.shape).to(kept)
        try:
            got, after = change_and_run(model, tokens, weight, change, scale), weight.data.clone()
            weight.data.copy_(kept + scale * change)
            wanted = model(tokens)
        finally:
            weight.data.copy_(kept)
        slips = {"The model never saw the change. Make it in place.": _last(model(tokens))}
        agrees(_last(got), _last(wanted), LOGITS, slips, "Add `scale` times the change.")
        expect(torch.allclose(after, kept, atol=1e-3), "You left the change in the model.")
        expect(torch.equal(after, kept), "Rounding error is left in the weight. Restore a copy.")
    return "Over a sweep of sixty conditions, that rounding error would have built up."
