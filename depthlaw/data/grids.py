"""Brings images to an n x n grid and scales them, with the same bits on every machine."""

import hashlib
import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from depthlaw.data.averaging import area_sums
from depthlaw.data.averaging import averaging_matrix as averaging_matrix
from depthlaw.data.dataset import Dataset
from depthlaw.data.splits import Split, split_for
from depthlaw.settings.sweep import Settings

PIECE_BITS = 18


@dataclass(frozen=True, eq=False)
class GridData:
    """What an engine trains on: the training images, then the held-out ones, then any official test set."""

    images: np.ndarray
    """float32 [image, channel, row, column]. The training images have mean 0 and variance 1."""
    labels: np.ndarray
    n_train: int

    def check(self, inputs: int, grid: int, classes: int) -> None:
        """The kernels read these arrays by address, so they must be exactly what a stack expects."""
        images, labels = self.images, self.labels
        fits = images.shape == (len(labels), inputs, grid, grid) and 0 <= labels.min() <= labels.max() < classes
        packed = images.flags.c_contiguous and labels.flags.c_contiguous
        if not (fits and packed and images.dtype == np.float32 and labels.dtype == np.int32):
            raise ValueError(f"expected float32 [n, {inputs}, {grid}, {grid}] and int32 labels below {classes}")

    @cached_property
    def sha256(self) -> str:
        digest = hashlib.sha256(np.ascontiguousarray(self.images, "<f4").data)
        digest.update(np.ascontiguousarray(self.labels, "<i4").data)
        return digest.hexdigest()


def _exact_sums(sums: np.ndarray) -> tuple[int, int]:
    """The sum and the sum of squares. Each value is cut into pieces so that no int64 total overflows."""
    whole = sums.astype(np.int64).ravel()
    pieces = {
        shift: (whole >> shift) & (2**PIECE_BITS - 1) for shift in range(0, int(whole.max()).bit_length(), PIECE_BITS)
    }
    total = sum(int(piece.sum()) << shift for shift, piece in pieces.items())
    return total, sum(int(a @ b) << (i + j) for i, a in pieces.items() for j, b in pieces.items())


def grid_moments(dataset: Dataset, train: np.ndarray, grid: int, detail: int | None = None) -> tuple[float, float]:
    """The mean and deviation of the training images' weighted sums, by which all images are standardised."""
    count = total = squares = 0
    for sums in area_sums(dataset.images, train, grid, detail):
        first, second = _exact_sums(sums)
        count, total, squares = count + sums.size, total + first, squares + second
    return total / count, math.sqrt((count * squares - total**2) / count**2) or 1.0


def at_grid(dataset: Dataset, parts: Split, grid: int, detail: int | None = None) -> GridData:
    """Area-averages to `grid` x `grid`, then standardises by the training images' mean and deviation."""
    mean, deviation = grid_moments(dataset, parts.train, grid, detail)
    indices = np.concatenate([parts.train, parts.held_out, parts.test])
    images = np.empty((len(indices), dataset.images.shape[3], grid, grid), np.float32)
    start = 0
    for sums in area_sums(dataset.images, indices, grid, detail):
        images[start : start + len(sums)] = (sums - mean) / deviation
        start += len(sums)
    return GridData(images, dataset.labels[indices].astype(np.int32), len(parts.train))


def grid_data(dataset: Dataset, settings: Settings, grid: int) -> GridData:
    return at_grid(dataset, split_for(dataset, settings), grid, settings.detail)


def grid_data_key(settings: Settings, grid: int) -> tuple[object, ...]:
    """A key that is equal for two runs that can share their `grid_data`."""
    parts = (settings.split, settings.n_train, settings.n_test, settings.held_out_from)
    return settings.data, *parts, settings.detail, grid
