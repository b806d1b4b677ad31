import platform
import subprocess
import sys
from functools import cache

import pytest

from depthlaw.engines.cpu import engine as cpu
from depthlaw.engines.cuda.device import NoGpuError, load_cupy
from depthlaw.engines.cuda.engine import CudaEngine
from depthlaw.engines.dense import DenseEngine
from tests import command
from tests.host import cupy_on_host, sixteen_lanes

EXACT = cpu.simd_paths()
if platform.machine() == "x86_64" and "avx512" not in EXACT:
    EXACT += ["avx512-source"]
EXACT += ["cuda-on-host", "cuda-on-gpu"]


def pytest_addoption(parser):
    parser.addoption("--require-gpu", action="store_true", help="fail the tests that need a GPU if there is none")


@cache
def gpu():
    try:
        return load_cupy()
    except NoGpuError:
        return None


@pytest.fixture(scope="session")
def sixteen_lane_module(tmp_path_factory):
    return sixteen_lanes.build(tmp_path_factory.mktemp("sixteen"))


def make_engine(name, request, monkeypatch):
    if name.endswith("on-gpu") and not gpu():
        (pytest.fail if request.config.getoption("--require-gpu") else pytest.skip)("no GPU")
    if name.startswith("dense"):
        return DenseEngine(gpu()) if name == "dense-on-gpu" else DenseEngine()
    if name.startswith("cuda"):
        if name == "cuda-on-host" and sys.platform != "linux":
            pytest.skip("the host's fibers need Linux")
        return CudaEngine(gpu() if name == "cuda-on-gpu" else cupy_on_host)
    if name == "avx512-source":
        monkeypatch.setattr(cpu, "_kernels", request.getfixturevalue("sixteen_lane_module"))
    return cpu.CpuEngine(name.removesuffix("-source"))


@pytest.fixture(params=EXACT)
def exact_engine(request, monkeypatch):
    """Each engine that promises the same bits, on each path that can run here."""
    return make_engine(request.param, request, monkeypatch)


@pytest.fixture(params=["dense", "dense-on-gpu", *EXACT])
def engine(request, monkeypatch):
    return make_engine(request.param, request, monkeypatch)


@pytest.fixture
def cli(tmp_path):
    """Run the real command in an empty folder. No run may end in a traceback."""

    def run(*args, **options):
        words = list(map(str, args))
        if options:
            result = subprocess.run(
                [sys.executable, "-m", "depthlaw", *words], cwd=tmp_path, capture_output=True, text=True, **options
            )
        else:
            result = command.run(words, tmp_path)
        assert "Traceback" not in result.stderr, result.stderr
        return result

    return run
