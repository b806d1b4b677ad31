import json
import re
import shutil
import subprocess
import sys
import zipfile

import pytest

from tests.helpers import ROOT


def test_the_demo_runs_from_a_wheel_built_from_the_sdist(tmp_path, monkeypatch):
    leftovers = shutil.ignore_patterns(".*", "*.so", "*.egg-info", "build", "dist", "results", "__pycache__")
    shutil.copytree(ROOT, tmp_path / "source", symlinks=True, ignore=leftovers)
    subprocess.run(
        [sys.executable, "-m", "build", "--no-isolation"], cwd=tmp_path / "source", check=True, capture_output=True
    )
    (wheel,) = (tmp_path / "source/dist").glob("*-cp311-abi3-*.whl")
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(tmp_path / "site")
        shipped = set(archive.namelist())
    needed = [
        path
        for pattern in ("*.cu", "arithmetic.h", "*.html", "*.npz", "*.pyi")
        for path in (ROOT / "depthlaw").rglob(pattern)
    ]
    assert {path.relative_to(ROOT).as_posix() for path in needed} | {"depthlaw/configs/resnet/h100.yaml"} <= shipped

    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"))
    program = (
        "import depthlaw.engines.cpu._kernels as built, depthlaw.cli.app as app; print(built.__file__); app.main()"
    )
    command = [sys.executable, "-c", program, "sweep", "--config", "demo"]
    result = subprocess.run(command, cwd=tmp_path, check=True, capture_output=True, text=True)
    assert result.stdout.startswith(str(tmp_path / "site")) and "Best depth" in result.stdout
    assert len(re.findall(r"about \S+ \(\S+ to \S+\) at \d+x\d+", " ".join(result.stdout.split()))) == 3

    def said(words):
        return subprocess.check_output([*command[:3], *words.split()], cwd=tmp_path, text=True)

    assert "to the bit" in said("export results/demo --grid 28 --depth 1 --seed 0")
    # The sample is the run's 4,000 training and 2,000 held-out images.
    run = json.loads((tmp_path / "results/demo/runs/g28-d1-s0.json").read_text())
    accuracy = float(re.search(r"Accuracy (\S+) on 6,000", said("predict model.onnx --data sample"))[1])
    assert accuracy == pytest.approx((2 * run["train_acc"] + run["acc"]) / 3, abs=4e-4)
