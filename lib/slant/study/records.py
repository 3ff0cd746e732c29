"""A notebook's summary results and their provenance, as small versioned JSON."""

import json
import re
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import pandas as pd

from slant.errors import SlantError
from slant.storage.files import DATA
from slant.values.stats import Estimate, tidy

FORMAT = 3  # 1 has no withheld intervals, and 1 and 2 have the names in `_RENAMED`
_RENAMED = {"DiFair neutral": "neutral blanks", "DiFair specific": "specific blanks"}
_RENAMED["StereoSet"] = "last-word items"  # notebook 07 gave built-in sets these names too
RECORDED = DATA / "results" / "full"
PAIRS = "pairs"  # in a record of several pairs of checkpoints, their names
MIME_TYPE = "application/vnd.slant.record+json"  # how a notebook hands its record to the runner


class Findings(dict[str, Estimate]):
    """Estimates by name, with a `label` that says whose they are."""

    def __init__(self, estimates: Mapping[str, Estimate], label: str) -> None:
        super().__init__(estimates)
        self.label = label

    def table(self, form: str, **choices: Iterable[str]) -> pd.DataFrame:
        """Those whose names fit a form such as "SS, {rule} rule", with a column for each blank.

        A blank's `choices` say what may fill it.
        """
        fills = {name: "|".join(map(re.escape, words)) for name, words in choices.items()}
        blank = re.compile(r"\\{(\w+)\\}")
        pattern = re.compile(
            blank.sub(lambda x: f"(?P<{x[1]}>{fills.get(x[1], '.+?')})", re.escape(form))
        )
        found = {x.groups(): self[name] for name in self if (x := pattern.fullmatch(name))}
        return tidy(found, *pattern.groupindex)


@dataclass(frozen=True)
class Record:
    """Numbers and site names only: never a benchmark's sentences."""

    notebook: str  # its number, such as "03" or "00b"
    model: str
    data: str
    whole_benchmark: bool  # all of the public data, and not a sample or a built-in set
    seed: int
    findings: dict[str, Estimate]
    sites: dict[str, list[str]] = field(default_factory=dict)
    provenance: dict[str, Any] = field(default_factory=dict)

    @property
    def shown(self) -> Findings:
        run = self.provenance.get("profile", {}).get("name", "full")
        return Findings(self.findings, f"The recorded {run} run: {self.model} on {self.data}")

    def parts(self) -> dict[str, "Record"]:
        """A record for each of its `PAIRS`, of the findings and lists that begin with its name."""

        def own(named: Mapping[str, Any], pair: str) -> dict[str, Any]:
            lead = f"{pair}, "
            return {k.removeprefix(lead): v for k, v in named.items() if k.startswith(lead)}

        return {
            pair: replace(
                self, model=pair, findings=own(self.findings, pair), sites=own(self.sites, pair)
            )
            for pair in self.sites.get(PAIRS, ())
        }

    def to_json(self) -> dict[str, Any]:
        findings = {name: each.to_json() | {"n": each.n} for name, each in self.findings.items()}
        return {"format": FORMAT} | asdict(self) | {"findings": findings}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Record":
        fields = {key: value for key, value in stored.items() if key != "format"}
        fields["findings"] = {k: Estimate.from_json(each) for k, each in stored["findings"].items()}
        if stored["format"] < 3 and stored["notebook"] == "07":
            old, found = re.compile("|".join(_RENAMED)), fields["findings"]
            fields["findings"] = {old.sub(lambda x: _RENAMED[x[0]], k): found[k] for k in found}
        return cls(**fields)

    def to_bytes(self) -> bytes:
        return f"{json.dumps(self.to_json(), indent=1, ensure_ascii=False)}\n".encode()


def number_of(path: Path) -> str:
    """The number of a notebook, or of one of its files."""
    return path.name.partition("_")[0]


def load_record(path: Path) -> Record:
    try:
        stored = json.loads(path.read_bytes())
        if stored["format"] > FORMAT:
            raise SlantError(f"{path} was written by a newer slant. Upgrade slant to open it.")
        return Record.from_json(stored)
    except (json.JSONDecodeError, UnicodeDecodeError, KeyError, TypeError) as error:
        raise SlantError(f"{path} is damaged. Delete it, and run its notebook again.") from error


def load_records(folder: Path = RECORDED) -> dict[str, Record]:
    """The records in a run's folder, by notebook number; by default, the recorded `full` run."""
    records = map(load_record, sorted(folder.glob("[0-9][0-9]*_*.json")))
    return {record.notebook: record for record in records}


def recorded(profile: str) -> dict[str, Record]:
    """The committed run of "full" or "large"."""
    return load_records(RECORDED.with_name(profile))
