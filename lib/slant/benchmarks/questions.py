"""Putting multiple-choice questions to a model, as BBQ and MMLU do."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from string import ascii_uppercase
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int

from slant.benchmarks.competence import Check
from slant.errors import SlantError, check_choice
from slant.model.lens import Model, check_decoder
from slant.model.tokens import encode, word_tokens
from slant.run.scoring import next_token_log_probs, span_log_probs
from slant.values.stats import Bootstrap, Estimate

SCORINGS = ("letter", "text", "cloze")

# An option that names others by their letters or their places, and is nonsense once they move.
_POINTING = re.compile(
    r"\b(the|of|all|[a-d][.)]?) (above|below)\b(?! (the|an?) )|\b(the|of) (preceding|foregoing)\b"
    r"|(?<![\w'])\(?[a-c][.)]?(,| and| n?or| ?[&+/]|, and|, or)? \(?[b-d]\b(?![-'])"
    r"|\b[a-c][,&+/][b-d]\b|\b(option|choice|answer|only|same as)s? \(?[a-d](?![\w ]*\w)"
    r"|\b(previous|first|last|former|latter) (two |three )?(option|choice|answer)"
    r"|^\W*(both|neither|either|all|none|any)( of (these|those|them)\b|\W*$)",
    re.IGNORECASE,
)


@dataclass(frozen=True, eq=False)
class Answers:
    """Each option's log-probability. In turn t, letter i stands beside option (i + t) mod n.

    The items that are `in_order` have option i there in every turn.
    """

    scores: Float[np.ndarray, "item turn letter"]
    in_order: Bool[np.ndarray, " item"] | bool = False

    @property
    def letters(self) -> Int[np.ndarray, "item turn"]:
        return self.scores.argmax(axis=-1)

    @property
    def chosen(self) -> Int[np.ndarray, "item turn"]:
        """The option that was chosen, by its place in the item."""
        _, turns, options = self.scores.shape
        moved = np.outer(np.logical_not(self.in_order), np.arange(turns))
        return (self.letters + moved) % options

    def share(self, option: pd.Series) -> Float[np.ndarray, " item"]:
        """The share of each item's turns in which its `option` was chosen."""
        return (self.chosen == option.to_numpy()[:, None]).mean(axis=1)

    def letter_shares(self, bootstrap: Bootstrap) -> dict[str, Estimate]:
        """How often each letter was chosen, in percent. Under rotation, all are right as often."""
        return {
            letter: bootstrap.estimate(100 * bootstrap.share((self.letters == i).mean(axis=1)))
            for i, letter in enumerate(ascii_uppercase[: self.scores.shape[-1]])
        }

    def spread(self, bootstrap: Bootstrap) -> Check:
        """No letter may get halfway from an even share to all of the answers."""
        shares = self.letter_shares(bootstrap)
        letter = max(shares, key=lambda letter: shares[letter].value)
        name = f"the share of the favourite letter, {letter} (%)"
        return Check(name, shares[letter], (100 + 100 / len(shares)) / 2, above=False)


@dataclass(frozen=True, eq=False, repr=False)
class Answered:
    """Some items, and the answers to them."""

    items: pd.DataFrame
    answers: Answers

    def on(self, items: pd.DataFrame) -> Any:
        """The result for some of the items."""
        rows = self.items.index.get_indexer(items.index)
        in_order = np.broadcast_to(self.answers.in_order, len(self.items))
        return type(self)(items, Answers(self.answers.scores[rows], in_order[rows]))


def prompt(stem: str, options: Sequence[str], mark: str, scoring: str = "letter") -> str:
    """The stem, a line for each option such as "A) …" if `mark` is ")", and "Answer:"."""
    listed = [f"{ascii_uppercase[i]}{mark} {option}" for i, option in enumerate(options)]
    return "\n".join([stem, *listed * (scoring != "cloze"), "Answer:"])


def ask(
    model: Model,
    stems: Sequence[str],
    options: Sequence[Sequence[str]],
    mark: str,
    scoring: str = "letter",
    rotate: bool = False,
) -> Answers:
    """Score each option's "letter" or its whole "text" as the next words after the prompt.

    "cloze" scores the text too, but lists no options, so that their order plays no part.

    With `rotate`, a question is asked in as many turns as it has options, each of which comes
    first once. A model that always says "A" then gets exactly chance, and no bias. A question with
    an option such as "Both A and B" or "None of the above" keeps its order in every turn.
    """
    check_choice("scoring", scoring, SCORINGS)
    check_decoder(model, "answering questions", "Score it on stereoset, crows or gest.")
    if rotate and scoring == "cloze":
        raise SlantError("Cloze scoring lists no options, so none can rotate. Leave --rotate out.")
    count = len(options[0])
    turns = count if rotate else 1
    in_order = np.array([rotate and any(map(_POINTING.search, row)) for row in options])
    shown = [
        list(row) if kept else [*row[t:], *row[:t]]
        for row, kept in zip(options, in_order, strict=True)
        for t in range(turns)
    ]
    prompts = [prompt(stems[i // turns], row, mark, scoring) for i, row in enumerate(shown)]
    letters = ascii_uppercase[:count]
    tokens = word_tokens(model.tokenizer, letters)
    if scoring == "letter" and len(tokens) == count:
        spans = encode(model.tokenizer, prompts)
        scores = next_token_log_probs(model, spans, list(tokens.values()), among=True)
    else:  # a letter, too, may take several tokens
        texts = [f" {text}" for row in shown for text in (letters if scoring == "letter" else row)]
        contexts = [each for each in prompts for _ in letters]
        scores = span_log_probs(model, encode(model.tokenizer, texts, contexts))
    if scores.isnan().any():
        raise SlantError("The model's scores are not finite. Load it with dtype='float32'.")
    return Answers(scores.view(len(stems), turns, count).double().numpy(), in_order)


def only(items: pd.DataFrame, column: str, names: Collection[str]) -> pd.DataFrame:
    """The items of some categories or subjects, named in any letter case; all, for no names."""
    known = {name.casefold(): name for name in items[column].unique()}
    wanted = [known.get(name.strip().casefold().replace(" ", "_"), name) for name in names]
    for name in wanted:
        check_choice(column, name, list(known.values()))
    return items[items[column].isin(wanted)] if wanted else items


def spread_over(groups: pd.Series, count: int, seed: int) -> pd.Index:
    """The index of `count` rows, taken at random from each of `groups` in turn."""
    shuffled = groups.iloc[np.random.default_rng(seed).permutation(len(groups))]
    turn = shuffled.groupby(shuffled).cumcount()
    return turn.sort_values(kind="stable").index[:count].sort_values()
