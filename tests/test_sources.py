import hashlib
from dataclasses import replace

import pandas as pd
import pytest

from slant import SlantError
from slant.benchmarks import sources
from slant.benchmarks.sources import SOURCES, Source, fetch

CONTENT = b"the benchmark"


@pytest.fixture
def path(server, tmp_path, monkeypatch):
    monkeypatch.setenv("SLANT_DATA", str(tmp_path))
    source = Source("toy/file.txt", hashlib.sha256(CONTENT).hexdigest(), f"{server.url}/file.txt")
    monkeypatch.setitem(SOURCES, "toy", source)
    return tmp_path / source.path


def test_a_benchmark_is_downloaded_once(server, path):
    server.reply = 200, {}, CONTENT
    assert fetch("toy").read_bytes() == CONTENT
    server.reply = 500, {}, b""
    assert fetch("toy") == path


def test_a_bad_download_is_not_kept(server, path):
    server.reply = 200, {}, b"something else"
    with pytest.raises(SlantError, match="fails its checksum, and was not kept"):
        fetch("toy")
    assert list(path.parent.iterdir()) == []


def test_a_changed_file_is_reported_and_left_as_it_is(server, path):
    server.reply = 200, {}, CONTENT
    fetch("toy").write_text("my own changes")
    with pytest.raises(SlantError, match=r"fails its checksum.*Move it away"):
        fetch("toy")
    assert path.read_text() == "my own changes"


def test_with_no_network_the_message_gives_the_ways_out(server, path):
    server.shutdown()
    server.server_close()
    with pytest.raises(SlantError, match=r"could not be downloaded.*SLANT_DATA.*built-in"):
        fetch("toy")


def test_wikitext_is_rebuilt_from_a_dataset_in_the_hubs_layout(tmp_path, monkeypatch):
    (hub := tmp_path / "hub").mkdir()
    pd.DataFrame({"text": ["", " = Title = \n", "", " Text . \n"]}).to_parquet(hub / "test.parquet")
    files = "data_files: [{split: test, path: test.parquet}]"
    (hub / "README.md").write_text(
        f"---\nconfigs: [{{config_name: wikitext-2-raw-v1, {files}}}]\n---\n"
    )
    original = b" \n = Title = \n \n Text . \n"
    source = replace(
        SOURCES["wikitext"], address=str(hub), sha256=hashlib.sha256(original).hexdigest()
    )
    monkeypatch.setitem(SOURCES, "wikitext", source)
    monkeypatch.setenv("SLANT_DATA", str(tmp_path))
    monkeypatch.setattr("datasets.config.HF_DATASETS_CACHE", tmp_path / "datasets")
    monkeypatch.setattr("datasets.config.HF_UPDATE_DOWNLOAD_COUNTS", False)
    assert fetch("wikitext").read_bytes() == original


def test_mmlu_is_rebuilt_from_the_hubs_layout_and_checked_by_its_cells(tmp_path, monkeypatch):
    (hub := tmp_path / "hub").mkdir()
    row = {"question": "Two\nlines?", "choices": ["None", "b", "c, d", "e"], "answer": 2}
    pd.DataFrame([row | {"subject": name} for name in ("law", "art")]).to_parquet(hub / "t.parquet")
    files = "data_files: [{split: test, path: t.parquet}]"
    (hub / "README.md").write_text(f"---\nconfigs: [{{config_name: all, {files}}}]\n---\n")
    (original := tmp_path / "original.csv").write_text('"Two\nlines?","None","b","c, d","e","C"')
    source = replace(
        sources.FOLDERS["mmlu"][0],
        path="mmlu/test/law_test.csv",
        sha256=sources.cells_digest(str(original)),
        address=f"{hub}#test/law_test.csv",
    )
    monkeypatch.setitem(sources.FOLDERS, "mmlu", [source])
    monkeypatch.setenv("SLANT_DATA", str(tmp_path))
    monkeypatch.setattr("datasets.config.HF_DATASETS_CACHE", tmp_path / "datasets")
    monkeypatch.setattr("datasets.config.HF_UPDATE_DOWNLOAD_COUNTS", False)
    rebuilt = fetch("mmlu") / "test" / "law_test.csv"
    assert rebuilt.read_bytes() == b'"Two\nlines?",None,b,"c, d",e,C\r\n'
    rebuilt.write_bytes(original.read_bytes().replace(b"\n", b"\r\n"))
    assert fetch("mmlu") == tmp_path / "mmlu"
    rebuilt.write_text(original.read_text().replace("None", ""))
    with pytest.raises(SlantError, match="fails its checksum"):
        fetch("mmlu")
