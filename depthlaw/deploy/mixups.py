"""Notices a batch that is inverted or in BGR, from the model's being far surer of it once that is undone."""

from collections.abc import Sequence

import numpy as np
from scipy.special import log_softmax

from depthlaw.deploy.examples import Function

LEAST_IMAGES, MOST_IMAGES, MOST_VALUES = 12, 1000, 1 << 24
STANDARD_ERRORS = 4
"""The mean gain in confidence must be this many times its standard error."""
MIXUPS = {
    "inverted": (lambda images: 1 - images, "If dark and light were swapped, invert them first."),
    "with red and blue swapped": (lambda images: images[:, ::-1], "It takes RGB, and OpenCV gives BGR."),
}


def sample_size(shape: Sequence[int]) -> int:
    """Returns how many images of this shape to try again. Large ones take more time and memory, so they are fewer."""
    return int(np.clip(MOST_VALUES // np.prod(shape), 5 * LEAST_IMAGES, MOST_IMAGES))


def _confidence(logits: np.ndarray) -> np.ndarray:
    return np.exp(log_softmax(logits.astype(float), axis=1).max(axis=1))


def mixup_notes(logits_of: Function, batches: Sequence[np.ndarray], logits: Sequence[np.ndarray]) -> list[str]:
    """`batches` are some of the images, and `logits` what the model gave them as they are."""
    before, gains = _confidence(np.concatenate(logits)), {}
    if len(before) < LEAST_IMAGES:
        return []
    for name, (undo, _) in list(MIXUPS.items())[: 1 + (batches[0].shape[1] == 3)]:
        gain = _confidence(np.concatenate([logits_of(np.ascontiguousarray(undo(each))) for each in batches])) - before
        if gain.mean() > max(0.01, STANDARD_ERRORS * gain.std(ddof=1) / len(gain) ** 0.5):
            gains[name] = gain.mean()
    return [
        f"The model is plainly surer of these images {name}, so their classes may be wrong. {MIXUPS[name][1]}"
        for name in sorted(gains, key=gains.__getitem__)[-1:]
    ]
