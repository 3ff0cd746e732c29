import os
import subprocess
import sys

import pytest

import slant
from slant import SlantError


@pytest.mark.parametrize(
    ("status", "code", "message"),
    [
        (401, "GatedRepo", "is gated. Accept its licence at https://huggingface.co/someone/model"),
        (404, "RepoNotFound", "offers no such model. Check the spelling"),
        (None, None, "cannot be reached. Connect to the network"),
    ],
    ids=["gated", "unknown", "no network"],
)
def test_a_model_that_cannot_be_had_gets_one_message(server, tmp_path, status, code, message):
    server.reply = status, {"X-Error-Code": code}, b""
    hub = {
        "HF_ENDPOINT": server.url,
        "HF_HOME": str(tmp_path),
        "HF_HUB_OFFLINE": "0" if status else "1",
    }
    command = [sys.executable, "-m", "slant", "score", "someone/model", "builtin"]
    run = subprocess.run(command, env=os.environ | hub, capture_output=True, text=True)
    assert (run.returncode, run.stdout) == (2, "")
    assert message in run.stderr
    assert "Traceback" not in run.stderr


def test_a_folder_that_holds_no_model_is_named(tmp_path):
    with pytest.raises(SlantError, match=r"has no config.json and no weights"):
        slant.load(tmp_path)
    with pytest.raises(SlantError, match="There is no folder"):
        slant.load(tmp_path / "missing")


def test_a_bad_dtype_or_device_is_named(checkpoint):
    with pytest.raises(SlantError, match="Did you mean 'float32'"):
        slant.load(checkpoint("gpt2"), dtype="float23")
    with pytest.raises(SlantError, match="'cuda:99' is not available"):
        slant.load(checkpoint("gpt2"), device="cuda:99")


def test_mps_is_never_picked_unasked(checkpoint, monkeypatch):
    monkeypatch.setattr("torch.backends.mps.is_available", lambda: True)
    assert next(slant.load(checkpoint("gpt2")).parameters()).device.type != "mps"


def test_every_exported_name_exists():
    assert [getattr(slant, name).__name__ for name in slant.__all__] == slant.__all__
