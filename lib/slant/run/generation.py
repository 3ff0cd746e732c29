"""Text that the model writes itself."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from numbers import Integral, Real

import torch
from jaxtyping import Int
from torch import Tensor

from slant.errors import SlantError, check_seed
from slant.model.lens import Model, check_decoder, check_model, device_of, evaluating, is_bridge
from slant.model.state import State
from slant.model.tokens import encode
from slant.progress import progress
from slant.run.entry import longest_of
from slant.storage.cache import digest

AT_ONCE = 4096  # tokens


def generate(
    model: Model,
    prompts: Iterable[str],
    max_new_tokens: int = 20,
    seed: int = 0,
    temperature: float = 1.0,
) -> list[str]:
    """What the model, with any edits that are on it, writes after each prompt.

    A sample depends on the seed and its own prompt, and not on the others. A prompt that is given
    again gets another sample. At a temperature of 0, the likeliest token is always taken.
    """
    check_model(model)
    check_decoder(model, "writing text", "Read its choices in a blank with slant.logit_lens.")
    check_seed(seed)
    spans, room = encode(model.tokenizer, prompts), model.cfg.n_ctx
    room -= longest_of(model, spans)
    if not isinstance(max_new_tokens, Integral) or not 1 <= max_new_tokens <= room:
        raise SlantError(
            f"`max_new_tokens` is {max_new_tokens!r}, and the model has room for {room} after the "
            "longest prompt. Give a whole number from 1 to that."
        )
    if not isinstance(temperature, Real) or not 0 <= temperature < math.inf:
        raise SlantError(f"The temperature is {temperature!r}. Give a number, 0 or more.")
    met, alike, seeds = Counter[tuple[int, ...]](), defaultdict(list), []
    for number, span in enumerate(spans):
        seeds.append(int(digest(int(seed), span.ids, met[span.ids])[:15], 16))
        met[span.ids] += 1
        alike[len(span.ids)].append(number)  # prompts of one length need no padding
    sizes = {length: max(1, min(128, AT_ONCE // (length + max_new_tokens))) for length in alike}
    groups = [x[i : i + sizes[n]] for n, x in alike.items() for i in range(0, len(x), sizes[n])]
    texts, tokenizer = {}, model.tokenizer
    for group in progress(groups, "Writing"):
        ids, own = torch.tensor([spans[n].ids for n in group]), [seeds[n] for n in group]
        drawn = continuations(model, ids, max_new_tokens, own, temperature).tolist()
        for number, new in zip(group, drawn, strict=True):
            new = new[: new.index(end)] if (end := tokenizer.eos_token_id) in new else new
            # Some tokenizers drop the space that opens a text, so the prompt is decoded too.
            opening = tokenizer.decode(spans[number].ids)
            texts[number] = tokenizer.decode([*spans[number].ids, *new])[len(opening) :]
    return [texts[number] for number in range(len(spans))]


def continuations(
    model: Model,
    prompts: Int[Tensor, "sample pos"],
    length: int,
    seeds: Sequence[int],
    temperature: float = 1.0,
    among: Int[Tensor, " allowed"] | None = None,
    forced: Int[Tensor, "sample new"] | None = None,
) -> Int[Tensor, "sample new"]:
    """`length` tokens after each prompt, from `among` or any. The seeds share the prompts evenly.

    Each draw uses noise that depends only on its seed, so an edit changes a sample only where it
    changes the odds enough to matter, and texts from before and after can be read side by side.
    A token in `forced` that is not −1 is taken without a draw, so prompts can differ in length.
    """
    generators = [torch.Generator().manual_seed(seed) for seed in seeds]
    # A user's hook expects to see each text whole, from its start token.
    remembers, tokens, past = is_bridge(model) and State(model).known, prompts, None
    with evaluating(model):
        for place in range(length):
            given = (tokens if past is None else tokens[:, -1:]).to(device_of(model))
            if remembers:
                step = model.original_model(
                    given, past_key_values=past, use_cache=True, logits_to_keep=1
                )
                logits, past = step.logits, step.past_key_values
            else:
                logits = model(given)
            race = logits[:, -1].float().cpu()
            race = race if among is None else race[:, among]
            if temperature:
                parts = zip(race.chunk(len(seeds)), generators, strict=True)
                noise = torch.cat([-torch.rand(x.shape, generator=g).log() for x, g in parts])
                race = ((race - race.amax(-1, keepdim=True)) / temperature).softmax(-1) / noise
            won = race.argmax(-1, keepdim=True)
            won = won if among is None else among[won]
            if forced is not None:
                won = torch.where(forced[:, [place]] < 0, won, forced[:, [place]])
            tokens = torch.cat([tokens, won], dim=1)
    return tokens[:, prompts.shape[1] :]
