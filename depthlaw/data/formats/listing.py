"""The files in a folder or a zip, as one kind of thing."""

import gzip
import lzma
import os
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, Any, Self

from depthlaw.data.bounds import MAX_BYTES, MAX_NESTING, check_at_most
from depthlaw.errors import DepthlawError

JUNK = ("__MACOSX", "@eaDir", "__pycache__", "Thumbs.db", "desktop.ini")
UTF8_FLAG = 1 << 11
FLATTEN = "Move the images nearer the top"
DAMAGE = (EOFError, zlib.error, lzma.LZMAError, gzip.BadGzipFile, zipfile.BadZipFile, NotImplementedError)


@dataclass(frozen=True, eq=False)
class File:
    path: str
    """Where the file is, for messages."""
    route: tuple[str, ...]
    """The folders that lead to it from the path that the user gave, and then its name."""
    size: int
    open: Callable[[], IO[bytes]]

    @classmethod
    def at(cls, path: Path, root: Path | None = None) -> Self:
        size = path.stat().st_size if path.exists() else 0  # a broken link is named when it is opened
        return cls(str(path), path.parts[len(root.parts) if root else -1 :], size, lambda: path.open("rb"))

    def __str__(self) -> str:
        return self.path

    @property
    def name(self) -> str:
        return self.route[-1]

    @property
    def stem(self) -> str:
        return os.path.splitext(self.name)[0]

    @property
    def suffix(self) -> str:
        """The file's suffix in lower case, ignoring a last `.gz`."""
        return os.path.splitext(self.name.lower().removesuffix(".gz"))[1]

    def is_named(self, name: str) -> bool:
        """Whether a user who typed this meant this file, by its path within the data or from the current folder."""
        typed = Path(name).expanduser()
        return typed.parts == self.route[-len(typed.parts) :] or typed.resolve() == Path(self.path).resolve()

    @contextmanager
    def unpacked(self) -> Iterator[Any]:
        """The content as a stream. Browsers unpack a `.gz` and keep its name, so the first bytes say if it is one."""
        try:
            with self.open() as raw:
                packed = raw.read(2) == b"\x1f\x8b"
                raw.seek(0)
                yield gzip.GzipFile(fileobj=raw) if packed else raw
        except DAMAGE as error:
            raise DepthlawError(f"{self} is cut short or damaged. Download or save it again.") from error


def _is_junk(name: str) -> bool:
    """Whether an operating system or a tool left this behind, as with `.DS_Store` and `._photo.jpg`."""
    return name.startswith(".") or name in JUNK


def _raise(error: OSError) -> None:
    raise error


def list_folder(folder: Path) -> list[File]:
    """Every file under `folder`, sorted. Links are followed, unless they lead back to a folder that holds them."""
    found = []
    for parent, folders, names in os.walk(folder, followlinks=True, onerror=_raise):
        here = Path(parent)
        check_at_most(folder, len(here.parts) - len(folder.parts), MAX_NESTING, "levels of folders", FLATTEN)
        above = {each.resolve() for each in (here, *here.parents)}
        folders[:] = [name for name in folders if not _is_junk(name) and (here / name).resolve() not in above]
        found += [File.at(here / name, folder) for name in names if not _is_junk(name)]
    return sorted(found, key=lambda file: file.route)


def _name_of(member: zipfile.ZipInfo) -> str:
    """A zip member's name. macOS and Linux write UTF-8 without its flag, which `zipfile` then reads as CP437."""
    with suppress(UnicodeError):
        if not member.flag_bits & UTF8_FLAG:
            return member.filename.encode("cp437").decode()
    return member.filename


def list_zip(file: File, stack: ExitStack) -> list[File]:
    """The members, as if the zip were a folder of its name. They can be opened until `stack` closes."""
    try:
        archive = stack.enter_context(zipfile.ZipFile(stack.enter_context(file.open())))
    except (*DAMAGE, UnicodeDecodeError) as error:
        raise DepthlawError(f"{file} is cut short, or not a zip. Download it again.") from error
    members = [member for member in archive.infolist() if not member.is_dir()]
    check_at_most(file, sum(member.file_size for member in members), MAX_BYTES, "bytes unpacked")
    if any(member.flag_bits & 1 for member in members):
        raise DepthlawError(f"{file} has a password. Unpack it, and give the folder.")
    found = []
    for member in members:
        inner = [name for name in _name_of(member).replace("\\", "/").split("/") if name not in ("", ".")]
        check_at_most(file, len(inner) - 1, MAX_NESTING, "levels of folders", FLATTEN)
        if not any(map(_is_junk, inner)):
            route = (*file.route[:-1], Path(file.name).stem, *inner)
            found.append(File(f"{file}/{'/'.join(inner)}", route, member.file_size, partial(archive.open, member)))
    return sorted(found, key=lambda each: each.route)
