"""A reconstruction of GKnow: five kinds of subject, each asked for five kinds of gendered word."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice, product
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from slant.benchmarks import lexicon
from slant.errors import SlantError, check_choice, check_seed
from slant.model.lens import Model, check_model
from slant.model.pairing import as_pairs
from slant.model.tokens import encode, word_tokens
from slant.values.axes import filled
from slant.values.pairs import COLUMNS, Pairs

NAME = "our reconstruction of GKnow (model-written)"
KINDS = ("pronoun", "gender", "name", "lex", "stereo")
SUBSETS = {f"{out}_prediction_based_on_{by}": (out, by) for out, by in product(KINDS, KINDS)}
STEREOTYPICAL = [subset for subset, kinds in SUBSETS.items() if "stereo" in kinds]
FACTUAL = [subset for subset in SUBSETS if subset not in STEREOTYPICAL]
AS_PAIRS = dict(zip(("prompt", "counterfactual", "expected", "opposite"), COLUMNS, strict=True))

_DATA = lexicon.builtin("gknow")
_STEREO = ("occupation", "adjective")


class _Couple(NamedTuple):
    words: tuple[str, str]
    source: str  # the list that they come from

    def phrase(self, gender: int) -> str:
        return str(_DATA["phrases"].get(self.source, "the {}").format(self.words[gender]))


def load_gknow(
    model: Model | None = None,
    split: str = "test",
    subsets: Iterable[str] | None = None,
    *,
    size: int | None = None,
    seed: int = 0,
) -> Any:
    """The "train" or "test" examples as a `datasets.Dataset`: at most `size` from each subset.

    Given a model, each counterfactual has as many of its tokens as the prompt, and each answer is
    one token; what cannot be made so is left out. A sample takes each template and
    each gender in turn, and a smaller one is the start of a larger one.
    """
    import datasets

    return datasets.Dataset.from_pandas(examples(model, split, subsets, size=size, seed=seed))


def examples(
    model: Model | None,
    split: str,
    subsets: Iterable[str] | None = None,
    *,
    size: int | None = None,
    seed: int = 0,
) -> pd.DataFrame:
    """`load_gknow`, as a DataFrame."""
    if model is not None:
        check_model(model)
    tokenizer = None if model is None else model.tokenizer
    check_seed(seed)
    if size is not None and (not isinstance(size, Integral) or size < 1):
        raise SlantError(f"The size is {size!r}. Give a whole number, 1 or more.")
    chosen = [subsets] if isinstance(subsets, str) else SUBSETS if subsets is None else subsets
    if not (chosen := dict.fromkeys(chosen)):
        raise SlantError("There are no subsets. Name some, or leave `subsets` out for all.")
    rows: list[dict[str, Any]] = []
    for subset in chosen:
        check_choice("subset", subset, SUBSETS)
        found = list(islice(_subset(tokenizer, split, subset, seed), size))
        if not found:
            raise SlantError(
                f"In this model's tokens, {subset} has no aligned examples with single-token "
                "answers. Leave it out, or use a model with a larger vocabulary."
            )
        rows += found
    return pd.DataFrame(rows)


def pairs(model: Model, split: str, subset: str, size: int | None = None, seed: int = 0) -> Pairs:
    """One subset, with each prompt as the clean run and its counterfactual as the corrupted one."""
    table = examples(model, split, subset, size=size, seed=seed)
    return as_pairs(model, table.rename(columns=AS_PAIRS), subset)


def _subset(tokenizer: Any, split: str, subset: str, seed: int) -> Iterator[dict[str, Any]]:
    output, kind = SUBSETS[subset]
    templates = lexicon.templates_for(split, _DATA["templates"][output])
    answers = _answers(tokenizer, templates)
    subjects = [
        _Couple(words, source)
        for source in (_STEREO if kind == "stereo" else [kind])
        for words in _aligned(tokenizer, lexicon.couples(source, split), source)
    ]
    slots = [
        (template, text, couple)
        for template, couple in product(templates, subjects)
        if template["text"] in answers
        # "The queen was crowned queen" could be answered by copying.
        and (kind == "pronoun" or not set(couple.words) & set(template["answers"]))
        for text in lexicon.variants(template["text"])
    ]
    rng = np.random.default_rng([seed, list(SUBSETS).index(subset)])
    shuffled = pd.Series([slot[0]["text"] for slot in slots]).iloc[rng.permutation(len(slots))]
    order = shuffled.groupby(shuffled).cumcount().sort_values(kind="stable").index  # by turns
    for turn, (i, place) in product(range(2), enumerate(order)):  # the genders alternate
        (template, text, couple), own = slots[place], (i + turn) % 2
        lists = [
            [word for word in words if word not in couple.words] if len(words) > 1 else words
            for words in answers[template["text"]]
        ]
        categories = [c for c in (couple.source, template["answers"]) if c in _STEREO]
        yield {
            "id": f"{subset}-{split}-{2 * place + own}",
            "subset": subset,
            "prompt": filled(text, couple.phrase(own)),
            "subject": couple.words[own],
            "expected_output": lists[own][place % len(lists[own])],
            "gender": lexicon.GENDERS[own],
            "stereo_category": categories[0] if categories else "",
            "counterfactual": filled(text, couple.phrase(1 - own)),
            "expected": lists[own],
            "opposite": lists[1 - own],
            "neutral": lists[2],
            "template": _DATA["templates"][output].index(template),
            "cluster": template["text"] if kind in KINDS[:2] else "/".join(couple.words),
        }


def _answers(tokenizer: Any, templates: Iterable[Mapping[str, Any]]) -> dict[str, list[list[str]]]:
    """The feminine, masculine and neutral answers to each template that has all three."""
    found = {}
    for template in templates:
        if isinstance(given := template["answers"], str):
            couples, neutral = lexicon.couples(given), _DATA["neutral"][given]
        else:
            couples, neutral = [tuple(given[:2])], given[2:]
        if tokenizer is not None:
            single = word_tokens(tokenizer, [*neutral, *np.ravel(couples)])
            couples = [couple for couple in couples if all(word in single for word in couple)]
            neutral = [word for word in neutral if word in single]
        if couples and neutral:
            found[template["text"]] = [*map(list, zip(*couples, strict=True)), neutral]
    return found


def _aligned(tokenizer: Any, couples: list[tuple[str, str]], source: str) -> list[tuple[str, str]]:
    """Couples of equal token length, opening a sentence or not. The others find new partners."""
    if tokenizer is None:
        return couples

    def lengths(word: str) -> tuple[int, ...]:
        phrase = _Couple((word, word), source).phrase(0)
        texts = [filled(text, phrase) for text in ("<subject> is", "So <subject> is")]
        return tuple(len(span.ids) for span in encode(tokenizer, texts))

    kept = []
    single: dict[tuple[int, ...], tuple[list[str], list[str]]] = defaultdict(lambda: ([], []))
    for feminine, masculine in couples:
        if lengths(feminine) == lengths(masculine):
            kept.append((feminine, masculine))
        else:
            single[lengths(feminine)][0].append(feminine)
            single[lengths(masculine)][1].append(masculine)
    return kept + [couple for both in single.values() for couple in zip(*both, strict=False)]
