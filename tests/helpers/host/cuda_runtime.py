"""A stand-in for the CUDA runtime and driver, under which the real CuPy and NVRTC run with no GPU.

CuPy calls CUDA through the C function pointers that the `cuda.bindings` package exports. `Card.install` points them at
the methods here, for the rest of the process. NVRTC compiles each module, and the host runs the same source.

The card is as late as CUDA's documents allow: a stream does nothing, not even read a copy's source, until something
waits for it. New memory is full of NaNs.
"""

import ctypes
import threading
import traceback
from collections import Counter, defaultdict
from collections.abc import Callable
from functools import partial
from importlib import import_module
from itertools import count
from typing import Any

from tests.helpers.host.kernels import C_TYPES, HostKernel

OUT_OF_MEMORY, UNKNOWN_ERROR = 2, 999
NON_BLOCKING_STREAM = BLOCKING_EVENT = 1
DEVICE_TO_HOST = 2
RELAXED_CAPTURE = 2
ATTRIBUTES = {75: 7, 76: 5}
"""The major and minor compute capability of a T4. Every other attribute is 0."""
NEED_NO_CARD = ("cudaGetErrorName", "cudaGetErrorString", "cudaRuntimeGetVersion")

Work = Callable[[], object]


def _put(address: int, value: int, kind: Any = ctypes.c_size_t) -> None:
    kind.from_address(address).value = value


def _put_int(address: int, value: int) -> None:
    _put(address, value, ctypes.c_int)


