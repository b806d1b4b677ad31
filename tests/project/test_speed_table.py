"""The speed table loses only the row of a contender that fails, hangs or is not installed."""

import os
import time
from concurrent.futures.process import BrokenProcessPool
from functools import partial
from pathlib import Path

import numpy as np
import pytest

from benchmarks import contenders, speed
from benchmarks.contenders import Timing
from tests.helpers import load_config


def timings(step: float, first_loss: float = 2.0) -> list[Timing]:
    return [Timing(step, step, 0, np.array([[first_loss], [1.0]]))]


def test_rows_are_printed_as_they_come_and_a_failure_loses_only_its_own(capsys: pytest.CaptureFixture[str]) -> None:
    def fail() -> list[Timing]:
        raise RuntimeError(f"after {capsys.readouterr().out.splitlines()[-1].split()[1]}")

    measurements = {"cuda": partial(timings, 1), "A": fail, "B": partial(timings, 1, 3.0), "C": partial(timings, 3)}
    assert list(speed.print_rows(measurements.items(), load_config("original"), "cuda", 1)) == ["cuda", "C"]
    first, second, third = capsys.readouterr().out.splitlines()
    assert first == "| A | failed: RuntimeError: after cuda |"
    assert "its loss is 50.0% from ours" in second and "| 3.00 |" in third


def test_a_contender_that_hangs_or_crashes_is_an_error() -> None:
    with pytest.raises(TimeoutError, match="did not finish in 1 s"):
        contenders.within(1, partial(time.sleep, 3600))
    with pytest.raises(BrokenProcessPool):
        contenders.within(600, partial(os._exit, 1))


def test_a_framework_that_is_not_installed_is_left_out(
    tmp_path: Path, monkeypatch: pytest.MonkeyPatch, capsys: pytest.CaptureFixture[str]
) -> None:
    (study := tmp_path / "tiny.yaml").write_text("grids: [4]\ndepths: [1]\nchannels: 2\nn_train: 500\n")
    monkeypatch.setattr(os, "environ", dict(os.environ))
    monkeypatch.setitem(speed.PACKAGES, "JAX", "a_module_that_is_absent")
    speed.main(["--config", str(study), "--device", "cpu", "--only", "JAX scan", "dense"])
    said = capsys.readouterr().out
    assert "not installed: JAX scan." in said and "| dense | " in said and "| JAX" not in said


def test_a_misspelt_contender_is_refused() -> None:
    with pytest.raises(SystemExit, match="no contender on this device is named JAX sacn"):
        speed.main(["--device", "cpu", "--only", "JAX sacn"])
