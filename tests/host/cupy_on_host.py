"""As much of CuPy as the `cuda` engine uses, on NumPy and cuda_on_host.h, so that its driver runs without a GPU."""

import ctypes
import platform
import re
import subprocess
import tempfile
import threading
from functools import cache, partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np

__version__ = "on the host"

FLAGS = ["-std=c++17", "-O1", "-ffp-contract=off", "-fno-strict-aliasing", "-fno-gnu-unique", "-U_FORTIFY_SOURCE", "-w"]
FLAGS += ["-mfma", "-fcf-protection=none"] if platform.machine() == "x86_64" else []
_current = threading.local()
_device = threading.Lock()


def _stream():
    stream = getattr(_current, "stream", None)
    assert stream, "work on the default stream would not be ordered with the pack's own"
    return stream


class DeviceArray:
    """Not a NumPy array, so that a host array passed to a kernel is caught."""

    def __init__(self, array):
        self._array, self.shape = array, array.shape

    def __getitem__(self, index):
        return DeviceArray(self._array[index])

    def set(self, source):
        assert _stream().recording is None
        assert (source.shape, source.dtype) == (self.shape, self._array.dtype)
        self._array[...] = source

    def get(self):
        assert _stream().recording is None
        return self._array.copy()


def zeros(shape, dtype):
    assert _stream().recording is None
    return DeviceArray(np.zeros(shape, dtype))


def asarray(array):
    assert _stream().recording is None
    return DeviceArray(array.copy())


class Stream:
    def __init__(self, non_blocking):
        self.recording = None

    def __enter__(self):
        _current.stream = self

    def __exit__(self, *_):
        _current.stream = None

    def synchronize(self):
        assert self.recording is None

    def begin_capture(self):
        self.recording = []

    def end_capture(self):
        launches, self.recording = self.recording, None
        return SimpleNamespace(launch=lambda stream: [launch() for launch in launches])


@cache
def _compile(code):
    exports = "".join(f"EXPORT({name})\n" for name in re.findall(r"^KERNEL (\w+)", code, re.MULTILINE))
    header = Path(__file__).with_name("cuda_on_host.h")
    with tempfile.TemporaryDirectory() as folder:
        command = ["g++", *FLAGS, "-shared", "-fPIC", "-include", header, "-x", "c++", "-", "-o", f"{folder}/k.so"]
        subprocess.run(command, input=code + exports, text=True, check=True)
        return ctypes.CDLL(f"{folder}/k.so")


class RawModule:
    def __init__(self, code, options):
        assert "--fmad=false" in options
        self.library = _compile(code)

    def get_function(self, name):
        assert _stream().recording is None
        return partial(self._launch, name)

    def _launch(self, name, grid, block, arguments):
        kinds = "".join({DeviceArray: "p", np.int32: "i", np.int64: "q"}[type(each)] for each in arguments)
        signature = self.library[f"signature_{name}"]
        signature.restype = ctypes.c_char_p
        assert kinds == signature().decode(), name
        assert min(grid) > 0 and max(grid[1:]) < 2**16
        values = [np.array(each._array.ctypes.data if isinstance(each, DeviceArray) else each) for each in arguments]

        def run():
            pointers = (ctypes.c_void_p * len(values))(*(value.ctypes.data for value in values))
            with _device:
                self.library[f"launch_{name}"](pointers, (ctypes.c_uint * 3)(*grid), *block)

        recording = _stream().recording
        run() if recording is None else recording.append(run)


def get_default_memory_pool():
    return SimpleNamespace(free_bytes=lambda: 0)


cuda = SimpleNamespace(
    Stream=Stream,
    runtime=SimpleNamespace(
        getDevice=lambda: 0,
        getDeviceCount=lambda: 1,
        getDeviceProperties=lambda device: {"name": b"the host"},
        memGetInfo=lambda: (2**32, 2**32),
        runtimeGetVersion=lambda: 0,
    ),
)