class Card:
    """Each method that is named for a CUDA function takes its arguments as integers, and returns its status or None."""

    def __init__(self) -> None:
        self.capacity = 1 << 30
        self.blocks: dict[int, ctypes.Array[ctypes.c_char]] = {}
        """The allocated memory, by address."""
        self.out_of_memory_in: str | None = None
        """A function whose next call finds the card full."""
        self.calls: Counter[str] = Counter()
        self.spins = 0
        """How often the host has waited for unfinished work in a way that keeps a core busy."""
        self.faults: list[str] = []
        """Each call that CUDA would refuse, or that has no stand-in."""
        self._handles, self._lock = count(1 << 12), threading.RLock()
        self._objects: dict[int, Any] = {}
        self._queued: dict[int, list[Work]] = defaultdict(list)
        self._capturing: dict[int, list[Work]] = {}
        self._recorded_on: dict[int, int] = {}
        self._sources: dict[bytes, str] = {}
        self._callbacks: list[Any] = []

    def install(self) -> None:
        """Must come before CuPy is imported. It replaces every function, so that no call can reach a real card."""
        name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
        point = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.c_void_p)
        for module in ("cyruntime", "cydriver"):
            for name, capsule in import_module(f"cuda.bindings.{module}").__pyx_capi__.items():
                if name not in NEED_NO_CARD:
                    point(("PyCapsule_SetPointer", ctypes.pythonapi))(capsule, self._callback(name, name_of(capsule)))

        # The host cannot run what NVRTC makes, so it has to know which source each cubin came from.
        compiler: Any = import_module("cupy.cuda.compiler")
        compile_program = compiler._NVRTCProgram.compile

        def compile_and_note(program: Any, *arguments: Any, **options: Any) -> Any:
            cubin, names = compile_program(program, *arguments, **options)
            self._sources[cubin] = program.src
            return cubin, names

        compiler._NVRTCProgram.compile = compile_and_note

    def _callback(self, name: str, declaration: bytes) -> Any:
        def call(*arguments: int) -> int:
            with self._lock:
                self.calls[name] += 1
                if name == self.out_of_memory_in:
                    self.out_of_memory_in = None
                    return OUT_OF_MEMORY
                try:
                    return getattr(self, name)(*arguments) or 0
                except Exception:
                    self.faults.append(f"{name}: {traceback.format_exc()}")
                    return UNKNOWN_ERROR

        parameters = declaration.decode().partition("(")[2].rpartition(")")[0].split(", ")
        wide = [
            each.endswith(("*", "_t", "CUstream", "CUmodule", "CUfunction")) for each in parameters if each != "void"
        ]
        types = [ctypes.c_size_t if each else ctypes.c_int for each in wide] if hasattr(self, name) else []
        self._callbacks.append(ctypes.CFUNCTYPE(ctypes.c_int, *types)(call))
        return self._callbacks[-1]

    def used_bytes(self) -> int:
        return sum(map(len, self.blocks.values()))

    def _create(self, handle_at: int, thing: object) -> None:
        self._objects[handle := next(self._handles)] = thing
        _put(handle_at, handle)

    def _destroy(self, handle: int) -> None:
        del self._objects[handle]

    def _check_on_card(self, address: int, size: int) -> None:
        inside = (start <= address <= start + len(block) - size for start, block in self.blocks.items())
        assert any(inside), "the memory is not on the card"

    def _queue(self, stream: int, work: Work) -> None:
        assert not stream or stream in self._objects
        self._capturing.get(stream, self._queued[stream]).append(work)

    def _finish(self, stream: int, spinning: bool) -> None:
        assert stream not in self._capturing, "a stream cannot be waited for while it records"
        queued = self._queued.pop(stream, [])
        self.spins += bool(spinning and queued)
        for work in queued:
            work()

    # The device

    def cudaGetDeviceCount(self, at: int) -> None:
        _put_int(at, 1)

    def cudaGetDevice(self, at: int) -> None:
        _put_int(at, 0)

    def cudaSetDevice(self, device: int) -> None:
        assert device == 0

    def cudaDeviceGetAttribute(self, at: int, attribute: int, device: int) -> None:
        _put_int(at, ATTRIBUTES.get(attribute, 0))

    def cudaGetDeviceProperties(self, at: int, device: int) -> None:
        ctypes.memmove(at, b"the host\0", 9)  # the name comes first

    def cudaDriverGetVersion(self, at: int) -> None:
        _put_int(at, 13000)

    def cudaGetLastError(self) -> None:
        """No error outlives the call that it came from."""

    def cuGetErrorName(self, status: int, at: int) -> None:
        name = b"CUDA_ERROR_OUT_OF_MEMORY" if status == OUT_OF_MEMORY else b"CUDA_ERROR_UNKNOWN"
        _put(at, int.from_bytes(ctypes.c_char_p(name), "little"))

    cuGetErrorString = cuGetErrorName

    # Memory

    def cudaMemGetInfo(self, free_at: int, total_at: int) -> None:
        _put(free_at, self.capacity - self.used_bytes())
        _put(total_at, self.capacity)

    def cudaMalloc(self, at: int, size: int) -> int | None:
        if self.used_bytes() + size > self.capacity:
            return OUT_OF_MEMORY
        block = ctypes.create_string_buffer(b"\xff" * size, size)
        self.blocks[ctypes.addressof(block)] = block
        _put(at, ctypes.addressof(block))
        return None

    def cudaFree(self, address: int) -> None:
        for stream in self._queued.keys() - self._capturing.keys():
            self._finish(stream, spinning=False)
        del self.blocks[address]

    def cudaMemsetAsync(self, address: int, value: int, size: int, stream: int) -> None:
        self._check_on_card(address, size)
        self._queue(stream, partial(ctypes.memset, address, value, size))

    def cudaMemcpyAsync(self, target: int, source: int, size: int, kind: int, stream: int) -> None:
        assert stream not in self._capturing
        self._check_on_card(source if kind == DEVICE_TO_HOST else target, size)
        if kind == DEVICE_TO_HOST:  # a copy to pageable memory returns when it is done
            self._finish(stream, spinning=True)
            ctypes.memmove(target, source, size)
        else:
            self._queue(stream, partial(ctypes.memmove, target, source, size))

    # Streams, events and graphs

    def cudaStreamCreateWithPriority(self, at: int, flags: int, priority: int) -> None:
        assert flags == NON_BLOCKING_STREAM, "a blocking stream cannot record while the default stream is in use"
        self._create(at, "stream")

    def cudaStreamDestroy(self, stream: int) -> None:
        self._finish(stream, spinning=False)
        self._destroy(stream)

    def cudaStreamSynchronize(self, stream: int) -> None:
        self._finish(stream, spinning=True)

    def cudaEventCreateWithFlags(self, at: int, flags: int) -> None:
        self._create(at, flags)

    def cudaEventRecord(self, event: int, stream: int) -> None:
        self._recorded_on[event] = stream

    def cudaEventSynchronize(self, event: int) -> None:
        self._finish(self._recorded_on.pop(event), spinning=not self._objects[event] & BLOCKING_EVENT)

    def cudaStreamBeginCapture(self, stream: int, mode: int) -> None:
        assert mode == RELAXED_CAPTURE, "other threads could not free their memory meanwhile"
        assert stream and stream not in self._capturing
        self._capturing[stream] = []

    def cudaStreamIsCapturing(self, stream: int, at: int) -> None:
        _put_int(at, stream in self._capturing)

    def cudaStreamEndCapture(self, stream: int, at: int) -> None:
        self._create(at, self._capturing.pop(stream))

    def cudaGraphInstantiate(self, at: int, graph: int, *_: int) -> None:
        self._create(at, self._objects[graph])

    def cudaGraphLaunch(self, graph: int, stream: int) -> None:
        for work in self._objects[graph]:
            self._queue(stream, work)

    cudaEventDestroy = cudaGraphDestroy = cudaGraphExecDestroy = cuModuleUnload = _destroy

    # Kernels

    def cuModuleLoadData(self, at: int, image: int) -> None:
        def is_image(cubin: bytes) -> bool:
            pieces = range(
                0, len(cubin), 64
            )  # the image's length is not given, so the first difference has to end this
            return all(ctypes.string_at(image + i, len(cubin[i : i + 64])) == cubin[i : i + 64] for i in pieces)

        assert ctypes.string_at(image, 4) == b"\x7fELF"
        self._create(at, next(source for cubin, source in self._sources.items() if is_image(cubin)))

    def cuModuleGetFunction(self, at: int, module: int, name: int) -> None:
        self._create(at, HostKernel(self._objects[module], ctypes.string_at(name).decode()))

    def cuLaunchKernel(self, function: int, x: int, y: int, z: int, *others: int) -> None:
        threads, rows, layers, shared_bytes, stream, values_at, _ = others
        kernel = self._objects[function]
        assert (rows, layers, shared_bytes) == (1, 1, 0)
        places = (ctypes.c_size_t * len(kernel.signature)).from_address(values_at)
        values: list[Any] = [
            C_TYPES[kind].from_address(at).value for kind, at in zip(kernel.signature, places, strict=True)
        ]

        def run() -> None:
            for kind, value in zip(kernel.signature, values, strict=True):
                if kind == "p":
                    self._check_on_card(value, 4)
            kernel.run((x, y, z), threads, values)

        self._queue(stream, run)
