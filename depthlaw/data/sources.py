"""Turns `--data NAME|PATH` into a dataset."""

import math
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from depthlaw.data.assemble import assemble, check_classes, in_content_order, without_copies
from depthlaw.data.builtin import keras_sets
from depthlaw.data.builtin.fashion import as_fashion, load_fashion, load_sample
from depthlaw.data.dataset import Dataset
from depthlaw.data.formats.reading import read_path
from depthlaw.data.framing import RESIZED, Framing, fit_for
from depthlaw.data.info import DataInfo
from depthlaw.data.names import Role
from depthlaw.data.objects import ARRAYS, pieces_of
from depthlaw.data.pieces import Ledger, Piece, same_role
from depthlaw.data.public_sets import PUBLIC_SETS, public_name, public_set
from depthlaw.errors import DepthlawError
from depthlaw.settings.reading import AS_FOUND, Reading
from depthlaw.support.terminal import printable, some_of

BUILTIN = ("fashion-mnist", "sample", *keras_sets.NAMES)


def is_builtin(source: str) -> bool:
    """Whether this names a built-in set. Such a name wins over a folder of that name, which `./mnist` reaches."""
    return source in BUILTIN


def is_in_memory(source: Any) -> bool:
    return not isinstance(source, str | Path)


def load_dataset(
    source: Any,
    reading: Reading = AS_FOUND,
    photo_side: int | None = None,
    *,
    test: Any = None,
    grid: int = 0,
    deadline: float = math.inf,
    stored: DataInfo | None = None,
) -> Dataset:
    """Reads a built-in set, a path or Python objects, with any `test` set that is given apart from them.

    `photo_side` raises the side to which large photos are shrunk, and `grid` is the largest that they must serve.
    For `stored` results, photos are read at no smaller a size than theirs, and by default with their fit.
    Photos that would take past the `deadline`, a `time.monotonic`, are refused as soon as that is clear.
    """
    if not (isinstance(source, str) and is_builtin(source)):
        fit = fit_for(reading.fit, stored.fit if stored else "squeeze")
        framing = Framing(fit, photo_side, max(grid, min(stored.shape[:2]) if stored else 0))
        return _load_own(source, test, reading, Ledger(deadline=deadline, framing=framing))
    for key in [*reading.changed(), *["test"] * (test is not None)]:
        raise DepthlawError(f"{key} is for your own data, and {source} is built in. Leave it out.")
    if source == "sample":
        return load_sample()
    return load_fashion() if source == "fashion-mnist" else keras_sets.load_keras_set(source)


def check_exists(path: Path) -> Path:
    if not path.is_dir() and not path.is_file():
        cure = f"Give a path, or one of: {', '.join(BUILTIN)}."
        for known in PUBLIC_SETS:
            if path.match(known.folder):
                cure = f"Say where it is with --data PATH. {known.how_to_get}"
        raise DepthlawError(f"data {path} is not a file or folder. {cure}")
    return path


def _load_own(source: Any, test: Any, reading: Reading, ledger: Ledger) -> Dataset:
    path = None if is_in_memory(source) else Path(source).expanduser()
    with ExitStack() as stack:
        pieces = _pieces("data", source, reading, ledger, stack)
        if test is not None:
            if len({role for piece in pieces for role in np.unique(piece.roles)}) > 1:
                raise DepthlawError("data has a test part already. Give only its training part, or leave out test.")
            parts = ((Role.TRAIN, pieces), (Role.TEST, _pieces("test", test, reading, ledger, stack)))
            pieces = [replace(piece, roles=same_role(role, len(piece))) for role, own in parts for piece in own]
            del parts
        name = printable(path.absolute().name) if path else ARRAYS
        dataset = assemble(name, path or ARRAYS, pieces, ledger)
    confirmation = None if reading.label_column else pieces[0].label_column  # naming it confirms rare classes
    del pieces  # they hold the pixels a second time
    if fashion := as_fashion(dataset):
        return replace(fashion, notes=tuple(ledger.notes))
    dataset = without_copies(path or ARRAYS, dataset, ledger)
    check_classes(path or ARRAYS, dataset, confirmation)
    if test is not None and dataset.official_test is None:
        raise DepthlawError(
            f"test has no images of its own in the classes of data, which are {some_of(dataset.classes)}. Give it "
            "other images, with the same labels."
        )
    return replace(in_content_order(dataset), notes=tuple(ledger.notes))


def _pieces(what: str, source: Any, reading: Reading, ledger: Ledger, stack: ExitStack) -> list[Piece]:
    if is_in_memory(source):
        return pieces_of(what, source, reading, ledger)
    pieces = read_path(path := check_exists(Path(source).expanduser()), reading, ledger, stack)
    if reading.group_column and not any(p.groups is not None and p.groups[:, 1].any() for p in pieces):
        raise DepthlawError(
            f"{path} has no column or array named {reading.group_column} for --group-column. Check the name."
        )
    return pieces


class MissingDataError(DepthlawError):
    """The data that some results were made from is not at hand."""


class DataFinder:
    """Finds the data that results were made from, among the built-in sets and some sources. Each is read once."""

    def __init__(
        self, sources: Sequence[Any] = (), reading: Reading = AS_FOUND, photo_side: int | None = None, test: Any = None
    ) -> None:
        self.sources, self.reading, self.photo_side, self.test = sources, reading, photo_side, test
        self._loaded: dict[tuple[object, ...], Dataset] = {}

    def find(self, stored: DataInfo, identity: str, split: str) -> Dataset:
        """The dataset whose hash is `identity`, read as the `stored` results had it."""
        name = stored.name
        sources = [*self.sources, *([name] if stored.builtin and is_builtin(name) else [])]
        how = f" {known.how_to_get}" if (known := public_set(identity)) else ""
        if name == ARRAYS:
            how = " From Python, give the same objects as data= and any test=."
        name = public_name(identity, name)
        if not sources:
            raise MissingDataError(f"these results were made from {name}. Say where that is with --data PATH.{how}")
        for source in sources:
            if (dataset := self._read(source, stored)).identity(split) == identity:
                return dataset
        first = self._read(sources[0], stored)
        raise MissingDataError(
            f"different data: {first.name if is_in_memory(sources[0]) else sources[0]} has the hash "
            f"{first.identity(split)[:12]}, and the results were made from {name}, {identity[:12]}. "
            f"Give that with --data.{how}"
        )

    def _read(self, source: Any, stored: DataInfo) -> Dataset:
        key = id(source) if is_in_memory(source) else source, max(min(stored.shape[:2]), RESIZED), stored.fit
        if key not in self._loaded and isinstance(source, str) and is_builtin(source):
            self._loaded[key] = replace(load_dataset(source), fit=stored.fit)
        elif key not in self._loaded:
            self._loaded[key] = load_dataset(source, self.reading, self.photo_side, test=self.test, stored=stored)
        return self._loaded[key]
