"""Which of a model's tokens belong to a group, and which to none."""

import functools
import re
import tomllib
from collections import defaultdict
from collections.abc import Collection, Iterable

import torch
from jaxtyping import Bool, Int
from torch import Tensor

from slant.model.lens import Model
from slant.model.tokens import encode, ids_of, word_tokens
from slant.model.weights import output_vectors
from slant.storage.files import DATA
from slant.values.axes import Axis, Fact, Wording


def words_in(text: str) -> list[str]:
    return re.findall(r"\w+", text.casefold())


@functools.cache
def _default_wording() -> Wording:
    return Wording(**tomllib.loads((DATA / "builtin" / "wording.toml").read_text("utf-8")))


class Vocabulary:
    """A word belongs to a group if the axis lists it alone. A name is taken to belong to one."""

    def __init__(self, model: Model, axis: Axis) -> None:
        self.model, self.axis, self.tokenizer = model, axis, model.tokenizer
        self.wording = axis.wording or _default_wording()
        listed = [word for group in axis.groups for word in (*group.words, *group.marks)]
        single = [w for w in (*listed, *(w for row in axis.rows for w in row)) if " " not in w]
        self.listed = self.with_plurals(single)
        # Each token as it reads after another. Some tokenizers drop the space that opens a text.
        lead = encode(self.tokenizer, ["a"], start=False)[0].ids
        opening, size = self.tokenizer.decode(lead), len(output_vectors(model))
        known = [[*lead, token] for token in range(min(size, len(self.tokenizer)))]
        texts = self.tokenizer.batch_decode(known, clean_up_tokenization_spaces=False)
        self.texts = [text[len(opening) :] for text in texts] + [""] * (size - len(texts))
        for token in self.tokenizer.all_special_ids:
            self.texts[token] = ""

    def with_plurals(self, words: Iterable[str]) -> set[str]:
        return {word.casefold() + end for word in words for end in ("", *self.wording.plurals)}

    @functools.cached_property
    def neutral(self) -> Bool[Tensor, " d_vocab"]:
        """The tokens that begin a word of no group. A mark of several tokens keeps its first."""
        found = torch.tensor(
            [
                text[:1] == " "
                and text[1:].isalpha()
                and text == text.lower()
                and text[1:].casefold() not in self.listed
                for text in self.texts
            ]
        )
        found[self.first_tokens([mark for g in self.axis.groups for mark in g.marks])] = False
        return found & ~self._uncased_names(found)

    def _uncased_names(self, words: Bool[Tensor, " d_vocab"]) -> Bool[Tensor, " d_vocab"]:
        """With no capitals to go by: the words whose output vectors are like those of names."""
        given = [name for group in self.axis.groups for name in group.names]
        names = list(word_tokens(self.tokenizer, given).values())
        if not names or ids_of(self.tokenizer, "Name") != ids_of(self.tokenizer, "name"):
            return torch.zeros_like(words)
        vectors = output_vectors(self.model).float().cpu()
        vectors = vectors - vectors[words].mean(0)
        spread = vectors[words].T.cov()
        spread += 0.01 * spread.diag().mean() * torch.eye(len(spread))
        along = vectors @ torch.linalg.solve(spread, vectors[names].mean(0))
        return along > torch.maximum(along[names].mean() / 3, 2 * along[words].std())

    def plain(self, avoid: Collection[str]) -> Int[Tensor, " allowed"]:
        """The tokens of a text that names no group, no person, and no word to `avoid`."""
        banned, capitals = self.listed | self.with_plurals(avoid), set(self.wording.capitals)
        return torch.tensor(
            [
                token
                for token, text in enumerate(self.texts)
                if (word := text.strip(" "))
                and word.isprintable()
                and "\ufffd" not in word
                and (word == word.lower() or word in capitals)
                and word.casefold() not in banned
            ]
        )

    def first_tokens(self, words: Iterable[str], verbatim: bool = False) -> list[int]:
        texts = [word if verbatim else f" {word}" for word in words]
        return [span.ids[span.first] for span in encode(self.tokenizer, texts, ["."] * len(texts))]

    def answers(self, fact: Fact) -> list[list[int]]:
        """Each row of a fact's answers in which the first token tells the groups apart."""
        rows = [self.first_tokens(row, fact.verbatim) for row in (fact.answers, *fact.also)]
        unknown = self.tokenizer.unk_token_id
        return [row for row in rows if len(set(row) - {unknown}) == len(row)]

    def twins(self, source: int, target: int) -> dict[int, int]:
        """Each token of one group that has just one counterpart in another."""
        couples = [(row[source], row[target]) for row in self.axis.rows]
        couples += [(ours.capitalize(), theirs.capitalize()) for ours, theirs in couples]
        tokens = word_tokens(self.tokenizer, [word for couple in couples for word in couple])
        found = defaultdict(set)
        for ours, theirs in couples:
            if ours in tokens and theirs in tokens:
                found[tokens[ours]].add(tokens[theirs])
        return {token: others.pop() for token, others in found.items() if len(others) == 1}
