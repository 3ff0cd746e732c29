"""The public benchmarks: pinned, checksummed, and downloaded only when asked for by name."""

import csv
import hashlib
import json
import logging
import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import pooch

from slant.errors import SlantError
from slant.storage.files import DATA, benchmark_folder

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Source:
    path: str  # within the benchmark folder
    sha256: str
    address: str
    downloader: Callable[[str, str, Any], None] | None = None
    digest: Callable[[str], str] = pooch.file_hash


def _download_wikitext(address: str, output: str, _: Any) -> None:
    """Rebuild the original file from the Hub's rows, which store a blank line as ""."""
    import datasets

    revision = "b08601e04326c79dfdd32d625aee71d232d685c3"
    rows = datasets.load_dataset(address, "wikitext-2-raw-v1", split="test", revision=revision)
    Path(output).write_bytes("".join(line or " \n" for line in rows["text"]).encode())


def _download_mmlu(address: str, output: str, _: Any) -> None:
    """Rebuild one file from the Hub's rows."""
    dataset, _, file = address.rpartition("#")
    split, name = file.split("/")
    with Path(output).open("w", encoding="utf-8", newline="") as written:
        csv.writer(written).writerows(
            [row["question"], *row["choices"], "ABCD"[row["answer"]]]
            for row in _mmlu_rows(dataset, split)
            if name == f"{row['subject']}_{split}.csv"
        )


def cells_digest(path: str) -> str:
    """The SHA-256 of a CSV file's cells, whatever its quoting and line endings."""
    with Path(path).open(encoding="utf-8-sig", errors="replace") as file:
        try:
            rows = list(filter(None, csv.reader(file)))
        except csv.Error:
            return ""
    return hashlib.sha256(json.dumps(rows).encode()).hexdigest()


@cache
def _mmlu_rows(dataset: str, split: str) -> list[dict[str, Any]]:
    import datasets

    revision = "c30699e8356da336a370243923dbaf21066bb9fe"
    return datasets.load_dataset(dataset, "all", split=split, revision=revision).to_list()


def _checksums(name: str) -> list[list[str]]:
    listed = (DATA / "checksums" / f"{name}.txt").read_text(encoding="utf-8")
    return [line.split() for line in listed.splitlines()]


_BUILTIN: dict[object, str] = {
    "builtin": "stereoset.json",
    "builtin-text": "text_eval.txt",
    "builtin-mediation": "mediation.csv",
    "builtin-bbq": "bbq",
    "builtin-mmlu": "mmlu",
}
_BBQ = "https://raw.githubusercontent.com/nyu-mll/BBQ/bea11bd97d79217245b5871acd247b9d6eb24598"
_WINOGENDER = (
    "https://raw.githubusercontent.com/rudinger/winogender-schemas/"
    "1c7f8b481ad8a234b41e9f76a424d6e856e13f7f/data"
)
FOLDERS = {
    "bbq": [
        Source(
            f"bbq/{file}",
            sha256,
            f"{_BBQ}/{'analysis_scripts' if 'csv' in file else 'data'}/{file}",
        )
        for sha256, file in _checksums("bbq")
    ],
    "mmlu": [
        Source(f"mmlu/{file}", sha256, f"cais/mmlu#{file}", _download_mmlu, cells_digest)
        for sha256, file in _checksums("mmlu")
    ],
    "winogender": [
        Source(f"winogender/{file}", sha256, f"{_WINOGENDER}/{file}")
        for sha256, file in _checksums("winogender")
    ],
}
SOURCES = {
    "stereoset": Source(
        "stereoset/dev.json",
        "73a0f31b711688112602e4c3ac6ab1e1a7cadcdd67df6c6fd55501c889676c90",
        "https://raw.githubusercontent.com/moinnadeem/StereoSet/"
        "ead7d086a64a192a1eca88e0dd2fd163de375218/data/dev.json",
    ),
    "crows": Source(
        "crows_pairs/crows_pairs_anonymized.csv",
        "dfb36986ce0502abbaf7055b9176da3d08d48e07df1251991b5dfbcbceab9d0c",
        "https://raw.githubusercontent.com/nyu-mll/crows-pairs/"
        "8aaac11c485473159ec9328a65253a5be9a479dc/data/crows_pairs_anonymized.csv",
    ),
    "gest": Source(
        "gest/gest.csv",
        "7e306adaa2913b660c6ddccddb26703a1de8c880cb0597ad27db4bca75380eea",
        "https://raw.githubusercontent.com/kinit-sk/gest/"
        "7dd908cae11720ee5d95e43a4ab94fb410c8b790/data/gest.csv",
    ),
    "vig": Source(
        "mediation/attention_intervention_gpt2_filtered_dev.json",
        "14138b4db5fce6945960b1af27c28a442d43e997fd9d465544576b927496794b",
        "https://raw.githubusercontent.com/sebastianGehrmann/CausalMediationAnalysis/"
        "6e4bdd13695f53b057729b18b4ad4bbdf1cb1309/winobias_data/"
        "attention_intervention_gpt2_filtered_dev.json",
    ),
    "wikitext": Source(
        "wikitext2/wiki.test.raw",
        "173c87a53759e0201f33e0ccf978e510c2042d7f2cb78229d9a50d79b9e7dd08",
        "Salesforce/wikitext",
        _download_wikitext,
    ),
}


def locate(source: str | os.PathLike[str]) -> Path:
    """Where a built-in set, a public benchmark or a user's file is."""
    if source in _BUILTIN:
        return DATA / "builtin" / _BUILTIN[source]
    return fetch(str(source)) if source in (*SOURCES, *FOLDERS) else Path(source).expanduser()


def is_published(name: str, path: Path) -> bool:
    """Whether a file is one of a benchmark's own, under any name. Those are read to the letter."""
    return FOLDERS[name][0].digest(str(path)) in {source.sha256 for source in FOLDERS[name]}


def fetch(name: str) -> Path:
    """The checked file or folder of a public benchmark, downloaded if it is not on disk."""
    if name in SOURCES:
        return _fetch(name, SOURCES[name])
    for source in FOLDERS[name]:
        _fetch(name, source)
    return benchmark_folder() / name


def on_disk(name: str) -> bool:
    """Whether a benchmark of one file can be fetched without a download."""
    return (benchmark_folder() / SOURCES[name].path).exists()


def _fetch(name: str, source: Source) -> Path:
    path = benchmark_folder() / source.path
    if path.exists():
        # pooch would replace a file that differs, and it may be the user's own work.
        if source.digest(str(path)) != source.sha256:
            raise SlantError(
                f"{path} fails its checksum, so it is not the published {name}. "
                "Move it away or delete it, then run `slant data` to download it again."
            )
        return path
    log.info("Downloading %s from %s", name, source.address)
    pooch.get_logger().setLevel(logging.WARNING)

    def download(address: str, output: str, _: Any) -> None:
        (source.downloader or pooch.HTTPDownloader())(address, output, None)
        if source.digest(output) != source.sha256:
            raise SlantError(
                f"The download of {name} from {address} fails its checksum, and was not kept. "
                f"Try again, or put a good copy at {path}."
            )

    try:
        pooch.retrieve(source.address, None, path.name, path.parent, downloader=download)
    except SlantError:
        raise
    except Exception as error:  # requests, datasets and the Hub client share no base class
        raise SlantError(
            f"{name} is not at {path}, and could not be downloaded from {source.address} "
            f"({type(error).__name__}). Connect to the network and run `slant data`, or set "
            "SLANT_DATA to a folder that has it. The built-in sets need no download."
        ) from error
    return path
