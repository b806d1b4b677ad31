"""A move shifts and mirrors one training image. Moves are drawn on the host, so every engine sees the same ones."""

from collections.abc import Iterator
from itertools import count

import numpy as np

from depthlaw.settings.recipe import Recipe

MOVES_STREAM = 1
"""This joins a run's seed, so that the moves use none of the random numbers that order its images."""


def epoch_moves(recipe: Recipe, grid: int, seed: int, images: int) -> Iterator[np.ndarray]:
    """Yields each epoch's int16 [training image, 3]: rows down, columns right, and 1 if the image is mirrored.

    An image is mirrored in every other epoch, from a random start.
    """
    rng, most = np.random.default_rng([seed, MOVES_STREAM]), recipe.shift_pixels(grid)
    mirrored_first = rng.integers(0, 2, images)
    for epoch in count():
        mirrored = (mirrored_first + epoch) % 2 * recipe.flip
        yield np.column_stack([rng.integers(-most, most + 1, (images, 2)), mirrored]).astype(np.int16)


def source_lines(moves: np.ndarray, side: int) -> np.ndarray:
    """Returns int16 [image, 2, side]: the row that each row of a moved image is read from, and then the columns.

    What a shift brings in from outside is the image's reflection, without the edge repeated.
    """
    lines = np.arange(side, dtype=np.int16)
    columns = np.where(moves[:, 2:], lines[::-1], lines)
    shifted = np.abs(np.stack([lines - moves[:, :1], columns - moves[:, 1:2]], axis=1))
    return np.minimum(shifted, 2 * (side - 1) - shifted)


def moved(images: np.ndarray, moves: np.ndarray) -> np.ndarray:
    """Returns the images, which are [image, channel, row, column], each with its move made."""
    lines = source_lines(moves, images.shape[2])
    rows_moved = np.take_along_axis(images, lines[:, None, 0, :, None], axis=2)
    return np.take_along_axis(rows_moved, lines[:, None, 1, None, :], axis=3)
