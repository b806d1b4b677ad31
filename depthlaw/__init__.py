"""How deep should a convolution stack be for an n x n image?"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from depthlaw.errors import DepthlawError
from depthlaw.support.privacy import turn_off_telemetry

if TYPE_CHECKING:
    from depthlaw.api import analyse, embed, find, load, run_sweep

__version__ = "0.4.0"
__all__ = ["DepthlawError", "analyse", "embed", "find", "load", "run_sweep"]

turn_off_telemetry()  # here, since every other module of the package is imported after this one


def __getattr__(name: str) -> Any:
    """The functions load on first use, so that the command line starts quickly."""
    if name not in __all__:
        raise AttributeError(f"module 'depthlaw' has no attribute {name!r}")
    return getattr(import_module("depthlaw.api"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
