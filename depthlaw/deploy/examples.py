"""An example is some images with the trained model's answers. Every exported form of the model must give them."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

IMAGES = 32
TRIED = (*(slice(at, at + 1) for at in range(8)), slice(3), slice(IMAGES))
"""An export is tried on these images. Several go alone, since a module may take another branch for some of them."""
TOLERANCE = 1e-3
"""Logits agree if they differ by at most this share of the largest, which allows for another order of sums."""

Function = Callable[[np.ndarray], np.ndarray]
"""Takes float32 [image, channel, row, column], and gives logits."""


class Example(NamedTuple):
    images: np.ndarray
    answers: np.ndarray
    """The answers are the logits, or each image's class from an engine that gives only that."""

    def agrees_with(self, logits: np.ndarray) -> bool:
        if logits.ndim != 2 or len(logits) != len(self.images) or not np.isfinite(logits).all():
            return False
        tolerance = TOLERANCE * max(1, np.abs(logits).max())
        if self.answers.ndim == 1:
            return bool((logits.max(axis=1) - logits[np.arange(len(logits)), self.answers]).max() <= tolerance)
        return logits.shape == self.answers.shape and bool(np.abs(logits - self.answers).max() <= tolerance)


def make_examples(images: np.ndarray, inputs: np.ndarray, answer: Function) -> tuple[Example, ...]:
    """Records what `answer`, the trained model, gives for `inputs`, which are `images` as training prepared them."""
    return tuple(Example(images[some], answer(inputs[some])) for some in TRIED if len(images[some]))


def made_up_images(count: int, shape: Sequence[int]) -> np.ndarray:
    """Returns fixed float32 [image, channel, row, column] from 0 to 1. Stored models rely on these very values."""
    height, width, channels = shape
    image, channel, row, column = np.ogrid[:count, :channels, :height, :width]
    waves = np.sin((image + 2) * 3 * row / height + channel) * np.cos((image + 1) * 5 * column / width + image)
    return ((1 + waves) / 2).astype(np.float32)
