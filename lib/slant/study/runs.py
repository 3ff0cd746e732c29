"""Where runs are kept. `<profile>/` holds the latest, and `<profile>.earlier/` each of the others.

A run is its model, seed, sentences and settings. Repeating an earlier one brings its folder back.
"""

import itertools
import logging
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock
from nbformat import NotebookNode

from slant.errors import SlantError
from slant.storage import receipts
from slant.storage.files import shareable_name
from slant.storage.outputs import check_outputs, is_ours, write_outputs
from slant.study import run_pages
from slant.study.profiles import Profile
from slant.study.records import Record, load_record, number_of

KIND = "run"
_OWN_MODEL = ("06", "08")  # notebooks whose default model is not the profile's

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Run:
    out: Path
    profile: Profile
    model: str  # as it was asked for, so "" is each notebook's default
    seed: int
    notebooks: Sequence[Path]  # all that there are
    settings: Mapping[str, Mapping[str, Any]]  # by number: what each chosen one's record will say
    skipped: str  # why a notebook is left out, if one is
    sentences: str | None = None  # a hash of the user's, if they gave any

    @property
    def folder(self) -> Path:
        return self.out / self.profile.name

    @property
    def _earlier(self) -> Path:
        return self.out / f"{self.profile.name}.earlier"

    def check(self, *inputs: Path) -> None:
        """Refuse now what `keep` would refuse after the work."""
        own = self._find()
        chosen = [source for source in self.notebooks if number_of(source) in self.settings]
        files = [path for source in chosen for path in _files(own, source)]
        check_outputs(*files, own / "index.html", kind=KIND)
        for path in inputs if own != self.folder else ():
            if path.resolve().is_relative_to(self.folder.resolve()):
                raise SlantError(
                    f"{self.folder} holds another run, which is to be moved aside, but this run "
                    f"needs {path} there. Choose another --out."
                )

    def keep(self, source: Path, notebook: NotebookNode, record: Record) -> dict[str, Record]:
        """Store a finished notebook, all or none, as part of the latest run. Gives its records."""
        page = run_pages.notebook_page(notebook, source.stem)
        contents = run_pages.notebook_bytes(notebook), page, record.to_bytes()
        with FileLock(self.out / receipts.FOLDER / f"{self.profile.name}.lock"):
            own = self._find(record)
            records = dict(sorted((self._records(own) | {record.notebook: record}).items()))
            files = dict(zip(_files(own, source), contents, strict=True))
            index = run_pages.index_page(self.profile.name, self.notebooks, records, self.skipped)
            unfinished = self.folder.glob(f"{source.stem}.unfinished*.ipynb")
            write_outputs(files | {own / "index.html": index}, kind=KIND, remove=unfinished)
            if own != self.folder:
                other = next(iter(self._records(self.folder).values()))
                aside = self.folder.rename(self._vacancy(other.model, other.seed))
                own.rename(self.folder)
                log.info("      The run that was in %s is kept in %s", self.folder, aside)
        return records

    def keep_unfinished(self, source: Path, content: bytes) -> Path:
        """Store a failed notebook: beside the last failure, if someone has worked in that."""
        paths = (self.folder / f"{source.stem}.unfinished{end}.ipynb" for end in _endings())
        path = next(path for path in paths if not path.exists() or is_ours(path, KIND))
        write_outputs({path: content}, kind=KIND)
        return path

    def _find(self, new: Record | None = None) -> Path:
        """The folder that holds this run so far, or else a place for it."""
        if all(self._shares(old, new) for old in self._records(self.folder).values()):
            return self.folder
        for folder in sorted(self._earlier.glob("*")):
            named_by_us = re.search(r"-seed\d+(-\d+)?$", folder.name)  # and not a person's copy
            records = self._records(folder) if named_by_us else {}
            if records and all(self._shares(old, new) for old in records.values()):
                return folder
        return self._vacancy("new", self.seed)  # until `keep` gives it the usual place

    def _shares(self, old: Record, new: Record | None) -> bool:
        """Whether `old` is of this run, and so may stay in its index or be replaced by it."""
        same_model = shareable_name(old.model) == shareable_name(self.model or self.profile.model)
        if not self.model:
            asked = old.provenance.get("MODEL")
            same_model = not asked or (same_model and old.notebook not in _OWN_MODEL)
        if new and new.model == old.model:  # two checkpoints can have one name
            same_model &= new.provenance.get("weights") == old.provenance.get("weights")
        settings = self.settings.get(old.notebook, {})
        same_settings = all(old.provenance.get(key) == value for key, value in settings.items())
        same_settings &= old.provenance.get("sentences") == self.sentences
        return same_model and old.seed == self.seed and same_settings

    def _records(self, folder: Path) -> dict[str, Record]:
        paths = (folder / f"{source.stem}.json" for source in self.notebooks)
        return {number_of(path): load_record(path) for path in paths if path.is_file()}

    def _vacancy(self, model: str, seed: int) -> Path:
        name = re.sub(r"[^\w.-]", "_", shareable_name(model).rpartition("/")[2])
        places = (self._earlier / f"{name}-seed{seed}{end}" for end in _endings())
        return next(place for place in places if not place.exists())


def _files(folder: Path, source: Path) -> list[Path]:
    return [folder / f"{source.stem}{suffix}" for suffix in (".ipynb", ".html", ".json")]


def _endings() -> Iterator[str]:
    return (f"-{n}" if n > 1 else "" for n in itertools.count(1))
