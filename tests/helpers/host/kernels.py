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
COUNTING = ["-fsanitize=thread", "--param=tsan-instrument-func-entry-exit=0", "-fno-threadsafe-statics"]
COUNTING += ["-include", str(Path(__file__).with_name("count_traffic.h")), "-nodefaultlibs", "-lc", "-lm"]
"""The further flags for a kernel whose loads and stores are to be counted."""
C_TYPES: dict[str, Any] = {"p": ctypes.c_void_p, "i": ctypes.c_int32, "q": ctypes.c_int64}
"""The letters of a kernel's signature."""

_fibers = threading.Lock()


@cache
def _compile(code: str, flags: Sequence[str]) -> ctypes.CDLL:
    names = re.findall(r'^(?:KERNEL|extern "C" __global__ void) (\w+)', code, re.MULTILINE)
    source = "\n".join([code, *(f"EXPORT({name})" for name in names)])
    header = str(Path(__file__).with_name("cuda_on_host.h"))
    with tempfile.TemporaryDirectory() as folder:
        command = ["g++", *FLAGS, "-shared", "-fPIC", "-include", header, "-x", "c++", "-", "-o", f"{folder}/k.so"]
        subprocess.run([*command, *flags], input=source, text=True, check=True)
        return ctypes.CDLL(f"{folder}/k.so")


class HostKernel:
    def __init__(self, code: str, name: str, flags: Sequence[str] = ()) -> None:
        self.library = library = _compile(code, tuple(flags))
        signature = library[f"signature_{name}"]
        signature.restype = ctypes.c_char_p
        self.name, self._launch = name, library[f"launch_{name}"]
        self.signature: str = signature().decode()

    def run(self, grid: tuple[int, int, int], threads: int, arguments: Sequence[int]) -> None:
        assert min(grid) > 0 and max(grid[1:]) < 2**16
        values = [C_TYPES[kind](each) for kind, each in zip(self.signature, arguments, strict=True)]
        pointers = (ctypes.c_void_p * len(values))(*map(ctypes.addressof, values))
        with _fibers:
            self._launch(pointers, (ctypes.c_uint * 3)(*grid), threads)
