"""IDX files, the format of MNIST, gzipped or not."""

import gzip
import math
import re
import zlib
from pathlib import Path

import numpy as np

from depthlaw.data.assemble import Part
from depthlaw.data.bounds import MAX_BYTES, check_at_most
from depthlaw.errors import DepthlawError

TYPES = {8: "u1", 9: "i1", 11: ">i2", 12: ">i4", 13: ">f4", 14: ">f8"}
IMAGES_NAME = re.compile(r"(?!\.)(.*)images([-._]idx)[34]([-._]?[a-z]*)(\.gz)?", re.IGNORECASE)
BLOCK = 1 << 24


def read_idx(path: Path) -> np.ndarray:
    """Browsers unpack a `.gz` and keep its name, so the content says whether it is one."""
    with path.open("rb") as raw:
        file = gzip.GzipFile(fileobj=raw) if raw.peek(2)[:2] == b"\x1f\x8b" else raw
        try:
            magic = file.read(4)
            if len(magic) < 4 or magic[:2] != b"\0\0" or magic[2] not in TYPES or not 0 < magic[3] <= 4:
                kind = "a web page" if magic.lstrip().startswith(b"<") else "something else"
                raise DepthlawError(f"{path} is not an IDX file but {kind}. Download it again.")
            shape, dtype = np.frombuffer(file.read(4 * magic[3]), ">u4", magic[3]).tolist(), np.dtype(TYPES[magic[2]])
            size = math.prod(shape) * dtype.itemsize
            check_at_most(path, size, MAX_BYTES, "bytes by its header")
            content = bytearray()
            while len(content) <= size and (block := file.read(BLOCK)):
                content += block
            return np.frombuffer(content, dtype).reshape(shape)
        except (EOFError, ValueError, zlib.error, gzip.BadGzipFile) as error:
            raise DepthlawError(f"{path} is cut short or damaged. Download it again.") from error


def read_pair(images: Path) -> Part:
    """An images file, and the labels file that is named like it."""
    match = IMAGES_NAME.fullmatch(images.name)
    stem = (
        f"{match[1]}labels{match[2]}1{match[3]}"
        if match
        else re.sub("images?", "labels", images.name.removesuffix(".gz"))
    )
    candidates = (images.with_name(stem + suffix) for suffix in (".gz", ""))
    labels = next((path for path in candidates if path.is_file() and path != images), None)
    pixels = read_idx(images)
    if pixels.ndim < 2:
        raise DepthlawError(f"{images} holds labels. Give the images file, or the folder that has both.")
    if labels is None:
        raise DepthlawError(
            f"{images} has no labels beside it. Name the two like train-images-idx3-ubyte and train-labels-idx1-ubyte."
        )
    test = re.search("t10k|test", images.name, re.IGNORECASE) is not None
    return Part(f"{images} with {labels.name}", pixels, read_idx(labels), test)


def find_image_files(folder: Path) -> list[Path]:
    """Training files first. A file that is there both packed and unpacked counts once."""
    found = {
        path.name.removesuffix(".gz"): path
        for path in sorted(folder.iterdir())
        if IMAGES_NAME.fullmatch(path.name) and path.is_file()
    }
    return sorted(found.values(), key=lambda path: ("train" not in path.name.lower(), path.name))
