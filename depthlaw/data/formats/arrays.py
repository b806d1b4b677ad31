"""Arrays in `.npz`, `.npy` and IDX files, paired as images and labels by their names. Nothing is ever unpickled."""

import math
import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass

import numpy as np

from depthlaw.data.bounds import check_unpacked
from depthlaw.data.formats.columns import as_keys
from depthlaw.data.formats.listing import File, list_zip
from depthlaw.data.labels import label_names
from depthlaw.data.names import ROLES, Role, role_of, set_name, words
from depthlaw.data.pieces import Ledger, Piece, UnusableError, in_groups, same_role
from depthlaw.errors import DepthlawError
from depthlaw.settings.reading import Reading
from depthlaw.support.terminal import some_of

SUFFIXES = (".npz", ".npy")
IMAGE_WORDS = ("x", "images", "image", "imgs", "img", "pixels", "inputs", "features", "data")
"""Where two arrays could go with the same labels, the earlier word here wins."""
LABEL_WORDS = ("y", "labels", "label", "targets", "target", "lbls")
KIND_WORDS = {*IMAGE_WORDS, *LABEL_WORDS}
IDX_TYPES = {8: "u1", 9: "i1", 11: ">i2", 12: ">i4", 13: ">f4", 14: ">f8"}
IDX_TAIL = re.compile(r"([-._]idx\d?([-._]?[a-z]*)|[-._]ubyte)(\.gz)?$", re.IGNORECASE)
"""How the name of an IDX file ends, such as `-idx3-ubyte.gz`."""
IDX_BLOCK = 1 << 24
QMNIST_COLUMNS = 8
"""QMNIST's labels have this many columns. The first is the class, and the rest say who wrote the digit."""


@dataclass(frozen=True, eq=False)
class UnreadArray:
    """An array that has not been read yet."""

    container: File
    file: File
    """The file that holds this array alone: the container itself, or a member of an `.npz`."""
    names: tuple[str, ...]
    """The folders that lead to it, and then its own name, without endings."""

    def __str__(self) -> str:
        return f"{self.container} ({self.names[-1]})" if self.file is not self.container else str(self.file)

    def holds_labels(self, wanted: str | None) -> bool:
        own = words(self.names[-1])
        if wanted:
            return set(words(wanted)) <= set(own)
        return any(word in LABEL_WORDS for word in own) and not {"x", "images", "imgs"} & set(own[-1:])

    def key(self, wanted: str | None) -> tuple[object, ...]:
        """What images and their labels have in common: all of the name but the words that tell them apart."""
        rest = [word for name in self.names for word in words(name) if word not in {*KIND_WORDS, *words(wanted or "")}]
        return frozenset(ROLES.get(word, word) for word in rest), *filter(str.isdigit, rest)

    def rank(self) -> int:
        own = words(self.names[-1])
        return next((at for at, word in enumerate(IMAGE_WORDS) if word in own), len(IMAGE_WORDS))

    def read(self) -> np.ndarray:
        return _read_npy(self) if self.file.suffix == ".npy" else read_idx(self.file)


def _read_npy(stored: UnreadArray) -> np.ndarray:
    npy = np.lib.format
    with stored.file.unpacked() as stream:
        try:
            header = npy.read_array_header_1_0 if npy.read_magic(stream) == (1, 0) else npy.read_array_header_2_0
            shape, _, dtype = header(stream)
            if dtype.hasobject:
                raise DepthlawError(
                    f"{stored} holds pickled objects, which could run code when loaded. Save plain arrays: numbers, "
                    "and for text labels `np.array(labels, dtype=str)`."
                )
            if math.prod(shape) * dtype.itemsize > stored.file.size and not stored.file.name.endswith(".gz"):
                raise ValueError("the header promises more than the file holds")
            check_unpacked(stored, math.prod(shape) * dtype.itemsize)
            stream.seek(0)
            return npy.read_array(stream, allow_pickle=False)
        except ValueError as error:
            raise DepthlawError(f"{stored} is cut short, or not an .npz or .npy. Save it again with NumPy.") from error


def _stored_in(file: File, stack: ExitStack) -> Iterator[UnreadArray]:
    stem = (
        os.path.splitext(file.name.removesuffix(".gz"))[0] if file.suffix in SUFFIXES else IDX_TAIL.sub("", file.name)
    )
    names = (*(IDX_TAIL.sub("", name) for name in file.route[:-1]), stem.removesuffix(".gz"))
    if file.suffix != ".npz":
        yield UnreadArray(file, file, names)
        return
    members = list_zip(file, stack)
    for member in members:
        own = member.name.removesuffix(".npy")
        yield UnreadArray(file, member, names if len(members) == 1 and own == "arr_0" else (*names, own))


