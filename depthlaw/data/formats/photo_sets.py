"""Decodes many image files into one array, at one size and on one scale."""

import math
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import TypeVar

import numpy as np

from depthlaw.data.bounds import MAX_BYTES, TIMING_SECONDS, check_at_most, check_in_time, check_memory
from depthlaw.data.formats.listing import File
from depthlaw.data.formats.photos import (
    Header,
    UnreadablePhotoError,
    fit_pixels,
    header_of,
    opened,
    read_values,
    values_of,
    white_of,
)
from depthlaw.data.pieces import Ledger
from depthlaw.data.pixels import check_one_scale
from depthlaw.errors import DepthlawError
from depthlaw.support import machine
from depthlaw.support.terminal import some_of

MOST_NAMED = 20
FILES_A_TASK = 64
TIMED_FILES = 100
UNSHARED_SECONDS = 2e-4
"""This many seconds of decoding each file are spent in Python, and so do not shrink with more threads."""
SMALL_PIXELS, KEPT_PIXELS = 64 * 64, 1 << 27
"""Opening a small image takes longer than decoding it, so it is decoded at the first look, if all such can be kept."""
SMALL_BYTES = 4096
"""On files as small as this, threads lose more time in waiting for Python than they gain."""

Found = TypeVar("Found")


def decode_photos(source: object, files: Sequence[File], ledger: Ledger) -> np.ndarray:
    """Decodes the files into [image, row, column, channel], as the ledger's framing says.

    Every unreadable file is named in one error.
    """
    problems: list[UnreadablePhotoError] = []
    _check_time(source, files, ledger.deadline)
    framing, notes, decoded = ledger.framing, set[str](), dict[File, np.ndarray]()

    def look_at(file: File) -> Header:
        with opened(file) as image:
            header = header_of(image)
            if header.height * header.width <= min(SMALL_PIXELS, KEPT_PIXELS / len(files)):
                decoded[file] = values_of(image, framing.fit, notes.add)
            return header

    headers = _read_each(look_at, files, problems)
    (height, width), ledger.enlarged_from = framing.size_for([header[:2] for header in headers.values()] or [(1, 1)])
    types = {header.dtype for header in headers.values()} or {np.dtype(np.uint8)}
    shape = (len(files), height, width, max((header.channels for header in headers.values()), default=1))
    dtype = np.result_type(*types)
    check_at_most(source, math.prod(shape) * dtype.itemsize, MAX_BYTES, "bytes unpacked")
    check_memory(source, math.prod(shape) * dtype.itemsize)
    images, places = np.empty(shape, dtype), {file: at for at, file in enumerate(files)}

    def decode(file: File) -> None:
        values = decoded.pop(file) if file in decoded else read_values(file, framing.fit, notes.add)
        images[places[file]] = fit_pixels(values, (height, width, values.shape[2]), framing.fit)

    _read_each(decode, list(headers), problems)
    if len(problems) == 1:
        raise problems[0]
    if problems:
        named = some_of(sorted(f"\n  {problem.file} ({problem.reason})" for problem in problems), MOST_NAMED)
        raise DepthlawError(
            f"{len(problems):,} files cannot be read as images. Save them again, or move them out of the data:{named}"
        )
    if stacks := ["/".join(file.route) for file, header in headers.items() if header.has_more_frames]:
        ledger.note(f"Left out every frame but the first of {some_of(stacks, 4)}.")
    if any(header[:2] != (height, width) for header in headers.values()):
        notes.add(framing.note((height, width)))
    for note in sorted(notes):
        ledger.note(note)
    if len(types) > 1:
        _to_sixteen_bits(images, files, np.array([headers[file].dtype.name for file in files]))
    return images


def _check_time(source: object, files: Sequence[File], deadline: float) -> None:
    """Refuses files that would take past the deadline to read, judged from a few of them."""
    if math.isinf(deadline):
        return
    sample, times = files[:: len(files) // TIMED_FILES + 1], [time.monotonic()]
    for file in sample:
        with suppress(UnreadablePhotoError):
            read_values(file)
        times.append(time.monotonic())
        if len(times) > 3 and times[-1] - times[0] > TIMING_SECONDS:
            break
    each = float(np.median(np.diff(times)))
    seconds = len(files) * max(each / machine.cores(), min(each, UNSHARED_SECONDS))
    check_in_time(f"reading the {len(files):,} images of {source}", seconds, deadline)


def _read_each(
    read: Callable[[File], Found], files: Sequence[File], problems: list[UnreadablePhotoError]
) -> dict[File, Found]:
    def read_some(start: int) -> dict[File, Found]:
        found = {}
        for file in files[start : start + FILES_A_TASK]:
            try:
                found[file] = read(file)
            except UnreadablePhotoError as problem:
                problems.append(problem)
        return found

    pool = ThreadPoolExecutor(machine.cores() if sum(file.size for file in files) > SMALL_BYTES * len(files) else 1)
    try:
        return {k: v for some in pool.map(read_some, range(0, len(files), FILES_A_TASK)) for k, v in some.items()}
    finally:
        pool.shutdown(cancel_futures=True)


def _to_sixteen_bits(images: np.ndarray, files: Sequence[File], types: np.ndarray) -> None:
    """Brings files of different bit depths to one scale, each by the white of its own type."""
    groups = {}
    for name, first in zip(*np.unique(types, return_index=True), strict=True):
        images[types == name] *= 65535 // white_of(images[types == name].astype(name))
        groups[f"the {name} files such as {files[first]} (as 16 bits)"] = images[types == name]
    check_one_scale(groups)
