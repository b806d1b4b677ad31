"""As much of CuPy as the `cuda` engine uses, on NumPy, so that its kernels can be tested beside the other engines.

It cannot show a misuse of CuPy. cuda_runtime.py does, by running the real one in a process of its own.
"""

import threading
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np

from tests.helpers.host.kernels import HostKernel

__version__ = "on the host"

_current = threading.local()


class Stream:
    def __init__(self, non_blocking: bool) -> None:
        self.recording: list[Callable[[], None]] | None = None

    def __enter__(self) -> None:
        _current.stream = self

    def __exit__(self, *_: object) -> None:
        _current.stream = None

    def begin_capture(self) -> None:
        self.recording = []

    def end_capture(self) -> SimpleNamespace:
        launches, self.recording = self.recording or [], None
        return SimpleNamespace(launch=lambda stream: [launch() for launch in launches])


class Event:
    def __init__(self, block: bool, disable_timing: bool) -> None:
        pass

    def record(self, stream: Stream) -> None:
        assert stream.recording is None

    def synchronize(self) -> None:
        """There is nothing to wait for, because work is done as it is queued."""


def _stream() -> Stream:
    stream = getattr(_current, "stream", None)
    assert stream, "work on the default stream would not be ordered with the group's own"
    return stream


class DeviceArray:
    """Not a NumPy array, so that a host array passed to a kernel is caught."""

    def __init__(self, array: np.ndarray) -> None:
        self._array, self.shape, self.dtype = array, array.shape, array.dtype

    def __getitem__(self, index: slice) -> "DeviceArray":
        return DeviceArray(self._array[index])

    def view(self, dtype: type) -> "DeviceArray":
        return DeviceArray(self._array.view(dtype))

    def reshape(self, shape: tuple[int, ...]) -> "DeviceArray":
        return DeviceArray(self._array.reshape(shape))

    def set(self, source: np.ndarray, stream: Stream) -> None:
        assert stream.recording is None
        assert (source.shape, source.dtype) == (self.shape, self.dtype)
        self._array[...] = source

    def get(self, stream: Stream) -> np.ndarray:
        assert stream.recording is None
        return self._array.copy()


def zeros(shape: int, dtype: type) -> DeviceArray:
    assert _stream().recording is None
    return DeviceArray(np.zeros(shape, dtype))


class RawModule:
    def __init__(self, code: str, options: tuple[str, ...]) -> None:
        assert "--fmad=false" in options
        self.code = code

    def get_function(self, name: str) -> Callable[..., None]:
        return partial(_launch, HostKernel(self.code, name))


def _launch(kernel: HostKernel, grid: tuple[int, int, int], block: tuple[int], arguments: tuple[Any, ...]) -> None:
    kinds: dict[type, str] = {DeviceArray: "p", np.int32: "i", np.int64: "q"}
    assert "".join(kinds[type(each)] for each in arguments) == kernel.signature, kernel.name
    values = [each._array.ctypes.data if isinstance(each, DeviceArray) else int(each) for each in arguments]
    run, recording = partial(kernel.run, grid, *block, values), _stream().recording
    run() if recording is None else recording.append(run)


def get_default_memory_pool() -> SimpleNamespace:
    return SimpleNamespace(free_bytes=lambda: 0, free_all_blocks=lambda: None)


cuda = SimpleNamespace(
    Stream=Stream,
    Event=Event,
    using_allocator=nullcontext,
    runtime=SimpleNamespace(
        getDevice=lambda: 0,
        getDeviceCount=lambda: 1,
        getDeviceProperties=lambda device: {"name": b"the host"},
        memGetInfo=lambda: (2**32, 2**32),
        runtimeGetVersion=lambda: 0,
    ),
)
