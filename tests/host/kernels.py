"""Compiles CUDA source for this processor with cuda_on_host.h, and runs its kernels."""

import ctypes
import platform
import re
import subprocess
import tempfile
import threading
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

FLAGS = ["-std=c++17", "-O1", "-ffp-contract=off", "-fno-strict-aliasing", "-fno-gnu-unique", "-U_FORTIFY_SOURCE", "-w"]
FLAGS += ["-mfma", "-fcf-protection=none"] if platform.machine() == "x86_64" else []
C_TYPES: dict[str, Any] = {"p": ctypes.c_void_p, "i": ctypes.c_int32, "q": ctypes.c_int64}
"""The letters of a kernel's signature."""
SHARED_BYTES = {"sm_75": 64 * 1024, "sm_90": 227 * 1024}
"""The most shared memory that a block can have on a T4 and on an H100."""

_fibers = threading.Lock()


def kernel_names(code: str) -> list[str]:
    return re.findall(r'^(?:KERNEL|BOUNDED_KERNEL\(.*\)|extern "C" __global__ void)\s(\w+)', code, re.MULTILINE)


@cache
def _compile(code: str) -> ctypes.CDLL:
    source = "\n".join([code, *(f"EXPORT({name})" for name in kernel_names(code))])
    header = str(Path(__file__).with_name("cuda_on_host.h"))
    with tempfile.TemporaryDirectory() as folder:
        command = ["g++", *FLAGS, "-shared", "-fPIC", "-include", header, "-x", "c++", "-", "-o", f"{folder}/k.so"]
        subprocess.run(command, input=source, text=True, check=True)
        return ctypes.CDLL(f"{folder}/k.so")


class HostKernel:
    def __init__(self, code: str, name: str) -> None:
        library = _compile(code)
        self.most_shared_bytes = 48 * 1024
        """What a launch may ask for, until the kernel's attribute is set."""
        signature = library[f"signature_{name}"]
        signature.restype = ctypes.c_char_p
        self.name, self._launch = name, library[f"launch_{name}"]
        self.signature: str = signature().decode()

    def run(self, grid: tuple[int, int, int], threads: int, shared_bytes: int, arguments: Sequence[int]) -> None:
        assert shared_bytes <= self.most_shared_bytes
        assert min(grid) > 0 and max(grid[1:]) < 2**16
        values = [C_TYPES[kind](each) for kind, each in zip(self.signature, arguments, strict=True)]
        pointers = (ctypes.c_void_p * len(values))(*map(ctypes.addressof, values))
        with _fibers:
            self._launch(pointers, (ctypes.c_uint * 3)(*grid), threads, shared_bytes)
