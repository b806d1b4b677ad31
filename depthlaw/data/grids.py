"""Brings images to an n x n grid and scales them, with the same bits on every machine."""

import hashlib
import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from decimal import Context
from functools import cached_property
from typing import Any

import numpy as np

from depthlaw.data.averaging import CHUNK_PIXELS, area_sums, averaged_side, cell_weight
from depthlaw.data.dataset import Dataset
from depthlaw.data.pixel_scale import PixelScale
from depthlaw.data.splits import Split, split_for
from depthlaw.settings.study import Settings

PIECE_BITS = 18
HASHED_IMAGES = 64
MOST_HELD_BYTES = 750_000_000
"""Images that would take more than this as float32 are scaled a batch at a time."""


@dataclass(frozen=True, eq=False)
class ScaledOnDemand:
    """Stands in for a float32 array of standardised images, and computes those that are asked for from their pixels."""

    pixels: np.ndarray
    """The dataset's images, as [image, row, column, channel]."""
    indices: np.ndarray
    """For each image here, its index in `pixels`."""
    grid: int
    detail: int | None
    mean: float
    deviation: float
    kept_sums: np.ndarray = field(default_factory=lambda: np.empty(0, np.uint16))
    """The cached area sums of the first images, as [image, channel, row, column]."""

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self.indices), self.pixels.shape[3], self.grid, self.grid

    @property
    def _needs_averaging(self) -> bool:
        return self.pixels.shape[1:3] != (self.grid, self.grid) or (self.detail or self.grid) < self.grid

    def _scaled(self, sums: np.ndarray) -> np.ndarray:
        return (sums - self.mean) / self.deviation

    @cached_property
    def _scaled_levels(self) -> np.ndarray:
        """Gives the standardised value of each pixel or sum of up to 16 bits."""
        return self._scaled(np.arange(float(1 << 16))).astype(np.float32)

    def compacted(self) -> "ScaledOnDemand":
        """Returns the same images, with as many averaged once and for all as `MOST_HELD_BYTES` holds in 16 bits.

        The training images come first, and they are the ones that every epoch reads.
        """
        cell = cell_weight(self.pixels, self.grid, self.detail)
        if np.iinfo(self.pixels.dtype).max * cell >= 1 << 16 or not self._needs_averaging:
            return self
        kept = self.indices[: int(MOST_HELD_BYTES) // (2 * math.prod(self.shape[1:]))]
        return replace(self, kept_sums=self._gathered(kept, np.uint16, lambda each: each))

    def _gathered(self, indices: np.ndarray, dtype: type, convert: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        images: np.ndarray = np.empty((len(indices), *self.shape[1:]), dtype)
        start = 0
        for sums in area_sums(self.pixels, indices, self.grid, self.detail):
            images[start : start + len(sums)] = convert(sums)
            start += len(sums)
        return images

    def __getitem__(self, chosen: np.ndarray | slice) -> np.ndarray:
        if self._needs_averaging:
            sums, places = self.kept_sums, np.arange(len(self.indices))[chosen]
        else:
            sums, places = self.pixels.transpose(0, 3, 1, 2), self.indices[chosen]
        if not (is_ready := places < len(sums)).any():
            return self._gathered(self.indices[chosen], np.float32, self._scaled)
        images = np.empty((len(places), *self.shape[1:]), np.float32)
        ready, step = np.flatnonzero(is_ready), max(1, CHUNK_PIXELS // 4 // images[0].size)
        for some in (ready[start : start + step] for start in range(0, len(ready), step)):
            if step > 1:
                images[some] = self._scaled_levels.take(sums[places[some]], mode="clip")
            else:  # a large image is worth a call of its own, which saves two copies
                self._scaled_levels.take(sums[places[some[0]]], out=images[some[0]], mode="clip")
        if not is_ready.all():
            images[~is_ready] = self._gathered(self.indices[chosen][~is_ready], np.float32, self._scaled)
        return images


@dataclass(frozen=True, eq=False)
class GridData:
    """An engine trains on this. It has the training images, then the held-out ones, then any official test set.

    Images are float32 [image, channel, row, column], and the training images have mean 0 and variance 1. Those for a
    pretrained network run from 0 to 1 instead, and are no larger than the data's own, since it does the rest itself.
    """

    source: np.ndarray | ScaledOnDemand
    labels: np.ndarray
    n_train: int
    derived: dict[object, Any] = field(default_factory=dict, repr=False)
    """For a pretrained network, the dataset's own cache, so that every split shares the features of an image."""

    @property
    def is_held(self) -> bool:
        """Says whether all the images are in memory as float32, so that reading `images` costs nothing."""
        return isinstance(self.source, np.ndarray)

    @cached_property
    def images(self) -> np.ndarray:
        """Gives all the images as one array, which for large data is made now and then kept. `take` avoids that."""
        return self.source if isinstance(self.source, np.ndarray) else self.source[:]

    def take(self, indices: np.ndarray) -> np.ndarray:
        """Returns a new, contiguous array of the images at these indices."""
        return np.ascontiguousarray(self.source[indices])

    def log_shares(self, classes: int) -> np.ndarray:
        """Returns the float32 log of each class's share of the training images. A class with none counts as having one.

        The logs are taken in decimal, since `log` rounds differently from one C library to the next.
        """
        counts, exact = np.bincount(self.labels[: self.n_train], minlength=classes).clip(1).tolist(), Context()
        return np.array([float(exact.ln(exact.divide(count, self.n_train))) for count in counts], np.float32)

    def check(self, inputs: int, grid: int, classes: int) -> None:
        """Refuses arrays that are not exactly what a network expects, since the kernels read them by address."""
        source, labels = self.source, self.labels
        fits = source.shape == (len(labels), inputs, grid, grid) and 0 <= labels.min() <= labels.max() < classes
        packed = isinstance(source, ScaledOnDemand) or (source.flags.c_contiguous and source.dtype == np.float32)
        if not (fits and packed and labels.flags.c_contiguous and labels.dtype == np.int32):
            raise ValueError(f"expected float32 [n, {inputs}, {grid}, {grid}] and int32 labels below {classes}")

    @cached_property
    def sha256(self) -> str:
        digest = hashlib.sha256()
        for start in range(0, len(self.labels), HASHED_IMAGES):
            digest.update(np.ascontiguousarray(self.source[start : start + HASHED_IMAGES], "<f4").data)
        digest.update(np.ascontiguousarray(self.labels, "<i4").data)
        return digest.hexdigest()


def _exact_sums(sums: np.ndarray) -> tuple[int, int]:
    """The sum and the sum of squares. Each value is cut into pieces so that no int64 total overflows."""
    if sums.size * sums.max() ** 2 < 2**53:  # floats are then exact, and far faster
        return int(sums.sum()), int(np.vdot(sums, sums))
    whole = sums.astype(np.int64).ravel()
    pieces = {
        shift: (whole >> shift) & (2**PIECE_BITS - 1) for shift in range(0, int(whole.max()).bit_length(), PIECE_BITS)
    }
    total = sum(int(piece.sum()) << shift for shift, piece in pieces.items())
    return total, sum(int(a @ b) << (i + j) for i, a in pieces.items() for j, b in pieces.items())


def grid_moments(dataset: Dataset, train: np.ndarray, grid: int, detail: int | None = None) -> tuple[float, float]:
    """The mean and deviation of the training images' weighted sums, by which all images are standardised."""
    key = "moments", hashlib.sha256(train.tobytes()).digest(), grid, detail
    if key not in dataset.derived:
        count = total = squares = 0
        for sums in area_sums(dataset.images, train, grid, detail):
            first, second = _exact_sums(sums)
            count, total, squares = count + sums.size, total + first, squares + second
        dataset.derived[key] = total / count, math.sqrt((count * squares - total**2) / count**2) or 1.0
    return dataset.derived[key]


def _in_order(parts: Split) -> np.ndarray:
    return np.concatenate([parts.train, parts.held_out, parts.test])


def at_grid(dataset: Dataset, parts: Split, grid: int, detail: int | None = None) -> GridData:
    """Area-averages to `grid` x `grid`, then standardises by the training images' mean and deviation."""
    mean, deviation = grid_moments(dataset, parts.train, grid, detail)
    indices = _in_order(parts)
    images = ScaledOnDemand(dataset.images, indices, grid, detail, mean, deviation)
    source = images[:] if 4 * math.prod(images.shape) <= MOST_HELD_BYTES else images.compacted()
    return GridData(source, dataset.labels[indices].astype(np.int32), len(parts.train))


def _white_sum(dataset: Dataset, grid: int, detail: int | None) -> float:
    """Returns the area sum of a white cell of the grid."""
    white = np.iinfo(dataset.images.dtype).max * PixelScale.measure(dataset).share_of(dataset.value_range)
    return white * cell_weight(dataset.images, grid, detail)


def input_moments(dataset: Dataset, settings: Settings, grid: int) -> tuple[float, float]:
    """Returns the mean and the deviation by which `grid_data` standardises the images, on a scale of 0 to 1."""
    if settings.family.prepares_images:
        return 0, 1
    mean, deviation = grid_moments(dataset, split_for(dataset, settings).train, grid, settings.detail)
    white = _white_sum(dataset, grid, settings.detail)
    return mean / white, deviation / white


def grid_data(dataset: Dataset, settings: Settings, grid: int) -> GridData:
    parts, detail = split_for(dataset, settings), settings.detail
    if not settings.family.prepares_images:
        return at_grid(dataset, parts, grid, detail)
    indices, side = _in_order(parts), averaged_side(dataset.images.shape[1:], grid)
    images = ScaledOnDemand(dataset.images, indices, side, detail, 0, _white_sum(dataset, side, detail))
    return GridData(images, dataset.labels[indices].astype(np.int32), len(parts.train), dataset.derived)


def grid_data_key(settings: Settings, grid: int) -> tuple[object, ...]:
    """A key that is equal for two runs that can share their `grid_data`."""
    parts = (settings.split, settings.n_train, settings.n_test, settings.held_out_from, settings.test_part)
    return settings.data, *parts, settings.detail, settings.family.prepares_images, grid