def read_arrays(
    source: object, files: Sequence[File], reading: Reading, ledger: Ledger, only: File | None = None
) -> dict[Piece, frozenset[str]]:
    """A piece for each pair of images and labels, with the name of its set.

    If `only` is given, the images come from that file, and the others serve only to give it labels.
    """
    wanted = None if reading.label_column in ("first", "last") else reading.label_column
    with ExitStack() as stack:
        arrays = [stored for file in files for stored in _stored_in(file, stack)]
        column = reading.group_column
        grouping = {each.key(column): each for each in arrays if column and each.holds_labels(column)}
        arrays = [each for each in arrays if each not in grouping.values()]
        groups = defaultdict(list)
        for stored in arrays:
            groups[stored.key(wanted)].append(stored)
        pairs: list[tuple[UnreadArray, UnreadArray | None]] = []
        for group in groups.values():
            labels = [each for each in group if each.holds_labels(wanted)]
            images = [each for each in group if not each.holds_labels(None) and each not in labels]
            images = sorted((each for each in images if only in (None, each.container)), key=UnreadArray.rank)
            if images and labels:
                pairs.append((images[0], labels[0]))
            elif images and ledger.keeps_unlabelled:
                is_alone = sum(each.container is images[0].container for each in arrays) == 1
                if is_alone or images[0].rank() < len(IMAGE_WORDS):
                    pairs.append((images[0], None))
        arrays = [each for each in arrays if only in (None, each.container)]
        if not pairs:
            raise UnusableError(
                f"{source} has the arrays {some_of([each.names[-1] for each in arrays], 8) or '(none)'}, and no images "
                f"with {wanted or 'labels'} beside them. Name them x and y, or x_train, y_train, x_test and y_test, "
                "or like train-images-idx3-ubyte and train-labels-idx1-ubyte, and give the file or folder with both."
            )
        used = {each for pair in pairs for each in pair}
        paired = {images.key(wanted) for images, _ in pairs}
        for repeated, why in ((False, "with no labels or images to match"), (True, "named like one that is used")):
            unused = [each for each in arrays if each not in used and (each.key(wanted) in paired) == repeated]
            ledger.leave_out(len(unused), "array", why, (each.file.name.removesuffix(".npy") for each in unused))
        return {_piece(x, y, grouping.get(x.key(None))): set_name(*x.names) - KIND_WORDS for x, y in pairs}


def _piece(images: UnreadArray, labels: UnreadArray | None, grouping: UnreadArray | None) -> Piece:
    source, pixels = f"{images} with {labels.file.name.removesuffix('.npy')}" if labels else str(images), images.read()
    names = label_names(source, labels.read()) if labels else np.full(pixels.shape[:1] or 0, "", object)
    role = role_of(*images.names)  # validation arrays train, even where there are no test arrays
    roles = same_role(Role.TEST if role is Role.TEST else Role.TRAIN, len(names))
    keys = as_keys(grouping.read().ravel()) if grouping else None
    if keys is not None and len(keys) != len(names):
        raise DepthlawError(f"{grouping} has {len(keys):,} values for {len(names):,} images. Make them match.")
    return Piece(source, pixels, names, roles, groups=in_groups(keys), images_source=str(images))


def read_idx(file: File) -> np.ndarray:
    """Reads an IDX file, which is the format of MNIST, gzipped or not."""
    with file.unpacked() as stream:
        magic = stream.read(4)
        if len(magic) < 4 or magic[:2] != b"\0\0" or magic[2] not in IDX_TYPES or not 0 < magic[3] <= 4:
            kind = "a web page" if magic.lstrip().startswith(b"<") else "something else"
            raise DepthlawError(f"{file} is not an IDX file but {kind}. Download it again.")
        try:
            shape = np.frombuffer(stream.read(4 * magic[3]), ">u4", magic[3]).tolist()
            size = math.prod(shape) * np.dtype(IDX_TYPES[magic[2]]).itemsize
            check_unpacked(file, size)
            content = bytearray()
            while len(content) <= size and (block := stream.read(IDX_BLOCK)):
                content += block
            array = np.frombuffer(content, IDX_TYPES[magic[2]]).reshape(shape)
        except ValueError as error:
            raise DepthlawError(f"{file} is cut short or damaged. Download it again.") from error
    return array[:, 0] if array.shape[1:] == (QMNIST_COLUMNS,) and array.max(initial=0) > 1 else array
