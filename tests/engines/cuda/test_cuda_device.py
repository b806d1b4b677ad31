"""Looking for a GPU costs a machine without one nothing, and counting GPUs takes no context."""

import subprocess
from pathlib import Path

import pytest

from depthlaw.engines.cuda import device
from depthlaw.engines.cuda.stream import raising_memory_error


@pytest.fixture(autouse=True)
def cupy_that_must_not_be_imported(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(device, "find_spec", lambda name: True)
    monkeypatch.setattr(device, "import_module", pytest.fail)


def test_with_no_driver_cupy_is_not_imported(monkeypatch: pytest.MonkeyPatch, tmp_path: Path) -> None:
    monkeypatch.setattr(device, "DRIVER", str(tmp_path / "absent.so"))
    monkeypatch.setattr(device.shutil, "which", lambda name: None)
    with pytest.raises(device.NoGpuError, match="no NVIDIA GPU was found"):
        device.load_cupy()


@pytest.mark.parametrize(("status", "expected"), [(0, 3), (100, 0)])
def test_gpus_are_counted_by_a_driver_that_can_make_no_context(
    monkeypatch: pytest.MonkeyPatch, tmp_path: Path, status: int, expected: int
) -> None:
    source = f"int cuInit(int flags) {{ return {status}; }} int cuDeviceGetCount(int* n) {{ *n = 3; return 0; }}"
    driver = str(tmp_path / "driver.so")
    subprocess.run(["g++", "-shared", "-fPIC", "-x", "c", "-", "-o", driver], input=source, text=True, check=True)
    monkeypatch.setattr(device, "DRIVER", driver)
    assert device.gpu_count() == expected
    monkeypatch.setattr(device, "find_spec", lambda name: None)
    assert device.gpu_count() == 0


def test_only_a_lack_of_memory_is_a_memory_error() -> None:
    with pytest.raises(RuntimeError, match="IllegalAddress"), raising_memory_error():
        raise RuntimeError("cudaErrorIllegalAddress: an illegal memory access was encountered")
