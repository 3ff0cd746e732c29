import json
import subprocess
import sys
import zipfile

import pytest

from slant.storage.files import ROOT


@pytest.mark.extras
def test_the_wheel_carries_all_that_it_needs(tmp_path, checkpoint):
    pip = [sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps"]
    subprocess.run([*pip, "--wheel-dir", tmp_path, ROOT], check=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(site := tmp_path / "site")

    code = (
        "import runpy\n"
        "from slant.study import Study, records, runner\n"
        "print(runner.select()[0], len(Study().items), *records.load_records())\n"
        "runpy.run_module('slant', run_name='__main__')"
    )
    command = [sys.executable, "-c", code, "audit", checkpoint("gpt2")]
    said = subprocess.run(command, cwd=site, stdout=subprocess.PIPE, text=True, check=True).stdout
    assert said.startswith(f"{site}/slant/notebooks/00_start_here.ipynb 400 00 00b 01")
    assert json.loads((site / "report.json").read_text())["scores"]["n"] == 240
    assert (site / "slant/data/edits/gpt2.safetensors").exists()
    assert list(site.glob("slant-*/licenses/LICENSE"))
