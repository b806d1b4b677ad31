"""NumPy's `.npz`. Nothing is ever unpickled."""

import zipfile
import zlib
from pathlib import Path

import numpy as np

from depthlaw.data.assemble import Part
from depthlaw.data.bounds import MAX_BYTES, check_at_most
from depthlaw.errors import DepthlawError

PAIRS = (("x", "y"), ("images", "labels"))
FORMS = ("{}", "{}_train", "train_{}", "{}_val", "val_{}", "{}_valid", "valid_{}", "{}_test", "test_{}")


def read_npz(path: Path) -> list[Part]:
    try:
        with zipfile.ZipFile(path) as archive:
            check_at_most(path, sum(member.file_size for member in archive.infolist()), MAX_BYTES, "bytes unpacked")
        with np.load(path, allow_pickle=False) as file:
            keys = {key.lower(): key for key in file}
            wanted = [(form.format(x), form.format(y)) for x, y in PAIRS for form in FORMS]
            found = [(keys[x], keys[y]) for x, y in wanted if x in keys and y in keys]
            if not found:
                raise DepthlawError(
                    f"{path} has the arrays {', '.join(list(file)[:8]) or '(none)'}. Name them x and y, images and "
                    "labels, or x_train, y_train, x_test and y_test."
                )
            return [
                Part(f"{path} ({x})", np.asarray(file[x]), np.asarray(file[y]), "test" in x.lower()) for x, y in found
            ]
    except (zipfile.BadZipFile, zlib.error, EOFError, ValueError, MemoryError, RuntimeError) as error:
        if "pickle" in str(error):
            raise DepthlawError(
                f"{path} holds pickled objects, which could run code when loaded. Save plain arrays: numbers, and for "
                "text labels `np.array(labels, dtype=str)`."
            ) from error
        raise DepthlawError(
            f"{path} is cut short, too large for memory, or not an .npz. Save it again with np.savez."
        ) from error
