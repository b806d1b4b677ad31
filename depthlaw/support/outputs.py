"""Writes the files that a user names. An existing file is replaced only if depthlaw wrote it, as the same kind."""

import os
import re
from itertools import count
from pathlib import Path
from typing import NamedTuple

from depthlaw.errors import DepthlawError
from depthlaw.support.files import write_atomically

ENDS = 1 << 16
"""A kind's mark lies within this many bytes of the start or the end of its file."""
LATEX_MARK = "% Made by depthlaw. Needs the booktabs package"
MODEL_MARK = "depthlaw-model"
FIGURE_MARK = "depthlaw figure"


class Kind(NamedTuple):
    """A kind of file that depthlaw writes, and how to recognise one."""

    name: str
    mark: bytes
    """A pattern that only this kind of file from depthlaw has."""


RUN_TABLE = Kind("table of runs", rb"\Astudy,grid,depth,seed,status,acc,train_acc,[\w,]*,(weights|data_sha256)\r\n")
REPORT_PAGE = Kind("report", rb"(?s)\A<!doctype html>.*<h1>How deep should.*<footer>Made by depthlaw ")
NEIGHBOURS_PAGE = Kind(
    "page of neighbours", rb"(?s)\A<!doctype html>.*<h1>Nearest neighbours.*<footer>Made by depthlaw "
)
LATEX_TABLE = Kind("LaTeX table", rb"(?s)\A" + LATEX_MARK.encode() + rb"\n.*\\end\{tabular\}\n\Z")
PREDICTIONS = Kind("table of predictions", rb"\Aname,class,probability(,label)?(\r\n|,\"?probability_)")
ONNX_MODEL = Kind("model", rb"(?s)\A\x08.\x12." + MODEL_MARK.encode())
SAFETENSORS_MODEL = Kind("model", rb'(?s)\A.{8}\{"__metadata__":\{"' + MODEL_MARK.encode() + b'"')
TFLITE_MODEL = Kind("model", rb"(?s)\A.{4}TFL3.{1,60}" + MODEL_MARK.encode())
C_HEADER = Kind("model", rb"(?s)\A/\* " + MODEL_MARK.encode() + rb": .*\n\};\n\n#endif\n\Z")
MISTAKES_TABLE = Kind("table of mistakes", rb"\Aname,label,class,probability\r\n")
FIGURE = Kind("figure", rb"(tEXtSoftware\0|/Creator \(|<dc:title>)" + FIGURE_MARK.encode())


def is_replaceable(path: Path, kind: Kind) -> bool:
    """True for a new or empty file, a device such as /dev/stdout, and an earlier file of this kind."""
    if not path.is_file() or not (size := path.stat().st_size):
        return not path.is_dir()
    with path.open("rb") as file:
        start = file.read(ENDS)
        file.seek(max(len(start), size - ENDS))
        return re.search(kind.mark, start + file.read()) is not None


def check_replaceable(path: Path, kind: Kind, cure: str = "Give another name.") -> None:
    """Refuses a path that `write_output` would fail on. A command calls this before its work."""
    if path.is_dir():
        raise DepthlawError(f"{path} is a folder, so the {kind.name} cannot be written there. {cure}")
    if not is_replaceable(path, kind):
        raise DepthlawError(f"{path} would be overwritten, and it is not a {kind.name} that depthlaw wrote. {cure}")
    if path.is_file() or not path.exists():
        folder = next(each for each in path.resolve().parents if each.exists())
        if not (folder.is_dir() and os.access(folder, os.W_OK)):
            raise DepthlawError(f"cannot write {path}: {folder} is not a folder that you may write to. {cure}")


def free_path(path: Path, kind: Kind) -> Path:
    """`path` if it may be replaced, and otherwise the first such path that has a number after its stem."""
    paths = (path.with_stem(f"{path.stem}-{number}") if number else path for number in count())
    return next(each for each in paths if is_replaceable(each, kind))


def write_output(path: Path, kind: Kind, content: bytes | str) -> None:
    check_replaceable(path, kind)
    write_atomically(path, content)
