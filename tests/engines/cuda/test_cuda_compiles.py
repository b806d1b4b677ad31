"""The CUDA source compiles for a T4 and an H100 with each NVRTC that is installed from PyPI, and spills no register."""

import ctypes
import re
import sysconfig
from pathlib import Path

import pytest

from benchmarks.traffic import STUDIES
from depthlaw.engines.cuda import jobs
from depthlaw.engines.cuda.steps import OPTIONS, Plan
from depthlaw.engines.layout import Layout
from depthlaw.model.stack import Stack
from depthlaw.store.folders import PUBLISHED
from depthlaw.store.study import MANIFEST, Manifest
from tests.helpers import ROOT

MANIFESTS = [Manifest.model_validate_json((ROOT / PUBLISHED / name / MANIFEST).read_text()) for name in STUDIES]
PUBLISHED_STACKS = {each.network(grid, 2): None for each in MANIFESTS for plan in each.planned for grid in plan.grids}
"""The source does not depend on the depth."""
COLOUR_STACKS = [Stack(grid, 2, 16, 3) for grid in (8, 16, 32)]
EXTREME_STACKS = [Stack(64, 2, 21, 3, 1000, True, True), Stack(2, 2, 1, 3, 2, True, True), Stack(28, 2, 8, 3)]


def name(stack: Stack) -> str:
    return (
        f"{stack.grid}x{stack.channels}-from-{stack.inputs}" + "-pooled" * stack.pooled + "-residual" * stack.residual
    )


def compile_with_nvrtc(version: int, source: str, options: list[str]) -> tuple[str, str]:
    """The compiler's log and the PTX."""
    paths = list(Path(sysconfig.get_path("platlib")).glob(f"nvidia/*/lib/libnvrtc.so.{version}"))
    if not paths:
        pytest.skip(f"NVRTC {version} is not installed")
    ctypes.CDLL(str(next(paths[0].parent.glob(f"libnvrtc-builtins.so.{version}.*"))))
    nvrtc, program, size = ctypes.CDLL(str(paths[0])), ctypes.c_void_p(), ctypes.c_size_t()
    assert nvrtc.nvrtcCreateProgram(ctypes.byref(program), source.encode(), b"step.cu", 0, None, None) == 0
    words = (ctypes.c_char_p * len(options))(*map(str.encode, options))
    status = nvrtc.nvrtcCompileProgram(program, len(options), words)

    def fetch(what: str) -> str:
        nvrtc[f"nvrtcGet{what}Size"](program, ctypes.byref(size))
        text = ctypes.create_string_buffer(size.value + 1)
        nvrtc[f"nvrtcGet{what}"](program, text)
        return text.value.decode()

    assert status == 0, fetch("ProgramLog")
    return fetch("ProgramLog"), fetch("PTX")


@pytest.mark.parametrize("stack", [*PUBLISHED_STACKS, *COLOUR_STACKS, *EXTREME_STACKS], ids=name)
@pytest.mark.parametrize("card", ["sm_75", "sm_90"])
@pytest.mark.parametrize("version", [12, 13])
def test_compiles_to_exact_arithmetic_with_no_spill(version: int, card: str, stack: Stack) -> None:
    assert_compiles_exactly(Plan(Layout(stack, True)).source(), version, card)


@pytest.mark.parametrize("card", ["sm_75", "sm_90"])
@pytest.mark.parametrize("version", [12, 13])
def test_so_does_the_one_source_of_all_networks_of_units(version: int, card: str) -> None:
    assert_compiles_exactly(jobs.source(), version, card)


def assert_compiles_exactly(source: str, version: int, card: str) -> None:
    options = [*OPTIONS, "-ftz=true", f"-arch={card}", "--ptxas-options=-v"]  # CuPy adds -ftz=true
    log, ptx = compile_with_nvrtc(version, source, options)
    # Without .rn the assembler may fuse a multiply and an add, and approximate division would change the bits.
    assert not re.findall(r"\b(?:add|sub|mul|mad)(?:\.ftz)?\.f32|\.approx|div\.full|\batom\.|\bred\.|\.f64", ptx)
    assert max(map(int, re.findall(r"(\d+) bytes smem", log))) <= 48 * 1024
    # An array that the compiler cannot keep in registers goes on the stack too, and is as slow as a spill.
    frames = dict(re.findall(r"Function properties for (\w+)\s.*?(\d+ bytes stack frame.*)", log))
    kernels = re.findall(r"^KERNEL (\w+)", source, re.MULTILINE)
    assert frames == dict.fromkeys(kernels, "0 bytes stack frame, 0 bytes spill stores, 0 bytes spill loads")
