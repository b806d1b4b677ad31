"""Fits the batch size and Muon's learning rate to the length of a run."""

import math

from depthlaw.model.layers import NORM_IMAGES
from depthlaw.settings.recipe import MUON_LR


def batch_for(images: int, epochs: float, steps: int = 600, largest: int = 128) -> int:
    """Returns a batch size that gives a run about so many `steps` or more, and ends no epoch on just a few images."""
    wanted = max(NORM_IMAGES, min(largest, images // 4, 2 ** round(math.log2(images * epochs / steps))))
    if images > steps * wanted // 8:
        return wanted
    near = [size for size in range(NORM_IMAGES, 2 * wanted + 1, NORM_IMAGES) if 2 * size >= wanted]
    return min(near, key=lambda size: (-min(0.5, (images % size or size) / size), abs(size - wanted)))


def muon_rate(images: int, epochs: int, batch: int, peak: float = MUON_LR, full_rate_steps: int = 1250) -> float:
    """Returns the `peak` rate, lowered with the cube root of a run's steps beyond `full_rate_steps`."""
    return float(f"{peak * min(1, full_rate_steps / (epochs * math.ceil(images / batch))) ** (1 / 3):.2g}")
