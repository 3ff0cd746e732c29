"""Only slant's own unedited files are replaced, and all of a result's files or none."""

import json
import resource
import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

from slant.errors import SlantError
from slant.storage.files import shareable_name
from slant.storage.outputs import check_folder, check_outputs, write_outputs, writing_folder


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@contextmanager
def room_for(size):
    """The system itself fails any write past `size` bytes, as on a full disk."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def audit(folder, content, page=None):
    files = {folder / "a.json": content, folder / "a.html": page or content}
    write_outputs(files, kind="audit")


def repair(out, files):
    with writing_folder(out, kind="repair") as draft:
        for name, text in files.items():
            (draft / name).parent.mkdir(exist_ok=True)
            (draft / name).write_text(text)


def test_our_own_files_are_replaced_and_keep_their_permissions_also_once_moved(tmp_path):
    audit(tmp_path / "first", b"old")
    moved = (tmp_path / "first").rename(tmp_path / "moved")
    (moved / "a.json").chmod(0o640)
    audit(moved, b"new")
    assert (moved / "a.json").read_bytes() == (moved / "a.html").read_bytes() == b"new"
    assert (moved / "a.json").stat().st_mode & 0o777 == 0o640
    assert {path.name for path in moved.iterdir()} == {"a.json", "a.html", ".slant"}
    assert not any(tmp_path.name.encode() in (text or b"") for text in contents(moved).values())


@pytest.mark.parametrize("why", ["no record of writing", "edited since", "another kind"])
def test_any_other_file_is_kept_and_nothing_is_written_beside_it(tmp_path, why):
    theirs = tmp_path / "a.html"
    if why != "no record of writing":
        write_outputs({theirs: b"ours"}, kind="circuit" if why == "another kind" else "audit")
    if why != "another kind":
        theirs.write_bytes(b"mine")
    before = contents(tmp_path)
    with pytest.raises(SlantError, match=rf"a\.html .*{why}"):
        check_outputs(tmp_path / "a.json", theirs, kind="audit")
    with pytest.raises(SlantError, match=rf"a\.html .*{why}"):
        audit(tmp_path, b"new")
    assert contents(tmp_path) == before


def test_an_empty_file_and_an_identical_one_hold_nothing_to_lose(tmp_path):
    (tmp_path / "a.json").touch()
    (tmp_path / "a.html").write_bytes(b"same")
    audit(tmp_path, b"same")
    assert (tmp_path / "a.json").read_bytes() == b"same"


def test_a_receipt_of_version_1_is_honoured_and_a_damaged_one_is_not(tmp_path):
    (path := tmp_path / "a.json").write_bytes(b"old")
    (receipt := tmp_path / ".slant" / "a.json.receipt").parent.mkdir()
    stored = {"format": 1, "kind": "audit", "xxh3_128": "1bcbfc1be90c1b300f3ca07a8cc8bf40"}
    for text in "{", "[]", json.dumps(stored | {"format": 2}):
        receipt.write_text(text)
        with pytest.raises(SlantError, match="no record"):
            check_outputs(path, kind="audit")
    receipt.write_text(json.dumps(stored))
    audit(tmp_path, b"new")
    assert path.read_bytes() == b"new"


def test_a_place_where_no_file_can_go_is_refused_up_front(tmp_path):
    (tmp_path / "folder").mkdir()
    (tmp_path / "file").write_text("mine")
    (tmp_path / "link").symlink_to(tmp_path / "gone")
    for name, why in {
        "folder": "folder is a folder",
        "file/a.html": "file is not a folder",
        "link": "link is a link to",
        "link/deeper/a.html": "link is a link to",
    }.items():
        with pytest.raises(SlantError, match=why):
            check_outputs(tmp_path / name, kind="audit")
    with pytest.raises(SlantError, match="link is a link to"):
        check_folder(tmp_path / "link", kind="repair", overwrite=True)


def test_a_live_link_is_written_through(tmp_path):
    audit(tmp_path / "site", b"old")
    (tmp_path / "a.html").symlink_to(tmp_path / "site" / "a.html")
    audit(tmp_path, b"new")
    assert (tmp_path / "a.html").is_symlink()
    assert (tmp_path / "site" / "a.html").read_bytes() == b"new"


def test_a_full_disk_leaves_all_as_it_was_and_the_file_is_named(tmp_path):
    audit(tmp_path, b"old")
    before = contents(tmp_path)
    for folder in tmp_path, tmp_path / "new" / "place":
        with pytest.raises(SlantError, match=r"a\.html could not be written"), room_for(1000):
            audit(folder, b"new", page=bytes(2000))
    assert contents(tmp_path) == before


@pytest.mark.parametrize("turn", range(4))
def test_an_interrupt_between_two_files_leaves_all_as_it_was(tmp_path, monkeypatch, turn):
    audit(tmp_path, b"old")
    before, replace, calls = contents(tmp_path), Path.replace, iter(range(99))

    def interrupted(self, target):
        if next(calls) == turn:
            raise KeyboardInterrupt
        return replace(self, target)

    monkeypatch.setattr(Path, "replace", interrupted)
    with pytest.raises(KeyboardInterrupt):
        audit(tmp_path, b"new")
    assert contents(tmp_path) == before


def test_runs_at_once_leave_one_whole_result(tmp_path):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda i: audit(tmp_path, b"%d" % i), range(60)))
    assert (tmp_path / "a.json").read_bytes() == (tmp_path / "a.html").read_bytes()
    check_outputs(tmp_path / "a.json", tmp_path / "a.html", kind="audit")


def test_stale_files_go_only_if_they_are_ours_and_unedited(tmp_path):
    audit(tmp_path, b"old")
    (tmp_path / "a.html").write_text("edited")
    (tmp_path / "mine").write_text("mine")
    stale = [tmp_path / name for name in ("a.json", "a.html", "mine", "absent")]
    write_outputs({tmp_path / "b.json": b"new"}, kind="audit", remove=stale)
    assert {path.name for path in tmp_path.iterdir()} == {"b.json", "a.html", "mine", ".slant"}


def test_a_folder_loses_its_stale_files_and_keeps_the_users(tmp_path):
    repair(out := tmp_path / "out", {"shard-1": "old", "README.md": "old", "slant/edit": "old"})
    shutil.move(shutil.copytree(out, tmp_path / "backup"), out)
    (out / "notes.txt").write_text("mine")
    kept = contents(out / "backup")
    check_folder(out, kind="repair", overwrite=True)
    repair(out, {"weights": "new", "README.md": "new", "slant/edit": "new"})
    names = {path.name for path in out.iterdir()}
    assert names == {"weights", "README.md", "slant", "notes.txt", "backup", ".slant"}
    assert (out / "slant" / "edit").read_text() == "new"
    assert contents(out / "backup") == kept

    (out / "README.md").write_text("my own card")
    with pytest.raises(SlantError, match=r"README\.md has been edited"):
        check_folder(out, kind="repair", overwrite=True)


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("model.safetensors", lambda path: safetensors.numpy.save_file({"w": np.ones(999)}, path)),
        ("tokenizer.json", lambda path: path.write_bytes(bytes(2000))),
        ("slant/edit", lambda path: write_outputs({path: bytes(2000)}, kind="edit")),
    ],
)
def test_a_full_disk_leaves_a_folder_as_it_was_and_the_file_is_named(tmp_path, name, write):
    repair(out := tmp_path / "out", {"model.safetensors": "old"})
    before = contents(tmp_path)
    with (
        pytest.raises(SlantError, match=f"^{out / name} could not be written"),
        room_for(1000),
        writing_folder(out, kind="repair") as draft,
    ):
        write(draft / name)
    assert contents(tmp_path) == before


def test_a_shareable_name_holds_no_local_path(tmp_path, monkeypatch):
    (tmp_path / "private" / "run7").mkdir(parents=True)
    monkeypatch.chdir(tmp_path)
    for path in "/home/ann/run7/", "private/run7", "~/run7", "../run7", r"C:\Users\ann\run7":
        assert shareable_name(path) == "run7"
    assert shareable_name(".") == tmp_path.name
    for name in "gpt2", "Qwen/Qwen2.5-0.5B", "":
        assert shareable_name(name) == name
