"""One group's stream and memory on the GPU. Every copy and every wait of the `cuda` engine is here."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import accumulate
from types import ModuleType
from typing import Any

import numpy as np

from depthlaw.engines.layout import round_up

ALIGNMENT = 256
OUT_OF_MEMORY = ("cudaErrorMemoryAllocation", "CUDA_ERROR_OUT_OF_MEMORY")
"""How CuPy's messages begin when the runtime or the driver has no memory for an array, a module or a graph."""


@contextmanager
def raising_memory_error() -> Iterator[None]:
    """Reports a full card as a `MemoryError`, after which a smaller group is tried. CuPy's is a `RuntimeError`."""
    try:
        yield
    except RuntimeError as error:
        if str(error).startswith(OUT_OF_MEMORY):
            raise MemoryError(str(error)) from error
        raise


class GroupStream:
    """A stream that runs beside those of other groups, and that the host waits for without spinning."""

    def __init__(self, cupy: ModuleType) -> None:
        self._cupy = cupy
        self._stream = cupy.cuda.Stream(non_blocking=True)
        self._done = cupy.cuda.Event(block=True, disable_timing=True)

    def zeros(self, arrays: Mapping[str, tuple[tuple[int, ...], type]]) -> dict[str, Any]:
        """Arrays of these shapes and types, in one block that goes back to the card when the last is dropped.

        CuPy's pool is passed by, because it keeps a freed block for the stream that used it. There is one block because
        freeing each may wait for the whole card.
        """
        sizes = [math.prod(shape) * np.dtype(kind).itemsize for shape, kind in arrays.values()]
        *starts, total = accumulate((round_up(size, ALIGNMENT) for size in sizes), initial=0)
        self._cupy.get_default_memory_pool().free_all_blocks()  # `gpu_free_bytes` counts what the pool keeps as free
        with self._stream, self._cupy.cuda.using_allocator(None):
            block = self._cupy.zeros(total, np.uint8)
        return {
            name: block[start : start + size].view(kind).reshape(shape)
            for (name, (shape, kind)), start, size in zip(arrays.items(), starts, sizes, strict=True)
        }

    def wait(self) -> None:
        """Sleeps until the queued work is done. The stream's own `synchronize` would keep a core busy."""
        self._done.record(self._stream)
        self._done.synchronize()

    def upload(self, copies: Iterable[tuple[Any, np.ndarray]]) -> None:
        """Copies each host array into the device array before it."""
        # CuPy's `set` queues a copy and keeps no reference to its source, which so has to live until the wait ends.
        sources = [(target, np.ascontiguousarray(source, target.dtype)) for target, source in copies]
        try:
            for target, source in sources:
                target.set(source, self._stream)
        finally:
            self.wait()

    def download(self, array: Any) -> np.ndarray:
        self.wait()  # `get` would spin
        return array.get(self._stream)

    def launch(self, kernel: Any, grid: tuple[int, int, int], threads: int, arguments: tuple[Any, ...]) -> None:
        with self._stream:
            kernel(grid, (threads,), arguments)

    def record(self, queue: Callable[[], object]) -> Any:
        """The launches that `queue` makes, as a graph to replay."""
        self._stream.begin_capture()
        try:
            queue()
        except BaseException:
            with suppress(RuntimeError):  # the first error says what went wrong
                self._stream.end_capture()
            raise
        return self._stream.end_capture()

    def replay(self, graph: Any) -> None:
        graph.launch(self._stream)
