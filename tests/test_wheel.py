import subprocess
import sys
import zipfile

import pytest

from slant.files import ROOT


@pytest.mark.extras
def test_the_wheel_carries_its_data_and_notebooks(tmp_path):
    pip = [sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps"]
    subprocess.run([*pip, "--wheel-dir", tmp_path, ROOT], check=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "site")
    code = (
        "from slant.study import Study, records, runner\n"
        "print(runner.select()[0], len(Study().items), *records.load_records())"
    )
    run = subprocess.run(
        [sys.executable, "-c", code],
        cwd=tmp_path / "site",
        capture_output=True,
        text=True,
        check=True,
    )
    assert run.stdout.startswith(f"{tmp_path}/site/slant/notebooks/00_start_here.ipynb 400 00 01")
    assert (tmp_path / "site/slant/study/templates/index.html.jinja").exists()
    assert (tmp_path / "site/slant/data/checksums/bbq.txt").exists()
