"""Makes each engine, on each path that can run here."""

import platform
import sys
from functools import cache

import pytest

from depthlaw.engines.cpu import engine as cpu
from depthlaw.engines.cuda.device import NoGpuError, load_cupy
from depthlaw.engines.cuda.engine import CudaEngine
from depthlaw.engines.dense import DenseEngine
from tests.helpers.host import cupy_on_host

EXACT = cpu.simd_paths()
if platform.machine() == "x86_64" and "avx512" not in EXACT:
    EXACT += ["avx512-source"]
EXACT += ["cuda-on-host", "cuda-on-gpu"]


@cache
def gpu():
    try:
        return load_cupy()
    except NoGpuError:
        return None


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
