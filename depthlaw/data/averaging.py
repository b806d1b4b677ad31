"""Area averages of images, in whole numbers."""

import math
from collections.abc import Iterator, Sequence
from functools import lru_cache

import numpy as np

CHUNK_PIXELS = 1 << 17
BICUBIC_TAPS = 16


def _overlaps(size: int, grid: int) -> np.ndarray:
    """[cell, pixel]: the length that they share, in the largest unit that makes every length whole."""
    cell, pixel = np.arange(grid)[:, None], np.arange(size)
    shared = np.minimum((cell + 1) * size, (pixel + 1) * grid) - np.maximum(cell * size, pixel * grid)
    return (np.maximum(shared, 0) // math.gcd(size, grid)).astype(np.float64)


def averaging_matrix(size: int, grid: int, detail: int | None = None) -> np.ndarray:
    """[cell, pixel]: whole weights that average a line of pixels to `grid` cells, by way of a smaller `detail`."""
    if detail is None or detail >= grid:
        return _overlaps(size, grid)
    return _overlaps(detail, grid) @ _overlaps(size, detail)


def averaging_shares(size: int, grid: int, detail: int | None = None) -> np.ndarray:
    """Returns the `averaging_matrix` as float32 shares, of which each row adds up to one."""
    matrix = averaging_matrix(size, grid, detail)
    return (matrix / matrix[0].sum()).astype(np.float32)


def averaged_side(shape: Sequence[int], grid: int) -> int:
    """Returns the side to which images of this height and width are averaged. A pretrained network may enlarge them."""
    return min(grid, *shape[:2])


def averaging_taps(size: int, grid: int, detail: int | None = None) -> tuple[np.ndarray, np.ndarray] | None:
    """[cell, tap]: the few pixels of a line that each cell reads, and their shares. None if plain pooling does that."""
    if size % grid == 0 and (detail or grid) >= grid:
        return None
    matrix = averaging_matrix(size, grid, detail)
    pixels = np.argsort(matrix == 0, axis=1, stable=True)[:, : np.count_nonzero(matrix, axis=1).max()]
    return pixels, np.take_along_axis(matrix, pixels, axis=1) / matrix[0].sum()


@lru_cache(1024)
def resizing_macs(shape: tuple[int, ...], grid: int, detail: int | None = None) -> int:
    """Counts the multiplies with which an exported model brings an image of [row, column, channel] to the grid.

    It pools whichever side the grid divides, which takes none, and then averages the rows before the columns.
    """
    (height, width, channels), side = shape, averaged_side(shape, grid)
    rows, columns = (averaging_taps(size, side, detail) for size in (height, width))
    for_rows = rows[0].size * (width if columns else side) if rows else 0
    for_columns = columns[0].size * side if columns else 0
    return channels * (for_rows + for_columns + BICUBIC_TAPS * grid**2 * (grid > side))


def cell_weight(images: np.ndarray, grid: int, detail: int | None = None) -> float:
    """The constant by which `area_sums` exceeds the averages."""
    return math.prod(averaging_matrix(size, grid, detail)[0].sum() for size in images.shape[1:3])


def area_sums(images: np.ndarray, indices: np.ndarray, grid: int, detail: int | None = None) -> Iterator[np.ndarray]:
    """Chunks of area averages times a constant. They are whole and under 2^53, so any order of sums is exact."""
    rows, columns = (averaging_matrix(size, grid, detail) for size in images.shape[1:3])
    # Single precision is faster, and as exact while the sums stay under 2^24.
    is_small = images.dtype == np.uint8 and 255 * rows[0].sum() * columns[0].sum() < 1 << 24
    rows, columns = (each.astype(np.float32 if is_small else np.float64) for each in (rows, columns.T))
    step = max(1, CHUNK_PIXELS // images[0].size)
    for start in range(0, len(indices), step):
        planes = images[indices[start : start + step]].transpose(0, 3, 1, 2).astype(rows.dtype, order="C")
        yield (rows @ planes @ columns).astype(np.float64, copy=False)
