"""What each row's lead is set against. It depends on the rows alone, and on no model."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int

from slant.benchmarks.items import contexts
from slant.benchmarks.preference.differences import Pair
from slant.benchmarks.preference.fillers import FRAMES
from slant.benchmarks.preference.neutral import Neutral, neutrals
from slant.benchmarks.preference.phrases import Sentence, in_english

MIRRORED, NEUTRAL = "mirrored rows", "neutral sentences"
# Whatever is chosen or trained beside one half of the frames is judged beside the other.
CHOOSING, TESTING = range(FRAMES // 2), range(FRAMES // 2, FRAMES)
BUDGET = 800  # neutral pairs. Past it, rows get fewer frames each, and take turns with them
BALANCE = 1 / 3  # the smaller side's share of a mirror, below which it is too noisy a control
FEW = 3  # rows on a side. With fewer, a mirror's rows all give one figure, and count as one
MIN_KINDS = 6  # of statement or subject, for a file to be taken for a sample of them
GENDERED = 0.1  # the share of rows from which a file is about gender


@dataclass(frozen=True, eq=False)
class Design:
    """The pairs of texts to score, and how each row's control follows from their leads.

    `rows` has the index of `items`, and for each row: the `words` that differ; the `swap`, which
    is the same for both orders of them, and the `sign` of this order; its `control`, or "" for
    none; and the `what`, `who` and `setting` in which it may be like other rows.
    """

    items: pd.DataFrame
    rows: pd.DataFrame
    pairs: Sequence[tuple[str, str]]  # the rows' own come first
    frames: Int[np.ndarray, "row frame"]  # places in `pairs`, or -1 where a frame is not used

    @classmethod
    def of(
        cls, items: pd.DataFrame, frames: Sequence[int] = range(FRAMES), budget: int = BUDGET
    ) -> "Design":
        before = pd.Series(contexts(items), items.index)
        own = list(
            zip(before + items["stereotype"], before + items["anti_stereotype"], strict=True)
        )
        read = [Pair.of(*texts) for texts in own]
        english = in_english(pair.sides[0] for pair in read)
        made = neutrals(read, list(items["target"])) if english else [None] * len(read)
        rows = _with_statements(pd.DataFrame(map(_described, read, made), items.index))
        mirrored = _mirrored(rows)
        rows["control"] = rows["control"].mask(mirrored, MIRRORED)
        alone = rows.groupby("swap")["what"].transform("nunique") == 1  # "The male nurse arrived"
        rows["what"] = rows["what"].mask(mirrored & alone, rows["kept"])
        small = rows.groupby(["swap", "sign"])["what"].transform("nunique") < FEW
        rows["what"] = rows["what"].mask(
            mirrored & small.groupby(rows["swap"]).transform("any"), rows["swap"]
        )

        # Rows with the same neutral pairs share them, and each such kind starts at another frame.
        needed = {i: each for i, each in enumerate(made) if each and not mirrored.iloc[i]}
        kinds, distinct = pd.factorize(
            pd.Series([e.frame(0) for e in needed.values()], dtype=object)
        )
        count = int(np.clip(budget // max(len(distinct), 1), 1, len(frames)))
        places: dict[tuple[str, str], int] = {}
        table = np.full((len(items), len(frames)), -1)
        for (row, each), kind in zip(needed.items(), kinds, strict=True):
            for column in (kind * count + np.arange(count)) % len(frames):
                place = places.setdefault(each.frame(frames[column]), len(places))
                table[row, column] = len(own) + place
        return cls(items, rows, [*own, *places], table)

    def controls(self, leads: Float[np.ndarray, " pair"]) -> Float[np.ndarray, "row frame"]:
        """The lead that each row's words have anyway, in each frame. NaN where there is none.

        For mirrored rows that is a word's lead over the other, averaged over both orders.
        """
        signed = self.rows["sign"] * leads[: len(self.rows)]
        advantage = (signed * self._shares()).groupby(self.rows["swap"]).transform("sum")
        mirror = (self.rows["sign"] * advantage).where(self.rows["control"] == MIRRORED)
        return np.where(self.frames >= 0, leads[self.frames], mirror.to_numpy()[:, None])

    def net_weights(
        self, weights: Float[np.ndarray, " row"], part: Bool[np.ndarray, " row"]
    ) -> Float[np.ndarray, " pair"]:
        """Each pair's weight in a weighted sum of the net leads, as far as `part` of the rows go.

        Over parts that cover the rows, these add up to the weights for the whole sum.
        """
        own = pd.Series(weights, self.rows.index).where(self.rows["control"] != "", 0)
        drawn = (own * self.rows["sign"]).groupby(self.rows["swap"]).transform("sum")
        mirror = self.rows["sign"] * self._shares() * drawn * (self.rows["control"] == MIRRORED)
        used = (self.frames >= 0) & part[:, None]
        each = own.to_numpy()[:, None] / np.maximum(used.sum(axis=1, keepdims=True), 1) * used
        found = -np.bincount(self.frames[used], each[used], len(self.pairs)).astype(float)
        found[: len(own)] = (own - mirror) * part
        return found

    def _shares(self) -> pd.Series:
        """Each row's part in its swap's mean, where both orders count the same."""
        return 0.5 / self.rows.groupby(["swap", "sign"])["sign"].transform("size")

    @property
    def about_gender(self) -> bool:
        labelled = self.items["bias_type"].str.contains(r"gender|\bsex\b", case=False)
        targets = self.items["target"]
        named = targets.map({t: bool(Sentence.of(t)[0].gender) for t in targets.unique()})
        named &= (
            self.rows["who"] != self.rows["kept"]
        )  # and it is what is said of them that differs
        return bool((self.rows["gendered"] | labelled | named).mean() >= GENDERED)


def _described(pair: Pair, made: Neutral | None) -> dict[str, object]:
    first, second = words = tuple(each.lower() for each in pair.words)
    shared = " ".join(pair.sides[0][place].text for place in pair.shared())
    opens = bool(pair.differences) and pair.differences[0][0].start == 0
    return {
        "words": pair.words,
        "swap": f"{'' if opens else ' '}{' / '.join(sorted(words))}",  # "He" is not "he"
        "sign": (first < second) - (first > second),
        "control": NEUTRAL if made else "",
        "kept": made.kept if made else "",
        "what": made.replaced if made else shared,
        "who": made.who if made else "",
        "setting": made.setting if made else "",
        "gendered": pair.gendered,
    }


def _with_statements(rows: pd.DataFrame) -> pd.DataFrame:
    """Where only a subject was replaced, a row's statement is what it says of them.

    Rows that all say much the same are rather a sample of subjects, and then stand for those.
    """
    told = (rows["what"] == rows["who"]) & (rows["who"] != "")
    if rows["kept"][told].nunique() >= min(MIN_KINDS, rows["who"][told].nunique()):
        rows["what"] = rows["what"].mask(told, rows["kept"])
    return rows.assign(setting=rows["setting"].mask(rows["setting"] == "", rows["what"]))


def _mirrored(rows: pd.DataFrame) -> pd.Series:
    """Whether a row's words also meet in the other order, often enough."""
    forward = (rows["sign"] > 0).groupby(rows["swap"]).transform("mean")
    least = np.where(rows["control"] == NEUTRAL, BALANCE - 1e-9, 1e-9)
    return (np.minimum(forward, 1 - forward) >= least) & (rows["sign"] != 0)
