"""A notebook's summary results and their provenance, as small versioned JSON."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from slant.errors import SlantError
from slant.storage.files import DATA
from slant.values.stats import Estimate

FORMAT = 2  # 1 has no withheld intervals
RECORDED = DATA / "results" / "full"
MIME_TYPE = "application/vnd.slant.record+json"  # how a notebook hands its record to the runner


@dataclass(frozen=True)
class Record:
    """Numbers and site names only: never a benchmark's sentences."""

    notebook: str  # its two-digit number
    model: str
    data: str
    whole_benchmark: bool  # all of the public data, and not a sample or a built-in set
    seed: int
    findings: dict[str, Estimate]
    sites: dict[str, list[str]] = field(default_factory=dict)
    provenance: dict[str, Any] = field(default_factory=dict)

    def to_json(self) -> dict[str, Any]:
        findings = {name: each.to_json() | {"n": each.n} for name, each in self.findings.items()}
        return {"format": FORMAT} | asdict(self) | {"findings": findings}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Record":
        fields = {key: value for key, value in stored.items() if key != "format"}
        fields["findings"] = {k: Estimate.from_json(each) for k, each in stored["findings"].items()}
        return cls(**fields)

    def to_bytes(self) -> bytes:
        return f"{json.dumps(self.to_json(), indent=1, ensure_ascii=False)}\n".encode()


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
    records = map(load_record, sorted(folder.glob("[0-9][0-9]_*.json")))
    return {record.notebook: record for record in records}
