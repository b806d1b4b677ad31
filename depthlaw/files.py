"""Writes that either finish whole or leave the old file alone."""

import os
import uuid
from pathlib import Path

from depthlaw.errors import DepthlawError

PARTIAL = ".*.partial"
"""Matches what a killed write leaves behind."""


def write_atomically(path: Path, content: bytes | str) -> None:
    """Put `content` (text as UTF-8) at `path`, on disk before it is visible, creating folders as needed."""
    partial = path.parent / f".{uuid.uuid4().hex}.partial"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with partial.open("wb") as file:
                file.write(content.encode() if isinstance(content, str) else content)
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise DepthlawError(
            f"cannot write {path}: {error.strerror}. Make room there or choose another path, and run the command "
            "again. What was stored before is kept."
        ) from error
