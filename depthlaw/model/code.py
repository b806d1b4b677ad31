"""A user's model is a function in a Python file. This module reads and identifies the file without running it."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from depthlaw.errors import DepthlawError
from depthlaw.model.imports import imported_files

MAX_BYTES = 10**6


@dataclass(frozen=True)
class ModelCode:
    """Holds a user's model. It is made only from a name that the user gave, never from stored results."""

    path: str
    function: str
    source: bytes
    """The source travels with the runs, so a cluster's workers need no copy of the file."""
    imports: tuple[tuple[str, str], ...] = ()
    """This has the name and the SHA-256 of each of the user's own modules that the file imports."""

    @classmethod
    def read(cls, name: str) -> "ModelCode":
        """Reads the model that a name of the form FILE.py:FUNCTION points to."""
        file, _, function = name.rpartition(":")
        path = Path(file).expanduser().absolute()
        if not path.is_file() or path.stat().st_size > MAX_BYTES:
            raise DepthlawError(f"model {file} is not a Python file of at most 1 MB. Give --model FILE.py:FUNCTION.")
        source = path.read_bytes()
        imports = sorted((name, _sha256(each.read_bytes())) for name, each in imported_files(path, source).items())
        return cls(str(path), function, source, tuple(imports))

    @property
    def label(self) -> str:
        return f"{Path(self.path).name}:{self.function}"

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
