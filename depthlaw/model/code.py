"""A user's model is a function, in a Python file or in memory. This module identifies it without running it."""

import hashlib
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from depthlaw.errors import DepthlawError
from depthlaw.model.fingerprint import fingerprint
from depthlaw.model.imports import imported_files

MAX_BYTES = 10**6
IN_MEMORY = "function:"
"""The name of a model that was given as a Python function starts with this."""


@dataclass(frozen=True)
class ModelCode:
    """Holds a user's model. It is made only from a name that the user gave, never from stored results."""

    path: str
    function: str
    source: bytes
    """The source travels with the runs, so a cluster's workers need no copy of the file."""
    imports: tuple[tuple[str, str], ...] = ()
    """This has the name and the SHA-256 of each of the user's own modules that the file imports."""
    given: Callable[..., object] | None = field(default=None, compare=False)
    """This is the function itself, if it was given from Python. `source` is then its fingerprint."""

    @classmethod
    def of(cls, model: str | Callable[..., object]) -> "ModelCode":
        """Returns the model that a function builds, or reads the one that FILE.py:FUNCTION points to."""
        if isinstance(model, str):
            return cls._read(model)
        if hasattr(model, "state_dict") and not isinstance(model, type):
            raise DepthlawError(
                "model is one module, which has one depth. Give a function of (grid, depth, channels, inputs, classes) "
                "that returns a module."
            )
        inner = getattr(model, "func", model)
        name = re.sub(r"\W", "", getattr(inner, "__name__", type(inner).__name__))
        file = getattr(getattr(inner, "__code__", None), "co_filename", "")
        return cls(file, name, fingerprint(model), given=model)

    @classmethod
    def _read(cls, name: str) -> "ModelCode":
        if name.startswith(IN_MEMORY):
            raise DepthlawError(f"{name} was given from Python, so only Python can give it again, as model=FUNCTION.")
        file, _, function = name.rpartition(":")
        path = Path(file).expanduser().absolute()
        if not path.is_file() or path.stat().st_size > MAX_BYTES:
            raise DepthlawError(f"model {file} is not a Python file of at most 1 MB. Give --model FILE.py:FUNCTION.")
        source = path.read_bytes()
        imports = sorted((name, _sha256(each.read_bytes())) for name, each in imported_files(path, source).items())
        return cls(str(path), function, source, tuple(imports))

    @property
    def label(self) -> str:
        return IN_MEMORY + self.function if self.given else f"{Path(self.path).name}:{self.function}"

    @property
    def sha256(self) -> str:
        return _sha256(self.source)

    def check_imports(self, trained: Mapping[str, str], cure: str) -> None:
        """Refuses this code unless the modules that it imports have the hashes that they had in training."""
        if changed := [name for name, sha256 in trained.items() if (name, sha256) not in self.imports]:
            files = ", ".join(f"{name.replace('.', '/')}.py" for name in changed)
            raise DepthlawError(f"{self.label} imports {files}, which has changed or moved since training. {cure}")


def _sha256(source: bytes) -> str:
    return hashlib.sha256(source.replace(b"\r\n", b"\n")).hexdigest()
