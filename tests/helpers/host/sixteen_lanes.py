"""Builds sixteen_lanes.cpp into a stand-in for the extension module."""

import importlib.util
import subprocess
import sysconfig
from pathlib import Path

import depthlaw.engines

KERNELS = Path(depthlaw.engines.__file__).parent / "cpu" / "kernels"


def build(folder):
    target = folder / "_kernels.so"
    command = [
        *("g++", "-std=c++17", "-O1", "-mfma", "-ffp-contract=off", "-fno-strict-aliasing", "-w", "-shared", "-fPIC"),
        *(
            "-DPY_SSIZE_T_CLEAN",
            "-D__builtin_cpu_supports(name)=1",
            "-Wl,--defsym=AVX2=AVX512,--defsym=PORTABLE=AVX512",
        ),
        *(f"-I{KERNELS}", f"-I{sysconfig.get_paths()['include']}"),
        *(Path(__file__).with_suffix(".cpp"), KERNELS / "module.cpp", "-o", target),
    ]
    subprocess.run(command, check=True)
    return importlib.util.module_from_spec(importlib.util.spec_from_file_location("_kernels", target))
