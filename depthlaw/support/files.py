"""The text of a file, writes that finish whole or leave the old file alone, and a lock on a folder."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from depthlaw.errors import DepthlawError

PARTIAL = ".depthlaw-*.partial"
"""Matches what a killed write leaves behind."""


def decoded(content: bytes) -> str:
    """The text of a file in UTF-8, in Windows-1252, or in whichever Unicode its byte order mark names."""
    from bs4.dammit import UnicodeDammit

    return UnicodeDammit(content, user_encodings=["utf-8", "windows-1252", "latin-1"]).unicode_markup or ""


def write_atomically(path: Path, content: bytes | str) -> None:
    """Put `content` (text as UTF-8) at `path`, on disk before it is visible, creating folders as needed."""
    data = content.encode() if isinstance(content, str) else content
    try:
        if path.exists() and not path.is_file():  # such as /dev/stdout, which must not be replaced
            path.write_bytes(data)
            return
        target = path.resolve()
        target.parent.mkdir(parents=True, exist_ok=True)
        partial = target.with_name(PARTIAL.replace("*", uuid.uuid4().hex))
        try:
            with partial.open("wb") as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise DepthlawError(
            f"cannot write {path}: {error.strerror}. Make room there or choose another path, and run the command "
            "again. What was stored before is kept."
        ) from error


@contextmanager
def exclusive(folder: Path) -> Iterator[None]:
    """Be the folder's only writer. The operating system releases the lock if the process is killed."""
    folder.mkdir(parents=True, exist_ok=True)
    if (path := folder / ".lock").is_file() and path.stat().st_size:  # locking would empty it
        raise DepthlawError(f"{path} belongs to another program. Choose another --out.")
    try:
        held = FileLock(path, timeout=0).acquire()
    except Timeout:
        raise DepthlawError(
            f"another depthlaw is writing to {folder}. Wait for it to end, or choose another --out."
        ) from None
    with held:
        for partial in [*folder.glob(PARTIAL), *folder.glob(f"runs/{PARTIAL}")]:
            partial.unlink()
        yield
