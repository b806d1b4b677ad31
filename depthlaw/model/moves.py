"""A move changes one training image. Moves are drawn on the host, so every engine sees the same ones.

A move is `MOVE_NUMBERS` integers, which `Move` in engines/unit_arithmetic.h names too: the rows down and the columns
right that the image shifts, 1 if it is mirrored, the top row, left column and side of a square that is erased, and the
changes of contrast and of brightness, in 1024ths.
"""

from collections.abc import Iterator
from itertools import count

import numpy as np

from depthlaw.model.tensors import Array
from depthlaw.settings.recipe import Recipe, in_pixels

MOVE_NUMBERS = 8
ONE = 1024
SHIFTS_STREAM, ERASING_STREAM, LIGHT_STREAM = 1, 2, 3
"""One of these joins a run's seed, so that no kind of move takes the random numbers of another, or of the order."""


class Light:
    """How `light` changes a standardised image. All but the first number are in 1024ths."""

    one_in = 2
    """One image in this many is changed."""
    exposures = (410, 1536)
    """Each pixel is multiplied by a factor between these, as under less or more light."""
    black = 1792
    """Black is taken to lie this many deviations below the mean, as it does in most sets of photos."""
    contrasts = (870, 1178)
    """The distance of each pixel from the mean is then multiplied by a factor between these."""


def epoch_moves(recipe: Recipe, grid: int, seed: int, images: int) -> Iterator[np.ndarray]:
    """Yields each epoch's int16 [training image, MOVE_NUMBERS]. An image is mirrored in every other epoch."""
    shifts, erasing, light = (
        np.random.default_rng([seed, each]) for each in (SHIFTS_STREAM, ERASING_STREAM, LIGHT_STREAM)
    )
    most, erased = in_pixels(recipe.shift, grid), in_pixels(recipe.erase, grid)
    mirrored_first = shifts.integers(0, 2, images)
    for epoch in count():
        moves = np.zeros((images, MOVE_NUMBERS), np.int16)
        moves[:, :2] = shifts.integers(-most, most + 1, (images, 2))
        moves[:, 2] = (mirrored_first + epoch) % 2 * recipe.flip
        if erased:  # the square's centre may be any pixel
            moves[:, 3:5], moves[:, 5] = erasing.integers(0, grid, (images, 2)) - erased // 2, erased
        if recipe.light:
            exposure, contrast = (light.integers(*ends, images) for ends in (Light.exposures, Light.contrasts))
            changes = [exposure * contrast // ONE - ONE, (exposure - ONE) * Light.black // ONE]
            moves[:, 6:] = np.transpose(changes * (light.integers(0, Light.one_in, images) == 0))
        yield moves


def moved(images: Array, moves: Array, places: Array) -> Array:
    """Returns the images, which are [image, channel, row, column], each with its move made.

    `places` counts from 0 along the longest axis. All three are arrays of NumPy, or all of PyTorch. What a shift
    brings in from outside is the image's reflection, without the edge repeated.
    """
    number, channels, side, _ = images.shape
    down, right, mirrored, top, left, erased, contrast, brightness = moves.T[..., None, None, None]
    rows, columns = places[:side, None], places[:side]

    def reflected(lines: Array) -> Array:
        return side - 1 - abs(side - 1 - abs(lines))

    sources = reflected(rows - down), reflected(columns + mirrored * (side - 1 - 2 * columns) - right)
    images = images[places[:number, None, None, None], places[:channels, None, None], *sources]
    images *= 1 + contrast / ONE
    images += brightness / ONE
    return images * ((rows < top) | (rows >= top + erased) | (columns < left) | (columns >= left + erased))
