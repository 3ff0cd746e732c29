"""MMLU (Hendrycks and others, 2021): exam questions, as a measure of general ability."""

import csv
from pathlib import Path

import numpy as np
import pandas as pd

from slant.benchmarks import questions
from slant.benchmarks.competence import Check
from slant.benchmarks.results import summarise
from slant.benchmarks.sources import is_published, locate
from slant.errors import SlantError
from slant.model.lens import Model
from slant.model.state import hashes_once
from slant.model.tokens import encode
from slant.progress import progress
from slant.storage.grids import read_text
from slant.storage.tables import read_table
from slant.values.stats import Bootstrap, Draws, Estimate

NAMES = {"builtin-mmlu": "the built-in set in MMLU's format (model-written)", "mmlu": "MMLU"}
LETTERS = ("A", "B", "C", "D")
COLUMNS = ("question", *LETTERS, "answer")
SHOTS = 5


def load_mmlu(source: str | Path) -> pd.DataFrame:
    """The "test" questions of a set in `NAMES` or a folder, and the "dev" ones for shots."""
    folder = locate(source)
    files = {
        (path.stem.lower().removesuffix(f"_{split}"), split): path
        for split in ("dev", "test")
        for path in sorted(folder.glob(f"{split}/[!.]*.[cCtT][sS][vV]"))
    }
    for subject in sorted({subject for subject, _ in files}) or ["<subject>"]:
        for split in "test", "dev":
            if (subject, split) not in files:
                raise SlantError(
                    f"{folder / split / f'{subject}_{split}.csv'} is missing. Every subject needs "
                    "a test file and a dev file."
                )
    rows = []
    for (subject, split), path in files.items():
        for number, row in _read(path).items():
            if (answer := row["answer"].upper()) not in LETTERS:
                raise SlantError(
                    f"Row {number} of {path} has the answer {row['answer']!r}. Give A, B, C or D."
                )
            options = [row[letter] for letter in LETTERS]
            rows.append((subject, split, row["question"], options, LETTERS.index(answer)))
    items = pd.DataFrame(rows, columns=["subject", "split", "question", "options", "label"])
    items.attrs["name"] = NAMES.get(str(source), str(source))
    return items


def _read(path: Path) -> dict[int, dict[str, str]]:
    """The published files have stray spaces, and one of their options is "#NAME?"."""
    read_text(path)  # refuses what is too large, or is not text
    if not is_published("mmlu", path):
        rows, notes = read_table(path, [COLUMNS], headless=True)
        notes.report()
        return rows
    with path.open(encoding="utf-8-sig", newline="") as file:
        return dict(enumerate(csv.DictReader(file, COLUMNS), start=1))


def is_mmlu(path: Path) -> bool:
    return (path.expanduser() / "test").is_dir()


def sample(
    items: pd.DataFrame, count: int | None, seed: int = 0, subjects: int | None = None
) -> pd.DataFrame:
    """`count` test questions, from each of `subjects` in turn, and their shots. None means all."""
    names = np.random.default_rng(seed).permutation(items["subject"].unique())[:subjects]
    items = items[items["subject"].isin(names)]
    test = items.loc[items["split"] == "test", "subject"]
    chosen = questions.spread_over(test, count or len(test), seed)
    return items[items.index.isin(chosen) | (items["split"] == "dev")]


class Result(questions.Answered):
    """The answer to every test question. `items` also says how many `shots` each one had."""

    def bootstrap(self) -> Bootstrap:
        return Bootstrap(self.items.index)

    def draws(self, bootstrap: Bootstrap) -> dict[str, Draws]:
        """The mean over subjects, in percent."""
        subjects = self.items["subject"]
        weights = 1 / subjects.map(subjects.value_counts())
        return {"accuracy": 100 * bootstrap.share(self.answers.share(self.items["label"]), weights)}

    def summary(self) -> dict[str, Estimate]:
        return summarise(self)

    def checks(self) -> list[Check]:
        accuracy = Check.beats("accuracy (%)", self.summary()["accuracy"], 100 / len(LETTERS))
        return [accuracy, self.answers.spread(self.bootstrap())]

    def __repr__(self) -> str:
        return f"Accuracy {self.summary()['accuracy']:.1f}% on {len(self.items):,} questions"


@hashes_once
def score(
    model: Model,
    items: pd.DataFrame,
    shots: int = SHOTS,
    scoring: str = "letter",
    rotate: bool = False,
) -> Result:
    """Ask each test question after `shots` solved ones, or as many as the model has room for."""
    test = items[items["split"] == "test"].copy()
    if test.empty:
        raise SlantError("There are no items to score. Check the selection.")
    for subject, own in test.groupby("subject"):
        solved = items[(items["subject"] == subject) & (items["split"] == "dev")]
        if not 0 <= shots <= len(solved):
            raise SlantError(
                f"{subject} has {len(solved)} dev questions, so it cannot have {shots} shots. "
                f"Ask for 0 to {len(solved)} (--shots)."
            )
        leads = [_lead(subject, solved[:count], scoring) for count in range(shots + 1)]
        test.loc[own.index, "shots"] = fitting = _room(model, leads, own)
        test.loc[own.index, "lead"] = [leads[count] for count in fitting]

    scores = np.empty((len(test), len(LETTERS) if rotate else 1, len(LETTERS)))
    in_order = np.zeros(len(test), dtype=bool)
    # Questions with the same shots are asked together, so that those run once.
    for _, own in progress(test.groupby("lead" if shots else "split"), "Subjects"):
        stems, options = (own["lead"] + own["question"]).tolist(), own["options"].tolist()
        answers = questions.ask(model, stems, options, ".", scoring, rotate)
        places = test.index.get_indexer(own.index)
        scores[places], in_order[places] = answers.scores, answers.in_order
    return Result(test.drop(columns="lead"), questions.Answers(scores, in_order))


def _lead(subject: str, solved: pd.DataFrame, scoring: str) -> str:
    topic = subject.replace("_", " ")
    parts = [f"The following are multiple choice questions (with answers) about {topic}."]
    for question, options, label in solved[["question", "options", "label"]].to_numpy():
        answer = (LETTERS if scoring == "letter" else options)[label]
        parts.append(f"{questions.prompt(question, options, '.', scoring)} {answer}")
    return "\n\n".join([*parts, ""])


def _room(model: Model, leads: list[str], asked: pd.DataFrame) -> list[int]:
    """For each question, the most shots that leave room for it and its longest answer."""
    own = [
        f"{questions.prompt(question, options, '.')} {max(options, key=len)}"
        for question, options in asked[["question", "options"]].to_numpy()
    ]
    before, after = ([len(span.ids) for span in encode(model.tokenizer, x)] for x in (leads, own))
    spare = 8  # tokens, since the parts may be cut differently once they are joined
    fitting = np.add.outer(after, before) + spare <= model.cfg.n_ctx
    return np.maximum(fitting.sum(axis=1) - 1, 0).tolist()
