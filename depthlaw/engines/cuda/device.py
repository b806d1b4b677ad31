"""Finds out whether CuPy can really use a GPU here, and if not, why."""

import ctypes
import os
import shutil
from importlib import import_module, metadata
from importlib.util import find_spec
from types import ModuleType

import numpy as np

from depthlaw.errors import DepthlawError

INSTALL = 'In the depthlaw checkout, run `make install`, or pip install ".[cuda12]" or ".[cuda13]" to fit the driver'
DRIVER = "libcuda.so.1"
PROBE = 'extern "C" __global__ void probe(float* x) { x[threadIdx.x] += 1.f; }'


class NoGpuError(DepthlawError):
    """The message says why."""


def gpu_count() -> int:
    """How many GPUs CuPy would see, or 0 without CuPy. This imports nothing, and takes no context on any card."""
    return _cards() if find_spec("cupy") else 0


def _cards() -> int:
    # By default the driver folds all streams onto 8 queues, where they would wait for each other. It reads this once.
    os.environ.setdefault("CUDA_DEVICE_MAX_CONNECTIONS", "32")
    try:
        driver, count = ctypes.CDLL(DRIVER), ctypes.c_int()
    except OSError:
        return 0
    return 0 if driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count)) else count.value


def load_cupy() -> ModuleType:
    """CuPy, once a kernel has compiled and run on it. That takes a context on the first GPU."""
    # Importing CuPy takes about a second, which a machine with no sign of a GPU is spared.
    if not _cards() and shutil.which("nvidia-smi") is None:
        raise NoGpuError("no NVIDIA GPU was found")
    if find_spec("cupy") is None:
        raise NoGpuError(f"CuPy is not installed. {INSTALL}")
    wheels = sorted(set(metadata.packages_distributions().get("cupy", [])))
    if len(wheels) > 1:
        raise NoGpuError(f"{' and '.join(wheels)} are both installed. Uninstall them, and install only one")
    try:
        cupy = import_module("cupy")
        cupy.cuda.runtime.getDeviceCount()
        values = cupy.zeros(32, np.float32)
        cupy.RawModule(code=PROBE).get_function("probe")((1,), (32,), (values,))
        ran = bool((values.get() == 1).all())
    except Exception as error:  # CuPy reports a broken set-up through many unrelated exception types.
        raise NoGpuError(_diagnose(error)) from error
    if not ran:
        raise NoGpuError("a test kernel gave a wrong result. Check the card and its driver")
    return cupy


def _diagnose(error: Exception) -> str:
    text = " ".join(str(error).split())
    if "cudaErrorNoDevice" in text or ("InsufficientDriver" in text and shutil.which("nvidia-smi") is None):
        return "no NVIDIA GPU was found"
    if "InsufficientDriver" in text or "UNSUPPORTED_PTX" in text:
        return f"the NVIDIA driver is too old for this CuPy. Update the driver, or change CuPy. {INSTALL}"
    if "nvrtc" in text.lower():
        return f"CuPy cannot use NVRTC, the CUDA compiler ({text[:120]}). {INSTALL}"
    return f"CuPy failed: {text[:200]}"


def gpu_name(cupy: ModuleType) -> str:
    return str(cupy.cuda.runtime.getDeviceProperties(cupy.cuda.runtime.getDevice())["name"].decode())


def gpu_free_bytes(cupy: ModuleType) -> int:
    return int(cupy.cuda.runtime.memGetInfo()[0] + cupy.get_default_memory_pool().free_bytes())
