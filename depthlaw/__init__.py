"""How deep should a convolution stack be for an n x n image?"""

import os
import sys
from importlib import import_module
from types import ModuleType
from typing import Any

from depthlaw.errors import DepthlawError

__version__ = "0.4.0"
__all__ = ["DepthlawError", "analyse", "embed", "find", "load", "run_sweep"]

# ONNX Runtime and the Hugging Face Hub report to their makers unless these are set before they are imported.
for _switch in ("ORT_DISABLE_TELEMETRY", "HF_HUB_DISABLE_TELEMETRY"):
    os.environ[_switch] = os.environ.get(_switch) or "1"


def __getattr__(name: str) -> Any:
    """The functions load on first use, so that the command line starts quickly."""
    if name not in __all__:
        raise AttributeError(f"module 'depthlaw' has no attribute {name!r}")
    return getattr(import_module("depthlaw.api"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


class _Package(ModuleType):
    def __setattr__(self, name: str, value: Any) -> None:
        """Importing the subpackage `find` would bind it here, and hide the function of that name."""
        if not (name in __all__ and isinstance(value, ModuleType)):
            super().__setattr__(name, value)


sys.modules[__name__].__class__ = _Package
