"""A result names slant's own commit, or none."""

import json
import subprocess

import pytest

from slant.storage import provenance as module
from slant.storage.provenance import provenance


@pytest.fixture
def commit(tmp_path):
    """The only commit of a repository in `tmp_path`."""
    (tmp_path / "lib").mkdir()
    (tmp_path / "lib" / "code.py").write_text("")
    git = ["git", "-c", "user.name=A", "-c", "user.email=a@example.org", "-c", "commit.gpgsign=no"]
    for asked in "init", "add .", "commit -m First", "rev-parse HEAD":
        said = subprocess.check_output([*git, *asked.split()], cwd=tmp_path, text=True)
    return said.strip()


def test_a_checkout_gives_its_commit_and_whether_the_code_differs(commit, tmp_path, monkeypatch):
    monkeypatch.setattr(module, "ROOT", tmp_path)
    (tmp_path / "notes.txt").write_text("not code")
    assert provenance().items() >= {"commit": commit, "uncommitted_changes": False}.items()
    (tmp_path / "lib" / "new.py").write_text("")
    assert provenance().items() >= {"commit": commit, "uncommitted_changes": True}.items()


def test_a_copy_inside_another_repository_has_no_commit(commit, tmp_path, monkeypatch):
    monkeypatch.setattr(module, "ROOT", tmp_path / "lib")
    assert set(provenance()) == {"date", "python", "versions"}


@pytest.mark.parametrize("known", [{"vcs_info": {"commit_id": "abc"}}, {"archive_info": {}}])
def test_an_installed_copy_gives_what_pip_noted(known, tmp_path, monkeypatch):
    (noted := tmp_path / "slant-9.dist-info").mkdir()
    (noted / "METADATA").write_text("Name: slant\nVersion: 9")
    (noted / "direct_url.json").write_text(json.dumps(known))
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(module, "IN_CHECKOUT", False)
    found = provenance()
    assert found["versions"]["slant"] == "9"
    assert found.get("commit") == ("abc" if "vcs_info" in known else None)
