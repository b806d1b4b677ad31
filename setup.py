"""Builds the CPU engine. The rest of the packaging is in pyproject.toml."""

from glob import glob

from setuptools import Extension, setup

KERNELS = "depthlaw/engines/cpu/kernels"

setup(
    ext_modules=[
        Extension(
            "depthlaw.engines.cpu._kernels",
            sources=sorted(glob(f"{KERNELS}/*.cpp")),
            depends=sorted([*glob(f"{KERNELS}/**/*.h", recursive=True), *glob("depthlaw/engines/*.h")]),
            define_macros=[("Py_LIMITED_API", "0x030B0000"), ("PY_SSIZE_T_CLEAN", None)],
            # These follow the user's CFLAGS, so that nothing there can change the bits.
            extra_compile_args=[
                *("-std=c++17", "-O2", "-g0", "-fno-strict-aliasing", "-fno-exceptions", "-fvisibility=hidden"),
                *("-fno-fast-math", "-ffp-contract=off", "-fno-math-errno", "-pthread"),
            ],
            extra_link_args=["-pthread"],
            py_limited_api=True,
        )
    ],
    options={"bdist_wheel": {"py_limited_api": "cp311"}},
)
